//! Cases in which the obvious answer would be false.

use harness::job::{Job, SECOND};
use harness::proxy::{Fault, Proxy};
use harness::sandbox::Signal;
use harness::{containers, wait_for};
use serde_json::json;

use crate::run::{Run, Running};
use crate::stage::Stage;

#[test]
fn a_deployment_that_counts_a_replaced_canary_is_not_complete() {
    let stage = Stage::shared("miscounted");
    let job = stage.job().count(2).shutdown_delay(0);
    stage.nomad.deploy(&job);
    // The canary has index 0 and comes up; the next instance does not.
    let job = job
        .version("v2")
        .env("BOOT_MS", "${NOMAD_ALLOC_INDEX}000000");
    let first = stage
        .nomad
        .deploy_canaries(&job.update("HealthyDeadline", 15 * SECOND))
        .remove(0);
    stage
        .nomad
        .post(&format!("allocation/{}/stop", first.id), json!({}));
    stage
        .nomad
        .await_deployment("miscounted", "a second healthy canary", |deployment| {
            deployment["TaskGroups"]["app"]["HealthyAllocs"] == 2
        });
    stage
        .run(&["promote", "miscounted", "--json", "--timeout", "3m"])
        .exits(1)
        .prints("healthy_deadline")
        .result("failed");
}

#[test]
fn promotion_waits_for_an_agent_that_has_just_frozen_and_a_restored_snapshot_is_noticed() {
    let stage = Stage::private("web");
    let job = stage.job().on("a");
    stage.canary_release(&job);
    stage.signal("perch-a", Signal::SIGSTOP);
    let promote = stage.start(&["promote", "web", "--json"]);
    promote.await_line("waiting for the perch agent on node a");
    assert_eq!(
        stage.nomad.deployment("web")["TaskGroups"]["app"]["Promoted"],
        false
    );
    stage.signal("perch-a", Signal::SIGCONT);
    promote.finish().exits(0).result("complete");

    let restore = stage.nomad.snapshot();
    let never_healthy = stage.file(&job.version("v3").env("BOOT_MS", "600000"));
    let deploy = stage.start(&["deploy", &never_healthy, "--json", "--timeout", "2m"]);
    deploy.await_line("waiting for healthy canaries");
    restore();
    deploy
        .finish()
        .exits(1)
        .prints("a snapshot has probably been restored")
        .result("superseded");
}

#[test]
fn a_restore_between_two_reads_does_not_pass_for_a_finished_deployment() {
    let stage = Stage::private("web");
    let restore = stage.nomad.snapshot();
    let never_healthy = stage.file(&stage.job().env("BOOT_MS", "600000"));
    let nomad = Proxy::to(&stage.nomad.url);
    let deploy = stage.start(&[
        "deploy",
        &never_healthy,
        "--json",
        "--nomad-addr",
        &nomad.url,
    ]);
    deploy.await_line("waiting for healthy");

    // The command reads the job again and again, and each time its evaluations after that.
    nomad.set(Fault::LateEvaluations);
    nomad.await_held_request();
    restore();
    nomad.set(Fault::None);
    deploy.finish().exits(1).result("failed");
}

#[test]
fn a_deploy_that_ends_early_says_that_nothing_was_submitted() {
    let stage = Stage::shared("unsent");
    let consul = Proxy::to(&stage.consul_on("server").url);
    consul.set(Fault::Hang);
    let mut deploy = stage.perch("server");
    deploy.env("CONSUL_HTTP_ADDR", &consul.url);
    let run = Run::of(deploy.args(["deploy", &stage.file(&stage.job()), "--timeout", "2s"]));
    assert!(
        !run.exits(4)
            .prints("nothing was submitted")
            .stdout
            .contains("perch wait")
    );
    assert!(stage.nomad.allocations("unsent").is_empty());
}

#[test]
fn a_services_name_leads_to_its_job() {
    let stage = Stage::shared("owner");
    let job = Job::new("owner")
        .add_group("two", "owned-by-consul")
        .ordinary();
    stage
        .nomad
        .deploy(&job.add_group("three", "owned-by-nomad"));
    wait_for(
        "the entry",
        || stage.consul.instances("owned-by-consul-stable"),
        |all| !all.is_empty(),
    );
    for args in [
        &["promote", "owned-by-nomad"][..],
        &["split", "owned-by-consul", "10"],
    ] {
        stage
            .run(args)
            .exits(1)
            .warns("that is a service of job \"owner\"");
    }
}

#[test]
#[cfg_attr(
    not(containers),
    ignore = "did not run: containers need root on Debian"
)]
fn a_canarys_address_is_the_registered_one() {
    containers::run(|cluster| {
        let stage = Stage::on(cluster, "web");
        let job = stage.job().docker().bridge().shutdown_delay(0);
        let job = job.service(|service| service["AddressMode"] = json!("alloc"));
        stage.nomad.deploy(&job);
        let json = stage
            .deploy(&job.version("v2"), &[])
            .exits(0)
            .result("ready");
        let entry = &stage.consul.get("catalog/service/web-canary")[0];
        let address = entry["ServiceAddress"].as_str().unwrap();
        assert_ne!(address, stage.node_address());
        assert_eq!(
            json["canaries"][0]["address"],
            format!("{address}:{}", entry["ServicePort"])
        );
    });
}

#[test]
fn of_two_different_jobs_at_once_one_is_refused() {
    let stage = Stage::shared("rivals");
    stage.nomad.deploy(&stage.job());
    let files = ["v2", "v3"].map(|version| stage.file(&stage.job().version(version)));
    let runs = files.map(|file| stage.start(&["deploy", &file, "--timeout", "3m"]));
    let mut runs = runs.map(Running::finish);
    runs.sort_by_key(|run| run.code);
    let [first, second] = runs;
    first.exits(0).prints("ready");
    second.exits(1).warns("pass --supersede");
    assert_eq!(stage.nomad.get("job/rivals")["Version"], 1);
}

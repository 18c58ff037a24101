//! Jobs whose ports, checks and names were not written with perch in mind.

use std::sync::Arc;

use harness::cluster::Cluster;
use harness::job::{Job, SECOND, service};
use reqwest::Method;
use serde_json::{Value, json};

use crate::run::Run;
use crate::stage::Stage;

fn check(stage: &Stage, job: &Job) -> Run {
    stage.run(&["check", &stage.file(job)])
}

/// Adds a service that has not opted in.
fn with_plain(job: Job, name: &str, provider: &str) -> Job {
    let mut plain = service(name);
    (plain["Meta"], plain["Provider"]) = (json!({}), json!(provider));
    job.group(|group| group["Services"].as_array_mut().unwrap().push(plain))
}

#[test]
fn ports_in_a_tasks_own_resources_are_registered_checked_and_expanded() {
    let stage = Stage::shared("task-ports");
    let text =
        "${NOMAD_ADDR_http} ${NOMAD_PORT_http} ${NOMAD_HOST_PORT_http} ${NOMAD_ADDR_other_http}";
    // Nomad expands the tag, and perch the meta value.
    let job = stage.job().provider("consul").tag(text).meta("ports", text);
    let job = job.group(|group| {
        group["Tasks"][0]["Constraints"] = group["Constraints"].clone();
        group["Tasks"][0]["Resources"]["Networks"] = group["Networks"].take();
        let mut other = group["Tasks"][0].clone();
        (other["Name"], other["Env"]["VERSION"]) = (json!("other"), json!("other"));
        group["Tasks"][0]["Services"] = group["Services"].take();
        group["Tasks"].as_array_mut().unwrap().push(other);
    });
    let deployed = stage.deploy(&job, &[]).exits(0);
    deployed.result("complete");
    assert_eq!(
        deployed.stderr.matches("Nomad says: ").count(),
        2,
        "one for each task: {}",
        deployed.stderr
    );
    let entry = stage
        .await_entries("task-ports-stable", &stage.live())
        .remove(0);
    assert_eq!(entry.meta["ports"], entry.tags[0]);
    assert_eq!(Vec::from_iter(entry.checks.keys()), ["health"]);

    let ready = stage
        .deploy(&job.version("v2"), &[])
        .exits(0)
        .result("ready");
    let canary = stage.consul.instances(&stage.canary_name).remove(0);
    assert_eq!(
        ready["canaries"][0]["address"],
        format!("127.0.0.1:{}", canary.port)
    );
}

#[test]
fn check_stops_a_move_that_would_take_a_second_service_out_of_consul() {
    let stage = Stage::shared("mover");
    let job = |provider| {
        let first = stage.job().provider(provider).meta("perch_name", "mover");
        with_plain(first, "mover-metrics", provider)
    };
    stage.nomad.deploy(&job("consul"));
    check(&stage, &job("nomad"))
        .exits(1)
        .says("error: service \"mover-metrics\": with provider = \"nomad\" it would vanish")
        .says("perch = \"true\" and perch_name = \"mover-metrics\"");

    let advised = |provider| {
        job(provider).group(|group| {
            group["Services"][1]["Meta"] = json!({ "perch": "true", "perch_name": "mover-metrics" })
        })
    };
    stage.deploy(&advised("consul"), &[]).exits(0);
    let recording = stage.consul.record("mover-metrics");
    stage.deploy(&advised("nomad"), &[]).exits(0);
    stage.await_entries("mover-metrics", &stage.live());
    for state in recording.finish() {
        assert!(state.iter().any(|entry| entry.is_passing()), "{state:#?}");
    }
}

#[test]
fn check_has_nomads_own_errors() {
    let stage = Stage::shared("rejected");
    let native = |service: &mut Value| service["Connect"] = json!({ "Native": true });
    let job = stage.job().service(native);
    check(&stage, &job)
        .exits(1)
        .says("error: Nomad would reject the job: ")
        .says("cannot include Connect blocks");
    stage
        .deploy(&job, &[])
        .exits(1)
        .says("nothing was submitted");

    // Nomad finds this one while it completes the job, and answers in another way.
    let exposed = stage.job().provider("consul").service(|service| {
        service["Connect"] = json!({ "SidecarService": {} });
        service["Checks"][0]["Expose"] = json!(true);
    });
    check(&stage, &exposed)
        .exits(1)
        .says("error: Nomad would reject the job: ")
        .says("bridge");
}

#[test]
fn check_validates_with_a_token_that_can_only_read_the_jobs_namespace() {
    let stage = Stage::on(Arc::new(Cluster::start_secured().unwrap()), "read-only");
    stage.nomad.in_namespace("shop");
    stage.nomad_policy(
        "reader",
        "namespace \"shop\" { capabilities = [\"read-job\"] }",
        None,
    );
    let token = json!({ "Type": "client", "Policies": ["reader"] });
    let token = stage.nomad.post("acl/token", token);
    let check = |job: &Job| {
        let mut perch = stage.perch("server");
        perch
            .args(["check", &stage.file(job), "--namespace", "shop"])
            .env("NOMAD_TOKEN", token["SecretID"].as_str().unwrap())
            .env("NOMAD_CACERT", "cas/ca.pem")
            .env("NOMAD_CLIENT_CERT", "pkcs1.pem")
            .env("NOMAD_CLIENT_KEY", "pkcs1.key");
        Run::of(&mut perch)
    };
    let job = stage.job().meta("perch", "false");
    check(&job).exits(0);
    check(&job.check_interval(0))
        .exits(1)
        .says("Nomad would reject the job");
}

#[test]
fn check_says_that_a_system_jobs_canary_takes_its_only_node() {
    let stage = Stage::shared("lone-system");
    let system = |mut job: Job| {
        job.0["Type"] = json!("system");
        job.canaries(50)
    };
    let (lone, everywhere) = (system(stage.job().on("a")), system(stage.job()));
    stage.deploy(&lone, &[]).exits(0);
    let warning = "on its only node no promoted instance would serve until promotion";
    check(&stage, &lone.version("v2")).exits(0).says(warning);
    let unwarned = |job: &Job| {
        let said = check(&stage, job).exits(0).stdout;
        assert!(!said.contains("until promotion"), "{said}");
    };
    unwarned(&lone.version("v2").canaries(0));

    stage.deploy(&everywhere, &["--promote"]).exits(0);
    stage.await_exactly(2, 0);
    unwarned(&everywhere.version("v2"));
    stage.deploy(&everywhere.version("v2"), &[]).exits(0);
    stage.await_exactly(1, 1);
}

#[test]
fn with_the_delay_on_the_group_as_check_advises_a_restart_loses_no_request() {
    let stage = Stage::shared("task-delay");
    let advised = stage.job().count(2);
    let on_task = advised.clone().shutdown_delay(0);
    let on_task = on_task.group(|group| group["Tasks"][0]["ShutdownDelay"] = json!(10 * SECOND));
    check(&stage, &on_task)
        .exits(0)
        .says("put the delay on the group");
    check(&stage, &advised).exits(0).says("0 warnings");

    stage.nomad.deploy(&advised);
    let restarted = stage.await_exactly(2, 0).0.remove(0);
    stage.await_traefik_reload();
    let load = stage.route().load();
    let path = format!("client/allocation/{}/restart", restarted.alloc());
    stage
        .nomad
        .call(Method::POST, &path, Some(json!({})))
        .unwrap();
    stage.await_exactly(2, 0);
    stage.await_traefik_reload();
    load.assert_lossless(&["v1"]);
}

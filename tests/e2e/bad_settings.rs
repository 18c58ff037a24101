//! A bad service gets one clear message, and holds up no other.

use harness::job::{Job, service};
use harness::proxy::{Fault, Proxy};
use harness::wait_for;
use serde_json::{Value, json};

use crate::stage::Stage;

/// Runs two instances of a good service and `bad` on one node through a release, and returns the
/// agent's only complaint.
fn complaint_about(stage: &Stage, bad: Value) -> String {
    let job = stage
        .job()
        .count(2)
        .canaries(2)
        .on("a")
        .group(|group| group["Services"].as_array_mut().unwrap().insert(0, bad));
    stage.nomad.deploy(&job);
    stage.await_entries(&stage.name, &stage.live());
    stage.nomad.deploy_canaries(&job.version("v2"));
    stage.promote();
    stage.await_rollout();
    stage.await_entries(&stage.name, &stage.live());
    let mut complaints = stage.await_complaints();
    assert_eq!(complaints.len(), 1, "{complaints:#?}");
    complaints.remove(0)
}

#[test]
fn an_unknown_setting_is_named() {
    let stage = Stage::shared("misspelt");
    let mut bad = service("misspelt-bad");
    bad["Meta"]["perch_nmae"] = json!("x");
    assert!(complaint_about(&stage, bad).starts_with("perch_nmae: there is no such setting"));
    stage.await_entries("misspelt-bad", &stage.live());
}

#[test]
fn a_release_with_bad_settings_loses_no_request_and_every_command_shows_them() {
    let stage = Stage::shared("sloppy");
    let job = stage.job().update("AutoPromote", true);
    stage.nomad.deploy(&job);
    stage.route().await_only("v1");
    let load = stage.route().load();
    let bad = job
        .version("v2")
        .meta("perch_grase", "5s")
        .meta("perch_share", "10,5")
        .meta("perch_canary_name", "sloppy")
        .meta("database", "${DATABASE_URL}")
        .service(|service| {
            service["Weights"] = json!({ "Passing": 70_000, "Warning": 1 });
            service["Checks"][0]["Path"] = json!("/health${NOMAD_ALLOC_DIR}");
        });
    stage.nomad.deploy(&bad);
    stage.await_rollout();
    stage.route().await_only("v2");
    load.assert_lossless(&["v1", "v2"]);

    let check = stage.run(&["check", &stage.file(&bad), "--json"]);
    let check: Value = serde_json::from_str(&check.stdout).unwrap();
    for cause in [
        "perch_grase",
        "perch_share",
        "both be named",
        "DATABASE_URL",
        "70000",
        "NOMAD_ALLOC_DIR",
    ] {
        assert!(
            check["errors"].to_string().contains(cause),
            "{cause}: {check:#}"
        );
        assert!(
            stage.status()["warnings"].to_string().contains(cause),
            "{cause}"
        );
    }
}

#[test]
fn a_canary_name_over_63_characters_is_refused() {
    let (stage, name) = (Stage::shared("overlong"), "x".repeat(60));
    let complaint = complaint_about(&stage, service(&name));
    stage.await_entries(&name, &stage.live());
    assert!(
        complaint.contains("has 67 characters and DNS allows 63; set a shorter perch_canary_name"),
        "{complaint}"
    );
}

#[test]
fn two_services_cannot_share_a_name_across_roles() {
    let stage = Stage::shared("contested");
    let mut bad = service("contested-bad");
    bad["Meta"]["perch_canary_name"] = json!("Contested");
    let recording = stage.consul.record("contested");
    let complaint = complaint_about(&stage, bad);
    assert!(
        complaint.contains("belongs to the promoted instances of service \"contested\""),
        "{complaint}"
    );
    assert!(
        recording
            .finish()
            .iter()
            .flatten()
            .all(|instance| instance.meta["perch-role"] == "stable")
    );
    stage.await_entries("contested-bad", &stage.live());
}

#[test]
fn a_name_that_turns_bad_keeps_the_entries_until_the_instances_stop() {
    let stage = Stage::shared("turned-bad");
    stage.nomad.deploy(&stage.job());
    let (before, _) = stage.await_exactly(1, 0);
    stage.nomad.deploy(&stage.job().meta("perch_name", "a.b"));
    assert!(stage.await_complaints()[0].contains("\"a.b\" is not valid"));
    assert_eq!(stage.consul.instances(&stage.name), before);
    stage.nomad.stop(&stage.name);
    stage.await_exactly(0, 0);
}

#[test]
fn a_write_that_consul_refuses_holds_up_no_other_but_nothing_written_is_not_in_sync() {
    let stage = Stage::private("web");
    let proxy = Proxy::to(&stage.consul_on("a").url);
    proxy.set(Fault::RefuseEntries("refused"));
    stage.kill("perch-a");
    stage.nomad.deploy(&Job::new("refused").on("a"));
    stage.launch_perch_agent("a", &["--consul-addr", &proxy.url]);
    let checks = || stage.consul_on("a").get("agent/checks").to_string();
    wait_for("the cause in the agent's check", checks, |checks| {
        checks.contains("cannot write entries to Consul")
    });
    assert_eq!(stage.logged("in sync").len(), 2);

    stage.nomad.deploy(&stage.job().on("a"));
    stage.route().await_only("v1");
    stage.await_agents();
    let failures = stage.logged("not registered; retrying");
    assert_eq!(failures.len(), 1, "{failures:#?}");
    assert!(failures[0]["cause"].as_str().unwrap().contains("403"));
}

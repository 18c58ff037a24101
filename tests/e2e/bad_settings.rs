//! A bad service gets one clear message, and holds up no other.

use harness::job::{Job, service};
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
    assert_eq!(stage.consul.instances("misspelt-bad"), []);
}

#[test]
fn a_canary_name_over_63_characters_is_refused() {
    let complaint = complaint_about(&Stage::shared("overlong"), service(&"x".repeat(60)));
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
fn a_setting_that_turns_bad_keeps_the_entries_until_the_instances_stop() {
    let stage = Stage::shared("turned-bad");
    stage.nomad.deploy(&stage.job());
    let (before, _) = stage.await_exactly(1, 0);
    stage.nomad.deploy(&stage.job().meta("perch_grace", "soon"));
    assert!(stage.await_complaints()[0].contains("\"soon\" is not a duration"));
    assert_eq!(stage.consul.instances(&stage.name), before);
    stage.nomad.stop(&stage.name);
    stage.await_exactly(0, 0);
}

#[test]
fn a_write_that_consul_refuses_is_reported_once_and_holds_up_no_other() {
    let stage = Stage::private("web");
    // Consul caps a weight at 65535, and Nomad's own registry does not look at it.
    let refused = Job::new("heavy")
        .on("a")
        .service(|service| service["Weights"] = json!({ "Passing": 70_000, "Warning": 1 }));
    stage.nomad.deploy(&refused);
    stage.nomad.deploy(&stage.job().on("a"));
    stage.await_exactly(1, 0);
    let failures = stage.logged("not registered; retrying");
    assert_eq!(failures.len(), 1, "{failures:#?}");
    assert!(failures[0]["cause"].as_str().unwrap().contains("Weights"));
}

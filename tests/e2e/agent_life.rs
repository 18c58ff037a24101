//! Starting, stopping and leaving the agent alone.

use std::sync::Arc;

use harness::cluster::Cluster;
use harness::consul::Instance;
use harness::job::Job;
use harness::sandbox::Signal;
use harness::{wait_for, wait_until};
use serde_json::{Value, json};

use crate::stage::Stage;

fn writes(stage: &Stage) -> usize {
    ["registered", "deregistered", "announced the agent"]
        .iter()
        .map(|message| stage.logged(message).len())
        .sum()
}

fn await_presence(stage: &Stage, node: &str, passing: bool) {
    let state = |agents: &Vec<Instance>| {
        agents
            .iter()
            .any(|agent| agent.node == node && agent.is_passing() == passing)
    };
    wait_for(
        "the perch-agent check",
        || stage.consul.instances("perch-agent"),
        state,
    );
}

#[test]
fn what_stopped_while_the_agent_was_down_is_removed_on_the_first_pass() {
    let stage = Stage::private("web");
    let [stopped, purged] =
        ["stopped", "purged"].map(|name| Job::new(name).on("a").shutdown_delay(0));
    for job in [&stage.job().on("a"), &stopped, &purged] {
        stage.nomad.deploy(job);
        stage.await_entries(job.id(), &stage.nomad.live(job.id()));
    }
    let purged = stage.nomad.live("purged").remove(0).id;

    stage.signal("perch-a", Signal::SIGTERM);
    assert!(stage.with_process("perch-a", |process| process.0.wait().unwrap().success()));
    await_presence(&stage, "a", false);
    stage.nomad.stop("purged");
    wait_until("Nomad to forget the allocation", || {
        stage
            .nomad
            .call(reqwest::Method::PUT, "system/gc", None)
            .unwrap();
        stage
            .nomad
            .call(reqwest::Method::GET, &format!("allocation/{purged}"), None)
            .is_err()
    });
    stage.nomad.stop("stopped");
    stage.nomad.await_stopped("stopped");
    assert_eq!(
        ["web", "stopped", "purged"].map(|name| stage.consul.allocations(name).len()),
        [1, 1, 1]
    );

    stage.restart("perch-a").unwrap();
    wait_until("the first pass", || stage.logged("in sync").len() == 3);
    assert_eq!(
        ["web", "stopped", "purged"].map(|name| stage.consul.allocations(name).len()),
        [1, 0, 0]
    );
    let mut reasons: Vec<_> = stage
        .logged("deregistered")
        .iter()
        .map(|line| format!("{} {}", line["service"], line["reason"]))
        .collect();
    reasons.sort();
    assert_eq!(
        reasons,
        [
            r#""purged" "Nomad no longer knows the allocation""#,
            r#""stopped" "the allocation has ended""#
        ]
    );
}

#[test]
fn restarting_while_nomad_is_unreachable_removes_nothing() {
    let stage = Stage::private("web");
    stage.nomad.deploy(&stage.job().on("a"));
    stage
        .nomad
        .deploy_canaries(&stage.job().version("v2").on("a"));
    let (before, written) = (stage.await_exactly(1, 1), writes(&stage));
    let node_id = stage.nomad.node_id("a");

    // Once with a client that has lost its server, and once with no Nomad at all.
    for (gone, outage) in [
        (
            "nomad-server",
            "cannot read from a Nomad cluster that has a leader; retrying",
        ),
        ("nomad-a", "cannot list the node's allocations; retrying"),
    ] {
        stage.kill(gone);
        await_presence(&stage, "a", false);
        stage.kill("perch-a");
        let earlier = stage.agent_log("a").len();
        stage.launch_perch_agent("a", &["--node-id", &node_id]);
        wait_until(outage, || {
            stage.agent_log("a")[earlier..]
                .iter()
                .any(|line| line["message"] == outage)
        });
    }
    let checks = || stage.consul_on("a").get("agent/checks").to_string();
    wait_for("the cause in the check's output", checks, |checks| {
        checks.contains("Connection refused")
    });
    assert_eq!(
        (
            stage.consul.instances("web"),
            stage.consul.instances("web-canary")
        ),
        before
    );

    stage.restart("nomad-server").unwrap();
    // A Nomad client that restarts without a server fails the allocations that it cannot register.
    wait_until("a leader", || {
        stage
            .nomad
            .call(reqwest::Method::GET, "nodes", None)
            .is_ok()
    });
    stage.restart("nomad-a").unwrap();
    await_presence(&stage, "a", true);
    assert_eq!(stage.await_exactly(1, 1), before);
    assert_eq!(writes(&stage), written);
}

#[test]
fn a_settled_agent_writes_nothing_and_leaves_other_entries_alone() {
    let stage = Stage::private("web");
    let consul = stage.consul_on("a");
    consul.put(
        "agent/service/register",
        json!({ "ID": "perch-lookalike", "Name": "web", "Address": "127.0.0.1" }),
    );
    let job = stage
        .job()
        .on("a")
        .add_group("native", "native")
        .provider("consul")
        .on("a")
        .service(|service| {
            service["Checks"][0]["Header"] = json!({ "Authorization": ["planted-secret"] });
            service["Weights"] = json!({ "Passing": 5, "Warning": 2 });
        });
    stage.nomad.deploy(&job);
    stage.nomad.deploy_canaries(&job.version("v2"));
    let names = ["web", "web-canary", "native-stable", "native-canary"];
    wait_until("all entries", || {
        names.iter().all(|name| {
            stage
                .consul
                .instances(name)
                .iter()
                .any(Instance::is_passing)
        })
    });
    let snapshot = || names.map(|name| stage.consul.instances(name));
    let (before, written) = (snapshot(), writes(&stage));

    // Each of these makes the agent look at everything again.
    stage.launch_perch_agent("a", &["--log-level", "trace"]);
    wait_until("the restart", || stage.logged("in sync").len() == 3);
    stage
        .nomad
        .deploy(&Job::new("unrelated").on("a").meta("perch", "false"));
    stage.await_traefik_reload();

    assert_eq!(snapshot(), before);
    assert_eq!(writes(&stage), written);
    assert_eq!(before[0].len(), 2);
    assert!(!stage.sandbox.log("perch-a").contains("planted-secret"));
}

#[test]
fn a_dry_run_prints_the_plan_and_changes_nothing() {
    let stage = Stage::on(Arc::new(Cluster::start().unwrap()), "web");
    stage.nomad.deploy(
        &stage
            .job()
            .on("a")
            .add_group("bad", "bad")
            .on("a")
            .meta("perch_name", "a.b"),
    );
    let alloc = stage
        .live()
        .into_iter()
        .find(|alloc| alloc.group == "app")
        .unwrap();

    let output = stage
        .perch("a")
        .args(["agent", "--dry-run"])
        .output()
        .unwrap();
    assert!(output.status.success());
    let expected = format!(
        "would register web (stable) for allocation {}: the instance has no entry\n",
        alloc.id
    );
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .starts_with("warning: service \"bad\" of job \"web\"")
    );
    assert_eq!(stage.consul_on("a").get("agent/services"), json!({}));

    let output = stage
        .perch("server")
        .args(["agent", "--dry-run"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("runs no allocations"));

    // The default log format is text, with one line for each write.
    let mut agent = stage.perch("a");
    agent.arg("agent");
    stage.launch("perch-a", agent).unwrap();
    let line = format!(
        "INFO registered allocation=\"{}\" service=\"web\" role=stable reason=\"the instance has \
         no entry\"",
        alloc.id
    );
    wait_for(
        "the log line",
        || stage.sandbox.log("perch-a"),
        |log| log.contains(&line),
    );
}

#[test]
fn only_the_chosen_namespaces_are_served() {
    let stage = Stage::private("web");
    let (shop, other) = (
        stage.nomad.in_namespace("shop"),
        stage.nomad.in_namespace("other"),
    );
    stage.launch_perch_agent("a", &["--namespace", "default, shop=shop-"]);
    other.deploy(&Job::new("unserved").on("a"));
    shop.deploy(
        &Job::new("shop-web")
            .on("a")
            .add_group("intruder", "web")
            .on("a"),
    );

    let served = |entries: &Vec<Instance>| {
        entries
            .iter()
            .any(|entry| entry.meta["perch-namespace"] == "shop")
    };
    wait_for(
        "the served namespace",
        || stage.consul.instances("shop-web"),
        served,
    );
    let refusal = |lines: &Vec<Value>| {
        lines
            .iter()
            .any(|line| line["cause"].to_string().contains("must start with"))
    };
    wait_for("the refusal", || stage.logged("bad service"), refusal);
    assert_eq!(
        [
            stage.consul.instances("web"),
            stage.consul.instances("unserved")
        ],
        [[], []]
    );
}

#[test]
fn connections_do_not_grow_with_allocations() {
    let stage = Stage::private("web");
    let job = (1..12).fold(stage.job().on("a"), |job, n| {
        job.add_group(&format!("g{n}"), &format!("s{n}")).on("a")
    });
    stage.nomad.deploy(&job);
    let canaries = stage.nomad.deploy_canaries(&job.version("v2"));
    for canary in &canaries {
        let name = if canary.group == "app" {
            "web".into()
        } else {
            canary.group.replace('g', "s")
        };
        stage.await_entries(&format!("{name}-canary"), std::slice::from_ref(canary));
    }
    assert_eq!(stage.live().len(), 24);

    let pid = stage.with_process("perch-a", |process| process.0.id());
    let connections = harness::sandbox::connections(pid);
    assert!((3..=16).contains(&connections), "{connections} connections");
}

#[test]
fn of_two_agents_on_a_node_one_yields_until_the_other_dies() {
    let stage = Stage::private("web");
    let shop = stage.nomad.in_namespace("shop");
    stage.launch_perch_agent("a", &["--namespace", "default,shop"]);
    stage.nomad.deploy(&stage.job().on("a"));
    stage.route().await_only("v1");
    let load = stage.route().load();

    let mut second = stage.perch("a");
    second.args(["agent", "--log-format", "json"]);
    second.env("CONSUL_HTTP_TOKEN", "another");
    stage.launch("perch-second", second).unwrap();
    let said = |message| wait_for(message, || stage.logged(message), |said| !said.is_empty());
    let yielding = said("yielding to another agent on this node").remove(0);
    assert_eq!(yielding["differs_in"], "perch-namespaces, perch-token");
    let is_signed = || {
        stage.consul.instances("web")[0]
            .meta
            .contains_key("perch-token")
    };
    wait_until("the second agent's entry", is_signed);
    stage.await_traefik_reload();
    let settled = stage.consul.instances("web");

    // The first still serves the namespace that the second does not.
    shop.deploy(&Job::new("cart").on("a"));
    stage.await_entries("cart", &shop.live("cart"));
    assert_eq!(stage.consul.instances("web"), settled);

    stage.kill("perch-second");
    said("taking over from the other agent");
    wait_until("the first agent's entry", || !is_signed());
    stage.await_agents();
    load.assert_lossless(&["v1"]);
}

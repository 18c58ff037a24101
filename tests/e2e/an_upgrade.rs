//! From release 0.1 to this one, a process at a time.
//!
//! Tests start in the order of their names. This one comes early, so that 0.1 is built beside the
//! others and not after them.

use std::sync::Arc;

use harness::cluster::{Cluster, NODES};
use harness::programs::built;
use harness::{released, wait_until};

use crate::run::Run;
use crate::stage::Stage;

#[test]
#[cfg_attr(
    not(history),
    ignore = "did not run: this checkout lacks the commit of 0.1"
)]
fn a_canary_keeps_its_share_through_an_upgrade_and_old_commands_go_on_working() {
    let (old, new) = (released::perch_0_1().unwrap(), built("perch").unwrap());
    let stage = Stage::on(Arc::new(Cluster::start().unwrap()), "web");
    let file = stage.traefik.file.to_str().unwrap();
    let launch = |part: &str, member, perch, args: &[&str]| {
        let mut command = stage.against(member, perch);
        command.args(args);
        stage.launch(part, command).unwrap();
    };
    let run_old = |args: &[&str]| Run::of(stage.against("server", &old).args(args));

    stage.signal("perch-traefik", harness::sandbox::Signal::SIGTERM);
    wait_until("its entry to go", || {
        stage.consul.instances("perch-traefik").is_empty()
    });
    launch("perch-traefik", "server", &old, &["traefik", "--out", file]);
    for node in NODES {
        launch(&format!("perch-{node}"), node, &old, &["agent"]);
    }
    stage.await_agents();
    let job = stage.job().by_share().count(2).spread();
    stage.nomad.deploy(&job);
    stage.route().await_only("v1");
    run_old(&["deploy", &stage.file(&job.version("v2")), "--surge", "1"]).exits(0);
    let api = ["--traefik-api", &*stage.traefik.api];
    run_old(&[&["split", "web", "25"], &api[..]].concat()).exits(0);

    let load = stage.route().load();
    let assert_share = || {
        stage.await_traefik_reload();
        // Five standard deviations either way.
        let canaries = stage.route().sample(400).count("v2");
        assert!((57..=143).contains(&canaries), "{canaries} of 400");
    };
    assert_share();
    let upgraded = |name| {
        let mut all = stage.consul.instances(name);
        all.retain(|own| own.is_passing() && own.meta["perch-agent-version"] != "0.1.0");
        all.len()
    };
    for (count, node) in (1..).zip(NODES) {
        launch(&format!("perch-{node}"), node, &new, &["agent"]);
        wait_until("the new agent", || upgraded("perch-agent") == count);
        assert_share();
        run_old(&["status", "web"]).exits(0).prints("25% requested");
    }
    launch("perch-traefik", "server", &new, &["traefik", "--out", file]);
    wait_until("the new perch traefik", || upgraded("perch-traefik") == 1);
    assert_share();
    assert_eq!(stage.status()["services"][0]["effective_share"], 25);

    // The new command finishes the old one's surge, and leaves a record and notes of its own.
    stage.run(&["promote", "web"]).exits(0);
    stage.await_rollout();
    assert_eq!(stage.live().len(), 2);
    run_old(&["deploy", &stage.file(&job.version("v3"))]).exits(0);
    run_old(&[&["split", "web", "100"], &api[..]].concat()).exits(0);
    load.run_for(10);
    run_old(&["abort", "web"]).exits(0);
    stage.route().await_only("v2");
    load.assert_lossless(&["v1", "v2", "v3"]);
}

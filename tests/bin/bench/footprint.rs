//! What an agent costs its node and the servers, with real allocations.

use std::collections::BTreeMap;
use std::time::Duration;

use harness::cluster::Cluster;
use harness::job::Job;
use harness::wait_until;

use crate::stats::{Usage, row};

/// A little over a minute, so that every blocking query times out once.
const IDLE: Duration = Duration::from_secs(66);

pub fn agent() {
    let cluster = Cluster::with_agents();
    cluster.kill_traefik();
    // At this level, b's agent logs each answer that it gets.
    cluster.launch_perch_agent("b", &["--log-level", "trace"]);
    let fill = |name: &str, node: &str, count: usize| {
        cluster.nomad.deploy(
            &Job::new(name)
                .on(node)
                .count(count as u64)
                .check_interval(10),
        );
        wait_until("the entries", || {
            cluster
                .consul
                .instances(name)
                .iter()
                .filter(|entry| entry.is_passing())
                .count()
                == count
        });
    };
    let usage = Usage::of(&cluster, "perch-a");
    std::thread::scope(|scope| {
        scope.spawn(|| fill("other", "b", 2));
        fill("ten", "a", 10);
    });
    row("Agent's peak memory, 10 instances", usage.peak_memory(), "");
    fill("ninety", "a", 90);
    row(
        "Agent's peak memory, 100 instances",
        usage.peak_memory(),
        "",
    );

    let (cpu, lines) = (usage.cpu(), cluster.agent_log("a").len());
    let idle = requests_during(&cluster, true, || std::thread::sleep(IDLE));
    let share = 100.0 * (usage.cpu() - cpu).as_secs_f64() / IDLE.as_secs_f64();
    let writes = cluster.agent_log("a").len() - lines;
    row(
        "Settled agent, 100 instances",
        format!(
            "{share:.3}% of a core, {writes} writes, {} connections",
            usage.connections()
        ),
        "",
    );
    row(
        &format!("One agent's requests in {} idle seconds", IDLE.as_secs()),
        idle,
        "",
    );
}

pub fn releases() {
    let cluster = Cluster::with_agents();
    let job = |name: &str, node: &str| Job::new(name).on(node).shutdown_delay(1);
    let (far, near) = (job("far", "a"), job("near", "b"));
    cluster.nomad.deploy(&far);
    cluster.nomad.deploy(&near);
    // A fresh agent has no query that would time out meanwhile.
    cluster.launch_perch_agent("b", &["--log-level", "trace"]);
    wait_until("the agent", || {
        cluster
            .agent_log("b")
            .iter()
            .filter(|line| line["message"] == "in sync")
            .count()
            == 2
    });
    std::thread::sleep(Duration::from_secs(1));
    for (job, place) in [(far, "another"), (near, "its own")] {
        let requests = requests_during(&cluster, false, || {
            cluster.nomad.deploy_canaries(&job.version("v2"));
            cluster.nomad.promote(job.id());
            cluster.nomad.await_success(job.id());
            cluster.nomad.await_stopped(job.id());
            wait_until("the grace period", || {
                cluster
                    .consul
                    .instances(&format!("{}-canary", job.id()))
                    .is_empty()
            });
        });
        row(
            &format!("One agent's requests for a release on {place} node, beats aside"),
            requests,
            "",
        );
    }
}

/// What b's agent asked while `work` ran. A blocking query counts each time that it wakes.
fn requests_during(cluster: &Cluster, with_beats: bool, work: impl FnOnce()) -> String {
    let before = cluster.agent_log("b").len();
    work();
    let mut counts = BTreeMap::from([
        ("Nomad's servers", 0),
        ("Consul's servers", 0),
        ("the local Consul agent", 0),
    ]);
    for line in &cluster.agent_log("b")[before..] {
        let Some(request) = line["request"].as_str() else {
            continue;
        };
        let beat = ["00000000-0000", "check/update", "/v1/allocations"]
            .iter()
            .any(|path| request.contains(path));
        let asked = match line["backend"].as_str() {
            Some("Nomad") => "Nomad's servers",
            _ if request.contains("/v1/agent/") => "the local Consul agent",
            _ => "Consul's servers",
        };
        *counts.entry(asked).or_default() += usize::from(with_beats || !beat);
    }
    Vec::from_iter(
        counts
            .iter()
            .map(|(asked, count)| format!("{count} to {asked}")),
    )
    .join(", ")
}

//! How soon a change reaches Traefik's file, and its requests.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use harness::cluster::Cluster;
use harness::job::Job;
use harness::load::Route;
use harness::wait_until;
use serde_json::{Value, json};

use crate::stats::{Times, Usage, row, spin};

fn canary_release(cluster: &Cluster) {
    let job = Job::new("web").by_share();
    cluster.nomad.deploy(&job);
    cluster.nomad.deploy_canaries(&job.version("v2"));
    wait_until("the canary", || {
        fs::read_to_string(&cluster.traefik.file)
            .unwrap()
            .contains("web-canary")
    });
}

pub fn split() {
    let cluster = Cluster::with_agents();
    canary_release(&cluster);
    // The baseline makes the same change to a file of its own.
    let by_hand = |version: &str| {
        let port = cluster
            .consul
            .instances(if version == "v1" { "web" } else { "web-canary" })[0]
            .port;
        let service = json!({
            "loadBalancer": { "servers": [{ "url": format!("http://127.0.0.1:{port}") }] },
        });
        let router = json!({ "rule": "Host(`hand.example.test`)", "service": "hand" });
        cluster.sandbox.write(
            "hand.tmp",
            json!({ "http": { "routers": { "hand": router }, "services": { "hand": service } } })
                .to_string(),
        )
    };
    let [mut perch, mut reload] = [Times::default(), Times::default()];
    // Traefik's own reload takes anything from 30 to 250 ms, so a few rounds would say nothing.
    for (share, version) in [("100", "v2"), ("0", "v1")].repeat(20) {
        let answers =
            |name| Route::new(&cluster.traefik.web, name).request().as_deref() == Ok(version);
        // Each change must find Traefik's throttle of 2 s open.
        let rest = || std::thread::sleep(Duration::from_millis(2200));
        let mut split = cluster.perch("server");
        split.args(["split", "web", share]);
        rest();
        let start = Instant::now();
        let _running = cluster.sandbox.spawn("split", &mut split).unwrap();
        perch.0.push(spin(start, || answers("web")));
        let draft = by_hand(version);
        rest();
        let start = Instant::now();
        fs::rename(draft, cluster.traefik.file.with_file_name("hand.yml")).unwrap();
        reload.0.push(spin(start, || answers("hand")));
    }
    row(
        "`perch split` to the first request under the new share",
        perch,
        reload,
    );
}

/// Copies a real pair of entries into Consul's catalog, under ever more names.
pub fn file() {
    let cluster = Cluster::with_agents();
    canary_release(&cluster);
    cluster.kill("traefik");
    let models = ["web", "web-canary"].map(|name| {
        cluster.consul.get(&format!("health/service/{name}"))[0]["Service"].to_string()
    });
    let register = |n: usize, canary: bool, status: &str| {
        let mut service: Value =
            serde_json::from_str(&models[usize::from(canary)].replace("web", &format!("s{n}")))
                .unwrap();
        service["TaggedAddresses"].take();
        let check = json!({
            "CheckID": format!("{}:1", service["ID"].as_str().unwrap()),
            "Name": "health",
            "Status": status,
            "ServiceID": service["ID"],
        });
        cluster.consul.put(
            "catalog/register",
            json!({
                "Node": format!("n{}", n % 100),
                "Address": "127.0.0.1",
                "Service": service,
                "Check": check,
            }),
        );
    };
    let deployment = cluster.nomad.deployment("web")["ID"].take();
    let inode = || fs::metadata(&cluster.traefik.file).unwrap().ino();

    (0..50).for_each(|n| register(n, true, "passing"));
    for (from, services) in [(0, 200), (200, 2000)] {
        cluster.kill("perch-traefik");
        (from..services).for_each(|n| register(n, false, "passing"));
        cluster.restart("perch-traefik").unwrap();
        wait_until("every service", || {
            fs::read_to_string(&cluster.traefik.file)
                .unwrap()
                .matches("\"weighted\"")
                .count()
                > services
        });
        let [mut shares, mut healths] = [Times::default(), Times::default()];
        for round in 0..20 {
            let time = |change: &dyn Fn()| {
                std::thread::sleep(Duration::from_millis(150));
                let (before, start) = (inode(), Instant::now());
                change();
                spin(start, || inode() != before)
            };
            let split = json!({ "format": 1, "deployment": deployment, "share": round + 1 });
            shares.0.push(time(&|| {
                cluster.consul.put("kv/perch/v1/share/default/s0", &split)
            }));
            healths.0.push(time(&|| {
                register(1, true, ["critical", "passing"][round % 2])
            }));
        }
        let usage = Usage::of(&cluster, "perch-traefik");
        row(
            &format!("`perch traefik`, {services} services (copied entries): a share to the file"),
            shares,
            "",
        );
        row("The same: a canary's health to the file", healths, "");
        row(
            "The same: connections, and peak memory",
            format!("{}, {}", usage.connections(), usage.peak_memory()),
            "",
        );
    }
}

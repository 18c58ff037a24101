//! How soon a change reaches Traefik's file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use harness::cluster::Cluster;
use harness::job::Job;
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

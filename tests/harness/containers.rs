//! A cluster that also runs Docker tasks and bridge networks.
//!
//! ```ignore
//! #[test]
//! #[cfg_attr(not(containers), ignore = "did not run: containers need root on Debian")]
//! fn a_container_is_routed() {
//!     containers::run(|cluster| {
//!         let stage = Stage::on(cluster, "web");
//!         stage.nomad.deploy(&stage.job().docker().bridge());
//!         stage.route().await_only("v1");
//!     });
//! }
//! ```

use std::sync::Arc;

use serde_json::json;

use crate::cluster::Cluster;
use crate::docker::{IMAGE, PORT};
use crate::job::Job;
use crate::namespaces;
use crate::programs::{CONSUL, NOMAD, PROMETHEUS, TRAEFIK, TRAEFIK_2};
use crate::sandbox::Sandbox;

/// Hands `test` a cluster of its own, with agents. Make this the whole body of a test: the test is
/// run again in [`namespaces`], and only there is `test` called.
pub fn run(test: impl FnOnce(Arc<Cluster>)) {
    const PASSED: &str = "passed";
    if namespaces::inside().is_some() {
        let cluster = Arc::new(Cluster::start_with_containers().unwrap().and_agents());
        let mark = cluster.sandbox.dir().join(PASSED);
        test(cluster);
        return std::fs::write(mark, "").unwrap();
    }

    crate::machine::share();
    let (sandbox, thread) = (Sandbox::new().unwrap(), std::thread::current());
    let name = thread.name().expect("a test's thread has the test's name");
    let programs = [NOMAD, CONSUL, TRAEFIK, TRAEFIK_2, PROMETHEUS];
    let mut command =
        namespaces::command(&sandbox, &programs, &std::env::current_exe().unwrap()).unwrap();
    command.args([name, "--exact", "--include-ignored", "--nocapture"]);
    let ended = sandbox.spawn("test", &mut command).unwrap().0.wait();
    eprint!("{}", sandbox.log("test"));
    // A name that matches no test would exit with 0 as well.
    assert!(
        ended.unwrap().success() && sandbox.dir().join(PASSED).exists(),
        "{name} failed in its namespaces"
    );
}

/// These change the last group, and its first task and port.
impl Job {
    /// Runs the workload in a container, with its port mapped by Docker unless the group has a
    /// [`bridge`](Self::bridge).
    pub fn docker(self) -> Self {
        self.group(|group| {
            group["Networks"][0]["DynamicPorts"][0]["To"] = json!(PORT);
            group["Tasks"][0]["Driver"] = json!("docker");
            group["Tasks"][0]["Config"] =
                json!({ "image": format!("{IMAGE}:v1"), "ports": ["http"] });
        })
    }

    /// Runs the workload in a container that has the node's own network.
    pub fn docker_on_host(self) -> Self {
        self.group(|group| {
            group["Tasks"][0]["Driver"] = json!("docker");
            group["Tasks"][0]["Config"] = json!({
                "image": format!("{IMAGE}:v1"),
                "network_mode": "host",
                "args": ["--listen", "${NOMAD_ADDR_http}"],
            });
        })
    }

    /// Gives each allocation a network of its own, with its port mapped by Nomad.
    pub fn bridge(self) -> Self {
        self.group(|group| {
            group["Networks"][0]["Mode"] = json!("bridge");
            group["Networks"][0]["DynamicPorts"][0]["To"] = json!(PORT);
            group["Tasks"][0]["Config"]["args"] = json!(["--listen", format!("0.0.0.0:{PORT}")]);
        })
    }
}

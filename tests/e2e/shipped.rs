//! The demo, which runs the jobs in `deploy/` as they are, and what it leaves behind.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use harness::cluster::Cluster;
use harness::job::Job;
use harness::programs::built;
use harness::sandbox::{Process, Signal, descendants, sockets};
use harness::wait_until;

fn is_gone(dir: &Path) -> bool {
    let mounts = std::fs::read_to_string("/proc/mounts").unwrap();
    !dir.exists() && descendants(dir).is_empty() && !mounts.contains(dir.to_str().unwrap())
}

/// The local addresses of the sockets that the sandbox's processes listen on or are bound to.
fn bound_addresses(dir: &Path) -> Vec<String> {
    let of = |pid: nix::unistd::Pid| {
        ["tcp", "tcp6", "udp", "udp6"].map(|table| sockets(pid.as_raw().cast_unsigned(), table))
    };
    descendants(dir)
        .into_iter()
        .flat_map(of)
        .flatten()
        .collect()
}

#[test]
fn the_demo_loses_no_request_stays_on_loopback_and_cleans_up_after_ctrl_c() {
    let demo = built("demo").unwrap();
    let mut command = Command::new(&demo);
    command
        .arg("--keep")
        .env("PERCH_TEST_BUILD", demo.parent().unwrap());
    let mut demo = Process(
        command
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap(),
    );
    let mut stdout = BufReader::new(demo.0.stdout.take().unwrap());
    let lines = (&mut stdout)
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.contains("Ctrl-C"));
    let output: Vec<_> = lines
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();

    for start in [
        "web v1 node",
        "web-canary v2 node",
        "passed: v2 takes",
        "web v2 node",
        "failed: rolled back at 0%",
        "v1 ",
        "v2 ",
        "failed 0",
    ] {
        assert!(
            output.iter().any(|line| line.starts_with(start)),
            "no {start:?} in {output:#?}"
        );
    }
    let dir = Path::new(
        output
            .iter()
            .find_map(|line| line.strip_prefix("Logs are in "))
            .unwrap(),
    );
    let addresses = bound_addresses(dir);
    assert!(
        addresses.len() > 20
            && addresses
                .iter()
                .all(|address| address.starts_with("0100007F:")),
        "{addresses:?}"
    );

    demo.signal(Signal::SIGINT);
    wait_until("the cluster to be gone", || is_gone(dir));
}

#[test]
fn a_failing_test_leaves_nothing_behind() {
    let cluster = Cluster::start().unwrap();
    cluster.nomad.deploy(&Job::new("web"));
    let dir = cluster.sandbox.dir().to_owned();
    let is_task = |pid| {
        std::fs::read_link(format!("/proc/{pid}/exe"))
            .is_ok_and(|exe| exe.to_string_lossy().contains("workload"))
    };
    assert!(descendants(&dir).into_iter().any(is_task));

    let failing = std::thread::spawn(move || {
        let _held = cluster;
        std::panic::resume_unwind(Box::new("a failure"));
    });
    assert!(failing.join().is_err());
    assert!(is_gone(&dir));
}

//! Timing things, and printing the result.

use std::fmt::Display;
use std::fs;
use std::time::{Duration, Instant};

use harness::cluster::Cluster;

pub fn row(measure: &str, perch: impl Display, baseline: impl Display) {
    println!("| {measure} | {perch} | {baseline} |");
}

#[derive(Default)]
pub struct Times(pub Vec<Duration>);

impl Display for Times {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut sorted = self.0.clone();
        sorted.sort();
        let at = |percent: usize| {
            sorted[(sorted.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
        };
        write!(
            f,
            "median {:.1} ms, p95 {:.1} ms (n = {})",
            at(50),
            at(95),
            sorted.len()
        )
    }
}

/// The time from `start` until `holds`, looking every millisecond.
pub fn spin(start: Instant, mut holds: impl FnMut() -> bool) -> Duration {
    while !holds() {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "nothing happened for a minute"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
    start.elapsed()
}

/// What the kernel says of one of a cluster's parts.
pub struct Usage(u32);

impl Usage {
    pub fn of(cluster: &Cluster, part: &str) -> Self {
        Self(cluster.with_process(part, |process| process.0.id()))
    }

    pub fn peak_memory(&self) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap();
        let megabytes = |key: &str| {
            let kilobytes = status
                .lines()
                .find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
            kilobytes.unwrap().parse::<f64>().unwrap() * 1.024e-3
        };
        format!(
            "{:.1} MB, of which {:.1} MB is mapped code",
            megabytes("VmHWM:"),
            megabytes("RssFile:")
        )
    }

    /// perch works on its main thread alone.
    pub fn cpu(&self) -> Duration {
        let schedule = fs::read_to_string(format!("/proc/{}/schedstat", self.0)).unwrap();
        Duration::from_nanos(schedule.split_whitespace().next().unwrap().parse().unwrap())
    }

    pub fn connections(&self) -> usize {
        harness::sandbox::connections(self.0)
    }
}

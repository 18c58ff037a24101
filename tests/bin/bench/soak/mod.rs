//! Many releases side by side, under load with no retries, while processes are killed and frozen.
//!
//! Each `lane` is a service that makes one release after another, and `faults` go on meanwhile.
//! Whatever is lost or false is printed as it happens, beside the fault of that moment.

mod faults;
mod lane;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use fastrand::Rng;
use harness::cluster::Cluster;
use harness::job::Job;
use harness::load::Route;
use harness::programs;
use harness::sandbox::Process;
use serde_json::json;

use crate::stats::row;
use lane::{Lane, Router};

const CONTROLLERS: [&str; 2] = ["controller-1", "controller-2"];
const PER_SECOND: u32 = 10;

struct Soak {
    cluster: Cluster,
    began: Instant,
    /// Releases that no lane has begun.
    left: AtomicUsize,
    is_over: AtomicBool,
    /// The commands that are running, by service.
    commands: Mutex<BTreeMap<String, Process>>,
    counts: Mutex<BTreeMap<String, usize>>,
}

pub fn run(releases: usize, seed: u64) {
    let soak = &Soak {
        cluster: Cluster::with_agents(),
        began: Instant::now(),
        left: releases.into(),
        is_over: false.into(),
        commands: Mutex::default(),
        counts: Mutex::default(),
    };
    let cluster = &soak.cluster;
    let gate = json!(["sh", "-c", "exit $(cat verdict-$PERCH_JOB)"]);
    cluster
        .sandbox
        .write("gate.hcl", format!("command \"gate\" {{ args = {gate} }}"));
    for name in CONTROLLERS {
        cluster.launch_controller(
            name,
            &["--analysis-dir", ".", "--hold", "10m", "--drain", "3s"],
        );
    }
    let has_fabio = programs::selected("fabio").unwrap().is_some();
    let fabio = has_fabio.then(|| cluster.launch_fabio("urlprefix-").unwrap());

    let mut random = Rng::with_seed(seed);
    let kinds = [Router::Overlay, Router::File]
        .repeat(2)
        .into_iter()
        .flat_map(|router| [(router, true), (router, false)]);
    let lanes = kinds.enumerate().map(|(number, (router, ordinary))| {
        Lane::new(soak, number, router, ordinary, random.fork())
    });
    let lanes = Vec::from_iter(lanes);
    // It is never released, and shows what the faults cost without perch.
    let alone = Job::new("alone").provider("consul").meta("perch", "false");
    cluster
        .nomad
        .deploy(&alone.tag("urlprefix-alone.example.test/"));

    let names = Vec::from_iter(
        lanes
            .iter()
            .map(|lane| lane.name.clone())
            .chain(["alone".into()]),
    );
    let balancers = [
        ("Traefik", Some(&cluster.traefik.web)),
        ("Fabio", fabio.as_ref()),
    ];
    let failed = OnceLock::new();
    std::thread::scope(|scope| {
        for (balancer, url) in balancers {
            for (url, name) in url
                .into_iter()
                .flat_map(|url| names.iter().map(move |name| (url, name)))
            {
                let route = Route::new(url, name);
                route.await_only("v1");
                scope.spawn(move || soak.load(&route, balancer, name));
            }
        }
        scope.spawn(|| faults::inflict(soak, random));
        for lane in Vec::from_iter(lanes.into_iter().map(|lane| scope.spawn(|| lane.run()))) {
            let _ = lane.join().map_err(|_| failed.set(()));
        }
        soak.is_over.store(true, Relaxed);
    });
    if failed.get().is_some() {
        cluster.print_logs("");
    }

    let left = harness::poll(|| soak.leftovers(&names)).err();
    let minutes = soak.began.elapsed().as_secs() / 60;
    for (what, count) in soak.counts.lock().unwrap().iter() {
        row(
            &format!("Soak, seed {seed}, {minutes} min: {what}"),
            count,
            "",
        );
    }
    row("Soak: left over", left.as_deref().unwrap_or("nothing"), "");
}

impl Soak {
    fn count(&self, what: impl Into<String>) {
        *self.counts.lock().unwrap().entry(what.into()).or_default() += 1;
    }

    fn say(&self, line: impl std::fmt::Display) {
        eprintln!("{:8.2} {line}", self.began.elapsed().as_secs_f64());
    }

    fn load(&self, route: &Route, balancer: &str, name: &str) {
        let side = if name == "alone" { ", Nomad alone" } else { "" };
        while !self.is_over.load(Relaxed) {
            self.count(format!("requests through {balancer}{side}"));
            if let Err(why) = route.request() {
                self.count(format!("requests lost through {balancer}{side}"));
                self.say(format_args!("{name}: lost through {balancer}: {why}"));
            }
            std::thread::sleep(Duration::from_secs(1) / PER_SECOND);
        }
    }

    /// Fails with what should be gone and is not.
    fn leftovers(&self, names: &[String]) -> Result<(), String> {
        let Cluster {
            consul,
            nomad,
            traefik,
            ..
        } = &self.cluster;
        let catalog = consul.try_get("catalog/services")?;
        for name in catalog
            .as_object()
            .unwrap()
            .keys()
            .filter(|name| !name.starts_with("perch-"))
        {
            let job = names.iter().find(|job| name.starts_with(*job));
            let live = job.map(|job| nomad.live(job)).unwrap_or_default();
            let is_stale = |alloc: &String| {
                name.ends_with("-canary") || !live.iter().any(|own| own.id == *alloc)
            };
            if consul.allocations(name).iter().any(is_stale) {
                return Err(format!("an entry in {name}"));
            }
        }
        if consul.try_get("session/list")?[0].is_object() {
            return Err("a session".into());
        }
        match std::fs::read_to_string(&traefik.file)
            .unwrap()
            .contains("\"routers\"")
        {
            true => Err("a router in Traefik's file".into()),
            false => Ok(()),
        }
    }
}

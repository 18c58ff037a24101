//! perch beside what it replaces, on the real cluster. It reports figures and judges none.

mod changes;
mod commands;
mod footprint;
mod handoff;
mod replay;
mod routing;
mod stats;

use clap::{Parser, ValueEnum};

/// Measure a release build of perch beside Nomad's own registration and CLI
#[derive(Parser)]
#[command(name = "cargo measure", bin_name = "cargo measure")]
struct Args {
    /// What to measure [default: everything, in about 30 minutes]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Promotion and stop to the catalog
    Latency,
    /// Failed requests in promotions and aborts
    Losses,
    /// `perch split` to the first request
    Split,
    /// Downtime when an update with no canary changes Traefik's tags
    Changes,
    /// Healthy canaries to `perch deploy` returning
    Ready,
    /// Crash at start, and no room, to exit
    Exits,
    /// The agent's memory, CPU, connections and requests
    Agent,
    /// The agent's requests during a release
    Requests,
    /// The agent with 1,000 replayed allocations
    Replay,
    /// `perch traefik` with many services
    File,
    /// `perch verify` beside wrk
    Verify,
}

fn main() {
    let Args { parts } = Args::parse();
    harness::programs::use_release_perch().unwrap();
    let wanted = |part| parts.is_empty() || parts.contains(&part);
    println!("| Measure | perch | Baseline |\n|---|---|---|");

    // Nomad's CLI takes minutes of doing nothing, so it waits on its own cluster meanwhile.
    let exits = wanted(Part::Exits).then(commands::start_exits);
    let all: [(Part, fn()); 10] = [
        (Part::Latency, handoff::latency),
        (Part::Split, routing::split),
        (Part::Changes, changes::gaps),
        (Part::Ready, commands::ready),
        (Part::Replay, replay::thousand),
        (Part::File, routing::file),
        (Part::Verify, commands::verify),
        (Part::Agent, footprint::agent),
        (Part::Requests, footprint::releases),
        (Part::Losses, handoff::losses),
    ];
    all.into_iter()
        .filter(|(part, _)| wanted(*part))
        .for_each(|(_, measure)| measure());
    exits.into_iter().for_each(|finish| finish());
}

//! Canary releases for Nomad. The crate is the `perch` binary; it has no library API.
//!
//! Pure modules, which do no I/O and are given the time:
//!
//! - `model`: allocations, services, settings and Consul entries, as checked types.
//! - `routing`: what Traefik's and Fabio's tags mean, which of them an entry may carry, and
//!   Traefik's file of weighted services.
//! - `reconcile`: from what is known of Nomad and Consul to a plan of writes.
//! - `rollout`: from the state of a deployment to the next step.
//! - `judge`: from the evidence of a gradual rollout to a verdict.
//! - `diagnose`: what would drop traffic, and why an instance is missing or failing.
//! - `adopt`: from a job file's text to that of a job fit for perch.
//!
//! Clients, which try once and keep their wire types to themselves:
//!
//! - `nomad`, `consul`, `traefik` and `prometheus`, all over `http`.
//!
//! Loops, which connect the two and own the retries (`watch`):
//!
//! - `agent`: keeps one node's entries.
//! - `weighted`: keeps Traefik's file.
//! - `release`: submits a job from a `jobfile`, follows it, and sets its share.
//! - `inspect`: gathers what `diagnose` needs.
//! - `verify`: sends requests and tests their split.
//!
//! `monitor` serves the health and metrics of the first two.
//! `cli` has one file per command, and is the only module that prints.

mod cli;
mod clients;
mod model;
mod plan;
mod run;

#[doc(hidden)]
pub use cli::main;

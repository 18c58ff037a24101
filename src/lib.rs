//! Canary releases for Nomad. The crate is the `perch` binary; it has no library API.
//!
//! Pure modules, which do no I/O and are given the time:
//!
//! - `model`: allocations, services, settings and Consul entries, as checked types.
//! - `routing`: what Traefik's and Fabio's tags mean, and which of them an entry may carry.
//! - `reconcile`: from what is known of Nomad and Consul to a plan of writes.
//!
//! Clients, which try once and keep their wire types to themselves:
//!
//! - `nomad` and `consul`, both over `http`.
//!
//! Loops, which connect the two and own the retries (`watch`):
//!
//! - `agent`: keeps one node's entries.
//!
//! `cli` has one file per command, and is the only module that prints.

mod agent;
mod cli;
mod consul;
mod http;
mod model;
mod nomad;
mod reconcile;

mod routing;
mod watch;

#[doc(hidden)]
pub use cli::main;

//! The planner against a small model of Nomad and Consul, with a clock that jumps.

mod entries;
mod fabio;
mod handoff;
mod promotion;
mod simulation;
mod static_on_failure;
mod swaps;
mod templates;
pub(crate) mod world;

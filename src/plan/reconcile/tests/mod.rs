//! The planner against a small model of Nomad and Consul, with a clock that jumps.

mod entries;
mod handoff;
mod promotion;
mod simulation;
mod static_on_failure;
mod weights;
pub(crate) mod world;

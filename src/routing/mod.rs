//! What load balancers read from tags, and which tags each entry may carry.

mod fabio;
mod tags;
mod traefik;

pub(crate) use tags::{Guarded, Prefixes};

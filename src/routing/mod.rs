//! What load balancers read from tags, which tags each entry may carry, and Traefik's file.

mod changes;
mod fabio;
mod pool;
mod tags;
pub(crate) mod traefik;

pub(crate) use pool::{Catalog, Pool};
pub(crate) use tags::{Guarded, Routers};

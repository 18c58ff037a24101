//! The load balancers that perch can split traffic in.
//!
//! Each is a [`Router`], and all answer the same questions. Only a router's own folder knows the
//! syntax of its tags. [`Routers`] puts a question to all that a cluster has, about a [`Pool`].

mod fabio;
mod pool;
mod router;
mod routers;
pub(crate) mod traefik;

pub(crate) use pool::{Catalog, Pool};
pub(crate) use router::{Meters, RouterKind, Witness};
pub(crate) use routers::{Guarded, Routers};

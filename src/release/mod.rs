//! Acting on a release from outside the cluster.

mod traffic;

pub(crate) use traffic::{Service, Traffic};

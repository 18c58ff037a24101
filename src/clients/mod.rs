//! The APIs of other systems. A client tries once, and keeps its wire types to itself.

pub(crate) mod consul;
pub(crate) mod http;
pub(crate) mod nomad;
pub(crate) mod prometheus;
pub(crate) mod traefik;
pub(crate) mod webhook;

//! The things perch reasons about, free of any wire format.

mod allocation;
mod deployment;
mod entry;
mod instance;
mod name;
mod scope;
mod service;
mod settings;
mod share;
pub(crate) mod template;
mod variables;

pub(crate) use allocation::{AllocRef, Allocation, ClientStatus, JobRef, Node, Port};
pub(crate) use deployment::{Deployment, DeploymentStatus, GroupProgress};
pub(crate) use entry::{Check, Owner, Probe, Registration, Role, Tls, digest};
pub(crate) use instance::{CheckState, Health, Instance, Weights};
pub(crate) use name::ServiceName;
pub(crate) use scope::{Grant, Scope};
pub(crate) use service::{AddressMode, CheckSpec, Provider, ServiceSpec, Source, SourceCheck};
pub(crate) use settings::{BadSetting, Instances, Names, Settings};
pub(crate) use share::Share;
pub(crate) use variables::Variables;

pub(crate) type Meta = std::collections::BTreeMap<String, String>;

/// Joins a host and a port, with the brackets that an IPv6 address needs.
pub(crate) fn host_port(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

//! An allocation on the wire.

use std::time::{Duration, Instant, SystemTime};

use serde::Deserialize;

use super::job::{Job, nanos};
use crate::http::null_as_default;
use crate::model::{Allocation, ClientStatus, JobRef, Port};

/// Converts as it is parsed, so that a listing never holds more than one whole job.
#[derive(Deserialize)]
#[serde(from = "Fields")]
pub(super) struct Wire(pub(super) Allocation);

/// Nomad leaves out every field that is empty, so only those that never are may be required.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Fields {
    #[serde(rename = "ID")]
    id: String,
    #[serde(default)]
    name: String,
    namespace: String,
    #[serde(rename = "JobID")]
    job_id: String,
    job: Job,
    task_group: String,
    #[serde(rename = "NodeID")]
    node_id: String,
    #[serde(default)]
    node_name: String,
    #[serde(rename = "DeploymentID", default)]
    deployment_id: String,
    desired_status: String,
    client_status: String,
    modify_index: u64,
    #[serde(default)]
    modify_time: i64,
    #[serde(default, deserialize_with = "null_as_default")]
    desired_transition: Transition,
    #[serde(default, deserialize_with = "null_as_default")]
    deployment_status: DeploymentStatus,
    #[serde(default, deserialize_with = "null_as_default")]
    allocated_resources: Resources,
    #[serde(default, deserialize_with = "null_as_default")]
    network_status: NetworkStatus,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Transition {
    no_shutdown_delay: Option<bool>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct DeploymentStatus {
    canary: bool,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Resources {
    shared: Shared,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Shared {
    #[serde(deserialize_with = "null_as_default")]
    ports: Vec<PortMapping>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct PortMapping {
    label: String,
    #[serde(rename = "HostIP")]
    host_ip: String,
    value: u16,
    to: i64,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct NetworkStatus {
    address: String,
    #[serde(rename = "AddressIPv6")]
    address_ipv6: String,
}

impl From<Fields> for Wire {
    fn from(wire: Fields) -> Self {
        let mut services = wire.job.services(&wire.task_group);
        if wire.desired_transition.no_shutdown_delay == Some(true) {
            services
                .iter_mut()
                .for_each(|service| service.shutdown_delay = Duration::ZERO);
        }
        let port = |mapping: PortMapping| Port {
            label: mapping.label,
            host_ip: mapping.host_ip,
            host_port: mapping.value,
            inner_port: u16::try_from(mapping.to)
                .ok()
                .filter(|&to| to != 0)
                .unwrap_or(mapping.value),
        };
        let address = |address: String| Some(address).filter(|address| !address.is_empty());
        let age = (SystemTime::UNIX_EPOCH + nanos(wire.modify_time))
            .elapsed()
            .unwrap_or_default();
        let now = Instant::now();
        Self(Allocation {
            id: wire.id,
            name: wire.name,
            job: JobRef {
                namespace: wire.namespace,
                id: wire.job_id,
            },
            job_name: wire.job.name,
            job_version: wire.job.version,
            job_create_index: wire.job.create_index,
            region: wire.job.region,
            group: wire.task_group,
            node_id: wire.node_id,
            node_name: wire.node_name,
            deployment: wire.deployment_id,
            canary: wire.deployment_status.canary,
            stopping: wire.desired_status != "run",
            client_status: client_status(&wire.client_status),
            modify_index: wire.modify_index,
            modified: now.checked_sub(age).unwrap_or(now),
            ports: wire
                .allocated_resources
                .shared
                .ports
                .into_iter()
                .map(port)
                .collect(),
            address: address(wire.network_status.address),
            address_ipv6: address(wire.network_status.address_ipv6),
            services,
        })
    }
}

pub(super) fn client_status(status: &str) -> ClientStatus {
    match status {
        "pending" => ClientStatus::Pending,
        "complete" | "failed" | "lost" => ClientStatus::Ended,
        _ => ClientStatus::Running,
    }
}

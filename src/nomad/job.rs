//! The parts of a job on the wire that concern services. Everything else is skipped unread.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use crate::http::null_as_default;
use crate::model::{AddressMode, CheckSpec, Meta, Provider, ServiceSpec, Weights};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Job {
    pub(super) name: String,
    pub(super) region: String,
    pub(super) version: u64,
    pub(super) create_index: u64,
    #[serde(default, deserialize_with = "null_as_default")]
    meta: Meta,
    task_groups: Vec<Group>,
}

impl Job {
    /// The services of the group and of its tasks.
    pub(super) fn services(&self, group: &str) -> Vec<ServiceSpec> {
        let Some(group) = self.task_groups.iter().find(|other| other.name == group) else {
            return Vec::new();
        };
        let of_group = group.services.iter().map(|service| (service, None));
        let of_tasks = group.tasks.iter().flat_map(|task| {
            task.services
                .iter()
                .map(move |service| (service, Some(task)))
        });
        let spec = |(service, task): (&Service, Option<&Task>)| {
            let metas = [&self.meta, &group.meta]
                .into_iter()
                .chain(task.map(|task| &task.meta));
            ServiceSpec {
                task: task.map(|task| task.name.clone()),
                job_meta: metas.flat_map(Meta::clone).collect(),
                shutdown_delay: group
                    .shutdown_delay_of(task.map_or(&service.task_name, |task| &task.name)),
                ..service.into()
            }
        };
        of_group.chain(of_tasks).map(spec).collect()
    }
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Group {
    name: String,
    shutdown_delay: Option<i64>,
    #[serde(deserialize_with = "null_as_default")]
    meta: Meta,
    #[serde(deserialize_with = "null_as_default")]
    services: Vec<Service>,
    #[serde(deserialize_with = "null_as_default")]
    tasks: Vec<Task>,
}

impl Group {
    /// The group's delay runs first, then the task's. A service that names no task could be
    /// served by any main task, so the shortest delay counts.
    fn shutdown_delay_of(&self, task: &str) -> Duration {
        let named = self.tasks.iter().find(|other| other.name == task);
        let main = self.tasks.iter().filter(|task| task.lifecycle.is_none());
        let task = named.or_else(|| main.min_by_key(|task| task.shutdown_delay));
        nanos(self.shutdown_delay.unwrap_or(0)) + nanos(task.map_or(0, |task| task.shutdown_delay))
    }
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Task {
    name: String,
    shutdown_delay: i64,
    lifecycle: Option<serde::de::IgnoredAny>,
    #[serde(deserialize_with = "null_as_default")]
    meta: Meta,
    #[serde(deserialize_with = "null_as_default")]
    services: Vec<Service>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Service {
    name: String,
    task_name: String,
    provider: String,
    port_label: String,
    address_mode: String,
    address: String,
    weights: Option<ServiceWeights>,
    #[serde(deserialize_with = "null_as_default")]
    tags: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    canary_tags: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    meta: Meta,
    #[serde(deserialize_with = "null_as_default")]
    canary_meta: Meta,
    #[serde(deserialize_with = "null_as_default")]
    checks: Vec<Check>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct ServiceWeights {
    passing: i64,
    warning: i64,
}

impl From<&Service> for ServiceSpec {
    fn from(service: &Service) -> Self {
        Self {
            name: service.name.clone(),
            provider: if service.provider == "nomad" {
                Provider::Nomad
            } else {
                Provider::Consul
            },
            port_label: service.port_label.clone(),
            address_mode: address_mode(&service.address_mode),
            custom_address: !service.address.is_empty(),
            tags: service.tags.clone(),
            canary_tags: service.canary_tags.clone(),
            meta: service.meta.clone(),
            canary_meta: service.canary_meta.clone(),
            weights: service
                .weights
                .as_ref()
                .map_or_else(Weights::default, |weights| Weights {
                    passing: count(weights.passing).max(1),
                    warning: count(weights.warning),
                }),
            checks: service.checks.iter().map(Into::into).collect(),
            ..Self::default()
        }
    }
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Check {
    name: String,
    r#type: String,
    port_label: String,
    address_mode: String,
    protocol: String,
    path: String,
    method: String,
    #[serde(deserialize_with = "null_as_default")]
    header: BTreeMap<String, Option<Vec<String>>>,
    body: String,
    #[serde(rename = "GRPCService")]
    grpc_service: String,
    #[serde(rename = "GRPCUseTLS")]
    grpc_use_tls: bool,
    #[serde(rename = "TLSServerName")]
    tls_server_name: String,
    #[serde(rename = "TLSSkipVerify")]
    tls_skip_verify: bool,
    interval: i64,
    timeout: i64,
    success_before_passing: i64,
    failures_before_warning: i64,
    failures_before_critical: i64,
}

impl From<&Check> for CheckSpec {
    fn from(check: &Check) -> Self {
        let headers = check.header.iter();
        Self {
            name: check.name.clone(),
            kind: check.r#type.clone(),
            port_label: check.port_label.clone(),
            address_mode: address_mode(&check.address_mode),
            protocol: check.protocol.clone(),
            path: check.path.clone(),
            method: check.method.clone(),
            headers: headers
                .map(|(name, values)| (name.clone(), values.clone().unwrap_or_default()))
                .collect(),
            body: check.body.clone(),
            grpc_service: check.grpc_service.clone(),
            grpc_use_tls: check.grpc_use_tls,
            tls_server_name: check.tls_server_name.clone(),
            tls_skip_verify: check.tls_skip_verify,
            interval: nanos(check.interval),
            timeout: nanos(check.timeout),
            success_before_passing: count(check.success_before_passing),
            failures_before_warning: count(check.failures_before_warning),
            failures_before_critical: count(check.failures_before_critical),
        }
    }
}

fn address_mode(mode: &str) -> AddressMode {
    match mode {
        "host" => AddressMode::Host,
        "driver" => AddressMode::Driver,
        "alloc" => AddressMode::Alloc,
        "alloc_ipv6" => AddressMode::AllocIpv6,
        _ => AddressMode::Auto,
    }
}

pub(super) fn nanos(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.try_into().unwrap_or(0))
}

/// Numbers are read as Go's signed integers, so that no job can make a node's listing unreadable.
fn count(number: i64) -> u32 {
    number.try_into().unwrap_or(0)
}

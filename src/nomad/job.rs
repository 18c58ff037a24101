//! The parts of a job on the wire that concern services and rollouts. The rest is skipped unread.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::http::null_as_default;
use crate::model::{
    self, AddressMode, CheckSpec, JobKind, Meta, Provider, ServiceSpec, Surge, Weights,
};

/// The attribute of the constraint that holds a group's [`SurgeNote`].
pub(super) const SURGE_ATTRIBUTE: &str = "${meta.perch.surge}";

/// Fields may be missing, since this also reads jobs that Nomad has not filled in yet.
#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
pub(super) struct Job {
    pub(super) name: String,
    pub(super) region: String,
    pub(super) version: u64,
    pub(super) create_index: u64,
    job_modify_index: u64,
    r#type: String,
    stop: bool,
    stable: bool,
    periodic: Option<IgnoredAny>,
    parameterized_job: Option<IgnoredAny>,
    #[serde(deserialize_with = "null_as_default")]
    update: Update,
    #[serde(deserialize_with = "null_as_default")]
    meta: Meta,
    #[serde(deserialize_with = "null_as_default")]
    task_groups: Vec<Group>,
}

impl Job {
    pub(super) fn summary(&self) -> model::Job {
        let group = |group: &Group| {
            let (own, inherited) = (&group.update, &self.update);
            let ports = group
                .networks
                .iter()
                .flat_map(|network| network.dynamic_ports.iter().chain(&network.reserved_ports));
            let note = group
                .constraints
                .iter()
                .find(|constraint| constraint.l_target == SURGE_ATTRIBUTE);
            model::Group {
                name: group.name.clone(),
                count: count(group.count.unwrap_or(1)).into(),
                canaries: count(own.canary.or(inherited.canary).unwrap_or(0)).into(),
                max_parallel: count(own.max_parallel.or(inherited.max_parallel).unwrap_or(1))
                    .into(),
                min_healthy_time: own
                    .min_healthy_time
                    .or(inherited.min_healthy_time)
                    .map_or(Duration::from_secs(10), nanos),
                reschedule_attempts: (!group.reschedule_policy.unlimited)
                    .then_some(count(group.reschedule_policy.attempts) as usize),
                port_labels: ports.map(|port| port.label.clone()).collect(),
                services: self.services(&group.name),
                auto_promote: own.auto_promote.or(inherited.auto_promote) == Some(true),
                has_sidecar: group.tasks.iter().any(|task| task.config.is_sidecar()),
                surge: note.and_then(|note| SurgeNote::read(&note.r_target)),
            }
        };
        model::Job {
            version: self.version,
            create_index: self.create_index,
            modify_index: self.job_modify_index,
            kind: match self.r#type.as_str() {
                _ if self.periodic.is_some() || self.parameterized_job.is_some() => {
                    JobKind::Template
                }
                "batch" => JobKind::Batch,
                "system" | "sysbatch" => JobKind::System,
                _ => JobKind::Service,
            },
            stopped: self.stop,
            stable: self.stable,
            groups: self.task_groups.iter().map(group).collect(),
        }
    }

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
                transient: task
                    .and_then(|task| task.lifecycle.as_ref())
                    .is_some_and(|lifecycle| !lifecycle.sidecar),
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
    count: Option<i64>,
    shutdown_delay: Option<i64>,
    #[serde(deserialize_with = "null_as_default")]
    update: Update,
    #[serde(deserialize_with = "null_as_default")]
    reschedule_policy: Reschedule,
    #[serde(deserialize_with = "null_as_default")]
    constraints: Vec<Constraint>,
    #[serde(deserialize_with = "null_as_default")]
    networks: Vec<Network>,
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
struct Update {
    canary: Option<i64>,
    auto_promote: Option<bool>,
    max_parallel: Option<i64>,
    min_healthy_time: Option<i64>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Reschedule {
    #[serde(deserialize_with = "null_as_default")]
    attempts: i64,
    #[serde(deserialize_with = "null_as_default")]
    unlimited: bool,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Constraint {
    l_target: String,
    r_target: String,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Network {
    #[serde(deserialize_with = "null_as_default")]
    dynamic_ports: Vec<Port>,
    #[serde(deserialize_with = "null_as_default")]
    reserved_ports: Vec<Port>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Port {
    label: String,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Lifecycle {
    sidecar: bool,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct DriverConfig {
    /// Its shape is up to the driver.
    args: serde_json::Value,
}

impl DriverConfig {
    fn is_sidecar(&self) -> bool {
        let has = |word: &str| {
            self.args
                .as_array()
                .into_iter()
                .flatten()
                .any(|arg| arg.as_str().is_some_and(|arg| arg.starts_with(word)))
        };
        has("agent") && has("--alloc")
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct SurgeNote {
    format: u8,
    #[serde(flatten)]
    surge: Surge,
}

impl SurgeNote {
    pub(super) fn write(surge: Surge) -> String {
        serde_json::to_string(&Self { format: 1, surge }).unwrap_or_default()
    }

    fn read(text: &str) -> Option<Surge> {
        serde_json::from_str(text)
            .ok()
            .filter(|note: &Self| note.format == 1)
            .map(|note| note.surge)
    }
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct Task {
    name: String,
    shutdown_delay: i64,
    lifecycle: Option<Lifecycle>,
    #[serde(deserialize_with = "null_as_default")]
    config: DriverConfig,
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

//! What a release has found out. Its fields are those of the JSON result.

use serde::Serialize;

use super::Release;
use crate::http::Index;
use crate::model::{AllocRef, Deployment, Health, Job, Placement, Provider, host_port};

#[derive(Clone, Default, Serialize)]
pub(crate) struct Record {
    pub(crate) job_version: Option<u64>,
    pub(crate) deployment_id: Option<String>,
    pub(crate) canaries: Vec<Canary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) failures: Vec<Failure>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) steps: Vec<super::StepRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) revert: Option<Revert>,
    #[serde(skip)]
    pub(crate) waiting_for: Option<String>,
    /// This command paused the deployment, and has not resumed it.
    #[serde(skip)]
    pub(crate) paused: bool,
}

impl Record {
    pub(super) fn follow(&mut self, job: &Job, deployment: Option<&Deployment>) {
        self.job_version = Some(job.version);
        self.deployment_id = deployment.map(|deployment| deployment.id.clone());
    }
}

#[derive(Clone, Serialize)]
pub(crate) struct Canary {
    pub(crate) alloc_id: String,
    pub(crate) group: String,
    pub(crate) node: String,
    /// Of its first service, or else of its first port.
    pub(crate) address: Option<String>,
    pub(crate) healthy: bool,
}

#[derive(Clone, Serialize)]
pub(crate) struct Failure {
    pub(crate) alloc_id: String,
    pub(crate) group: String,
    pub(crate) node: String,
    pub(crate) checks: Vec<String>,
    pub(crate) tasks: Vec<FailedTask>,
}

#[derive(Clone, Serialize)]
pub(crate) struct FailedTask {
    pub(crate) name: String,
    pub(crate) events: Vec<String>,
    pub(crate) stderr: Vec<String>,
}

/// The version with which the job went back to an earlier one.
#[derive(Clone, Serialize)]
pub(crate) struct Revert {
    pub(crate) job_version: u64,
    pub(crate) deployment_id: Option<String>,
    pub(crate) awaits_promotion: bool,
}

/// Nothing here is worth failing a command for, so what cannot be read is left out.
impl Release<'_> {
    pub(super) async fn note_canaries(&self, own: &[&Placement]) {
        let known = |id: &str| {
            self.record
                .borrow()
                .canaries
                .iter()
                .find(|canary| canary.alloc_id == id)
                .and_then(|canary| canary.address.clone())
        };
        let mut canaries = Vec::new();
        for placed in own.iter().filter(|placed| placed.is_live()) {
            let address = match known(&placed.id) {
                None if !placed.canary => continue,
                None => self.address(placed).await,
                address => address,
            };
            canaries.push(Canary {
                alloc_id: placed.id.clone(),
                group: placed.group.clone(),
                node: placed.node_name.clone(),
                address,
                healthy: placed.is_healthy(),
            });
        }
        if !canaries.is_empty() {
            self.record.borrow_mut().canaries = canaries;
        }
    }

    async fn address(&self, placed: &Placement) -> Option<String> {
        let alloc = self
            .nomad
            .allocation(&self.reference(placed))
            .await
            .ok()??;
        let service = alloc
            .services
            .iter()
            .find(|service| alloc.port(&service.port_label).is_some());
        let port = service
            .and_then(|service| alloc.port(&service.port_label))
            .or(alloc.ports.first())?;
        Some(host_port(&port.host_ip, port.host_port))
    }

    /// Must run before the deployment is failed: stopping an allocation purges its check results.
    pub(super) async fn note_failures(&self, job: &Job, own: &[&Placement]) {
        let mut suspects: Vec<_> = own
            .iter()
            .filter(|placed| {
                placed.failed
                    || placed.healthy == Some(false)
                    || (!placed.is_healthy() && placed.restarts() > 0)
            })
            .collect();
        suspects.sort_by_key(|placed| std::cmp::Reverse(placed.create_index));
        for placed in suspects.into_iter().take(3) {
            let mut tasks = Vec::new();
            for task in &placed.tasks {
                let stderr = self.nomad.stderr(&self.reference(placed), &task.name).await;
                let stderr = stderr.unwrap_or_else(|error| format!("(cannot be read: {error})"));
                let lines: Vec<_> = stderr.lines().map(str::to_owned).collect();
                let last =
                    |lines: &[String], count| lines[lines.len().saturating_sub(count)..].to_vec();
                tasks.push(FailedTask {
                    name: task.name.clone(),
                    events: last(&task.events, 6),
                    stderr: last(&lines, 10),
                });
            }
            let checks = self.failing_checks(job, placed).await;
            let (alloc_id, group, node) = (
                placed.id.clone(),
                placed.group.clone(),
                placed.node_name.clone(),
            );
            self.record.borrow_mut().failures.push(Failure {
                alloc_id,
                group,
                node,
                checks,
                tasks,
            });
        }
    }

    async fn failing_checks(&self, job: &Job, placed: &Placement) -> Vec<String> {
        let services = job
            .group(&placed.group)
            .into_iter()
            .flat_map(|group| &group.services);
        let in_consul: Vec<_> = services
            .filter(|service| service.provider == Provider::Consul && !service.checks.is_empty())
            .collect();
        let mut failing = Vec::new();
        for service in in_consul {
            let instances = self
                .traffic
                .consul
                .instances(&service.name, Index::default())
                .await
                .map(|(instances, _)| instances);
            let own = instances
                .iter()
                .flatten()
                .filter(|instance| instance.id.contains(&placed.id));
            failing.extend(own.filter_map(|instance| {
                Some((service.name.clone(), instance.failure()?.to_owned()))
            }));
        }
        let checks = self
            .nomad
            .source_checks(&self.reference(placed))
            .await
            .into_iter()
            .flatten();
        failing.extend(
            checks
                .filter(|check| check.health != Health::Passing)
                .map(|check| (check.service, check.output)),
        );
        let line = |(service, output): (String, String)| match output.trim() {
            "" => format!("{service}: has not passed"),
            output => format!(
                "{service}: {}",
                output.chars().take(300).collect::<String>()
            ),
        };
        failing.into_iter().map(line).collect()
    }

    pub(super) fn reference(&self, placed: &Placement) -> AllocRef {
        AllocRef {
            namespace: self.job.namespace.clone(),
            id: placed.id.clone(),
        }
    }
}

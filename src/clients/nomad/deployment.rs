//! A deployment on the wire.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::clients::http::null_as_default;
use crate::model::{Deployment, DeploymentStatus, GroupProgress, JobRef};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Wire {
    #[serde(rename = "ID")]
    id: String,
    #[serde(default)]
    namespace: String,
    #[serde(default, rename = "JobID")]
    job_id: String,
    create_index: u64,
    job_version: u64,
    job_create_index: u64,
    status: String,
    status_description: String,
    #[serde(default, deserialize_with = "null_as_default")]
    task_groups: BTreeMap<String, Group>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Group {
    desired_canaries: usize,
    #[serde(default, deserialize_with = "null_as_default")]
    placed_canaries: Vec<String>,
    promoted: bool,
    auto_promote: bool,
    desired_total: usize,
    #[serde(default)]
    healthy_allocs: usize,
}

impl Wire {
    pub(super) fn with_job(self) -> (JobRef, Deployment) {
        let (namespace, id) = (self.namespace.clone(), self.job_id.clone());
        (JobRef { namespace, id }, self.into())
    }
}

impl From<Wire> for Deployment {
    fn from(wire: Wire) -> Self {
        let progress = |group: Group| GroupProgress {
            desired_canaries: group.desired_canaries,
            placed_canaries: group.placed_canaries,
            promoted: group.promoted,
            auto_promote: group.auto_promote,
            desired_total: group.desired_total,
            healthy: group.healthy_allocs,
        };
        Self {
            id: wire.id,
            create_index: wire.create_index,
            was_failed: wire.status_description.contains("marked as failed"),
            reverted: wire.status_description.contains(" - rolling back to"),
            job_version: wire.job_version,
            job_create_index: wire.job_create_index,
            status: match wire.status.as_str() {
                "successful" => DeploymentStatus::Successful,
                "failed" => DeploymentStatus::Failed,
                "cancelled" if wire.status_description.contains("stopped") => {
                    DeploymentStatus::Stopped
                }
                "cancelled" => DeploymentStatus::Superseded,
                "paused" => DeploymentStatus::Paused,
                // The rest are stages of a multi-region deployment that is under way.
                _ => DeploymentStatus::Running,
            },
            groups: wire
                .task_groups
                .into_iter()
                .map(|(name, group)| (name, progress(group)))
                .collect(),
            description: wire.status_description,
        }
    }
}

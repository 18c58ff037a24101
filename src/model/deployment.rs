//! Nomad's deployments.

use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub(crate) struct Deployment {
    pub(crate) job_version: u64,
    pub(crate) job_create_index: u64,
    pub(crate) status: DeploymentStatus,
    pub(crate) groups: BTreeMap<String, GroupProgress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeploymentStatus {
    Running,
    Paused,
    Successful,
    Failed,
    /// Cancelled by a newer version of the job.
    Superseded,
    /// Cancelled because the job was stopped.
    Stopped,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GroupProgress {
    pub(crate) desired_canaries: usize,
    /// Allocation IDs, including canaries that have since been replaced.
    pub(crate) placed_canaries: Vec<String>,
    pub(crate) promoted: bool,
}

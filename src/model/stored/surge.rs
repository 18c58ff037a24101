//! What `--surge` and a rollback leave in a job.

/// A group's note of what perch has changed. It travels in the job, so it outlives the command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Surge {
    pub(crate) count: u64,
    pub(crate) extra: u64,
    pub(crate) max_parallel: u64,
    /// Present if the version is a rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) widened: Option<Widened>,
}

/// A rollback starts all its instances as canaries, side by side. This is the group's own setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Widened {
    pub(crate) canary: u64,
    pub(crate) auto_promote: bool,
}

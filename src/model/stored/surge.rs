//! What `--surge` leaves in a job.

/// A group's note of what `--surge` changed. It travels in the job, so it outlives the command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Surge {
    pub(crate) count: u64,
    pub(crate) extra: u64,
    pub(crate) max_parallel: u64,
}

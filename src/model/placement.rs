//! An allocation as a job's listing shows it: its progress, without its job.

#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub(crate) id: String,
    pub(crate) client_status: super::ClientStatus,
}

//! What `perch status` finds.

mod link;
mod status;

pub(crate) use status::{ConsulSide, JobStatus, NomadSide, status};

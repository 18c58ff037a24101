//! What `perch check` and `perch status` find.

mod check;
mod hazards;
mod link;
mod rehearsal;
mod status;

pub(crate) use check::{Review, Surroundings, review};
pub(crate) use status::{ConsulSide, JobStatus, NomadSide, status};

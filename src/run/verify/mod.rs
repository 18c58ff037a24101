//! The split test: requests through a load balancer, and what their versions say of its split.

mod assessment;
mod load;
mod marker;
pub(crate) mod page;
mod tally;

pub(crate) use assessment::{Assessment, Expectation, assess};
pub(crate) use load::{Load, Response, Target};
pub(crate) use marker::Marker;
pub(crate) use tally::Tally;

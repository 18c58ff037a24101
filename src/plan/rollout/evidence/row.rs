//! A step's figures, as they are shown and sent.

use serde::Serialize;

use super::Sample;

/// One line of a step's table.
#[derive(Clone, Serialize)]
pub(crate) struct EvidenceRow {
    pub(crate) service: String,
    pub(crate) source: &'static str,
    pub(crate) canary: Figures,
    pub(crate) stable: Figures,
}

#[derive(Clone, Serialize)]
pub(crate) struct Figures {
    pub(crate) requests: u64,
    pub(crate) error_percent: Option<f64>,
    pub(crate) mean_latency_ms: Option<f64>,
}

impl From<&Sample> for Figures {
    fn from(sample: &Sample) -> Self {
        Self {
            requests: sample.requests,
            error_percent: sample.error_percent(),
            mean_latency_ms: sample.mean_ms(),
        }
    }
}

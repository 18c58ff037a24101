//! The controller's read-only page.

use tokio::sync::watch;

use crate::clients::consul::Consul;
use crate::plan::control::Dossiers;
use crate::run::retry::{Outages, Task};

pub(crate) struct Page {
    pub(crate) consul: Consul,
    /// Nomad's region, if the commands that are shown must name it.
    pub(crate) region: Option<String>,
    /// `None` until the controller has caught up for the first time.
    pub(crate) dossiers: watch::Receiver<Option<Dossiers>>,
    /// While there is one, the dossiers may be stale.
    pub(crate) outages: Outages,
}

impl Page {
    /// Its routes, and the task that keeps their snapshot.
    pub(crate) fn start(self) -> (axum::Router, Task) {
        (axum::Router::new(), Task::spawn(async {}))
    }
}

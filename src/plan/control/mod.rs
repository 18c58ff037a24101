//! What the controller knows of each job, and what it does about it.

mod settle;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Deployment, JobRef, Release};
pub(crate) use settle::settled;

/// Of the jobs that have a record.
pub(crate) type Dossiers = BTreeMap<JobRef, Arc<Dossier>>;

/// A job's releases, as Nomad and Consul have them.
#[derive(Clone, Default)]
pub(crate) struct Dossier {
    /// The latest, unless Nomad has collected it.
    pub(crate) deployment: Option<Deployment>,
    /// Newest first.
    pub(crate) releases: Vec<Release>,
    /// The runner that holds the seat of the latest deployment.
    pub(crate) driver: Option<String>,
}

impl Dossier {
    /// The record of the latest deployment.
    pub(crate) fn present(&self) -> Option<&Release> {
        let id = &self.deployment.as_ref()?.id;
        self.releases.iter().find(|own| own.deployment_id == *id)
    }
}

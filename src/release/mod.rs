//! Acting on a release from outside the cluster: the loops around `rollout`.

mod abort;
mod follow;
mod record;
mod review;
mod steps;
mod submit;
mod surge;
mod traffic;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;

use crate::http::{self, Index};
use crate::model::{Deployment, Ending, Job, JobRef, Placement, short};
use crate::nomad::Nomad;
use crate::rollout::{Rules, Verdict};
use crate::watch::Backoff;
pub(crate) use abort::Drain;
pub(crate) use record::Record;
pub(crate) use review::review;
pub(crate) use steps::{Analysis, Figures, Probe, StepRecord, Steps};
pub(crate) use submit::Submission;
pub(crate) use traffic::{Observation, Service, Traffic};

/// How long to try before anything has answered. A wrong address should not take long to tell.
const FIRST_CONTACT: Duration = Duration::from_secs(5);

/// What a release has to say while it runs.
pub(crate) enum Notice<'a> {
    Event(String),
    Warning(String),
    /// A line for each group, and what is waited for.
    Progress(&'a BTreeMap<String, String>, &'a str),
    /// The steps so far. The last may still be running.
    Steps(&'a [StepRecord]),
    /// There is no more progress to show.
    Done,
}

pub(crate) type Tell<'a> = &'a dyn Fn(Notice);

/// Its methods may be dropped at any point, which leaves the deployment alone.
pub(crate) struct Release<'a> {
    pub(crate) nomad: Nomad,
    pub(crate) traffic: Traffic,
    pub(crate) job: JobRef,
    pub(crate) rules: Rules,
    pub(crate) steps: Option<Steps>,
    pub(crate) tell: Tell<'a>,
    /// What is known so far, for the report however the command ends.
    pub(crate) record: RefCell<Record>,
}

impl Release<'_> {
    /// Follows the job's present version, or that of the deployment `meant`.
    pub(crate) async fn wait(&self, meant: Option<&str>) -> anyhow::Result<Verdict> {
        let job = match self.find(meant).await? {
            Ok((job, _)) => job,
            Err(superseded) => return Ok(superseded),
        };
        if self.rules.promote {
            // A canary with no agent would otherwise be waited for until the time is up.
            let placements = self.placements(&job).await?;
            self.require_agents(&job, &Vec::from_iter(&placements))
                .await?;
        }
        self.see_through(job).await
    }

    /// The version to act on and its deployment, unless `meant` names another.
    async fn find(
        &self,
        meant: Option<&str>,
    ) -> anyhow::Result<Result<(Job, Option<Deployment>), Verdict>> {
        let job = reach(self.tell, Some(FIRST_CONTACT), async || {
            self.nomad.job(&self.job).await
        })
        .await?;
        let job = job.with_context(|| {
            format!("Nomad has no {}; check the name and --namespace", self.job)
        })?;
        let (deployments, _) = self
            .insist(async || self.nomad.deployments(&self.job, Index::default()).await)
            .await?;
        let current = deployments
            .iter()
            .filter(|deployment| deployment.is_of(&job))
            .max_by_key(|deployment| deployment.create_index);
        self.record.borrow_mut().follow(&job, current);
        let Some(meant) =
            meant.filter(|meant| current.is_none_or(|current| !current.id.starts_with(meant)))
        else {
            return Ok(Ok((job, current.cloned())));
        };
        // An auto-revert replaces a failed deployment, and the failure is what matters.
        let fate = match deployments
            .iter()
            .find(|deployment| deployment.id.starts_with(meant))
        {
            Some(old) => format!(" ({})", old.description),
            None => String::new(),
        };
        let reason = format!(
            "{} is not the present deployment of {}{fate}",
            short(meant),
            self.job
        );
        Ok(Err(Verdict::bad(Ending::Superseded, reason)))
    }

    async fn placements(&self, job: &Job) -> anyhow::Result<Vec<Placement>> {
        let (mut placements, _) = self
            .insist(async || self.nomad.placements(&self.job, Index::default()).await)
            .await?;
        placements.retain(|placed| placed.version == job.version);
        Ok(placements)
    }

    /// Rides out an outage of any length. The caller bounds the time.
    async fn insist<T, E: Into<anyhow::Error>>(
        &self,
        attempt: impl AsyncFnMut() -> Result<T, E>,
    ) -> anyhow::Result<T> {
        reach(self.tell, None, attempt).await
    }

    fn event(&self, text: impl Into<String>) {
        (self.tell)(Notice::Event(text.into()));
    }

    fn warn(&self, text: impl std::fmt::Display) {
        (self.tell)(Notice::Warning(format!("{text:#}")));
    }
}

/// Makes the first request of a command.
pub(crate) async fn first_contact<T>(
    tell: Tell<'_>,
    attempt: impl AsyncFnMut() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    reach(tell, Some(FIRST_CONTACT), attempt).await
}

/// Repeats `attempt` while it fails in a way that may pass, for at most `patience`.
async fn reach<T, E: Into<anyhow::Error>>(
    tell: Tell<'_>,
    patience: Option<Duration>,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> anyhow::Result<T> {
    let (start, mut backoff, mut told) = (Instant::now(), Backoff::new(), false);
    loop {
        let error = match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => error.into(),
        };
        let may_pass = error.downcast_ref().is_some_and(http::Error::may_pass);
        if !may_pass || patience.is_some_and(|patience| start.elapsed() > patience) {
            return Err(error);
        }
        if !std::mem::replace(&mut told, true) {
            tell(Notice::Warning(format!("{error:#}; retrying")));
        }
        tokio::time::sleep(backoff.delay().min(Duration::from_secs(2))).await;
    }
}

//! Decides what following a job's version comes to: wait, steer its deployment, or end.

mod catalog;
mod failures;
mod progress;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::model::{
    ClientStatus, Deployment, DeploymentStatus, Ending, Evaluation, EvaluationState, Job, JobKind,
    Placement, Shortfall, counted,
};
pub(crate) use catalog::Listed;
pub(crate) use progress::progress;

/// Without a deployment nobody judges health, and a crash at start runs for a moment too.
const STEADY: Duration = Duration::from_secs(3);

/// The fields are read in this order, so that none is older than one that it explains.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub(crate) job: Option<Job>,
    pub(crate) evaluations: Vec<Evaluation>,
    pub(crate) deployments: Vec<Deployment>,
    pub(crate) placements: Vec<Placement>,
    /// `None` while Consul cannot be read.
    pub(crate) listed: Option<Listed>,
}

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) promote: bool,
    /// Whether perch services must pass in the catalog.
    pub(crate) catalog: bool,
    pub(crate) placement_timeout: Duration,
    pub(crate) max_failures: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// For this, and at the latest until then.
    Wait(String, Option<Instant>),
    Promote,
    Pause(String),
    Resume,
    End(Verdict),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub(crate) ending: Ending,
    pub(crate) reason: Option<String>,
    pub(crate) shortfalls: Vec<Shortfall>,
}

impl Verdict {
    pub(crate) fn good(ending: Ending) -> Self {
        Self {
            ending,
            reason: None,
            shortfalls: Vec::new(),
        }
    }

    pub(crate) fn bad(ending: Ending, reason: impl Into<String>) -> Self {
        Self {
            reason: Some(reason.into()),
            ..Self::good(ending)
        }
    }

    pub(crate) fn unplaced(shortfalls: Vec<Shortfall>) -> Self {
        let count = counted(
            shortfalls
                .iter()
                .map(|shortfall| shortfall.allocations)
                .sum(),
            "allocation",
        );
        Self {
            shortfalls,
            ..Self::bad(Ending::Unplaced, format!("Nomad cannot place {count}"))
        }
    }
}

pub(crate) struct Rollout {
    /// The version that is followed.
    job: Job,
    rules: Rules,
    /// Restarts that each allocation had before they could be this version's fault.
    excused: BTreeMap<String, u64>,
    /// Since when placement has been stuck, and with how many allocations placed.
    stuck: Option<(Instant, usize)>,
    steady: Option<Instant>,
    /// Since when each healthy allocation has not been passing in the catalog.
    unlisted: BTreeMap<String, Instant>,
    paused_here: bool,
}

impl Rollout {
    pub(crate) fn new(job: Job, rules: Rules) -> Self {
        Self {
            job,
            rules,
            excused: BTreeMap::new(),
            stuck: None,
            steady: None,
            unlisted: BTreeMap::new(),
            paused_here: false,
        }
    }

    /// An evaluation may name an older deployment, so only the version counts.
    pub(crate) fn deployment<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Deployment> {
        let own = snapshot
            .deployments
            .iter()
            .filter(|deployment| deployment.is_of(&self.job));
        own.max_by_key(|deployment| deployment.create_index)
    }

    pub(crate) fn placements<'a>(&self, snapshot: &'a Snapshot) -> Vec<&'a Placement> {
        snapshot
            .placements
            .iter()
            .filter(|placed| placed.version == self.job.version)
            .collect()
    }

    pub(crate) fn next(&mut self, snapshot: &Snapshot, now: Instant) -> Step {
        let deployment = self.deployment(snapshot);
        if let Some(verdict) = self.overtaken(snapshot, deployment) {
            return Step::End(verdict);
        }
        let own = self.placements(snapshot);
        let paused =
            deployment.is_some_and(|deployment| deployment.status == DeploymentStatus::Paused);
        let succeeded =
            deployment.is_some_and(|deployment| deployment.status == DeploymentStatus::Successful);
        if let Some(reason) = self.failure(&own).filter(|_| !paused) {
            return Step::End(Verdict::bad(Ending::Failed, reason));
        }
        if let Some(step) = self.placement(snapshot, &own, paused, now) {
            return step;
        }

        let gap = self.catalog_gap(snapshot, &own, now);
        let Some(deployment) = deployment.filter(|_| !succeeded) else {
            return match (self.unsettled(snapshot, &own, succeeded, now), gap) {
                (Some(step), _) => step,
                (None, Some(gap)) => Step::Wait(gap.what, gap.overdue.filter(|&at| now < at)),
                (None, None) => Step::End(Verdict::good(Ending::Complete)),
            };
        };
        let by_hand = deployment.is_in_canary() && !deployment.promotes_itself();
        match gap {
            Some(gap) if paused || by_hand || gap.overdue.is_none_or(|overdue| now < overdue) => {
                Step::Wait(gap.what, gap.overdue.filter(|&overdue| now < overdue))
            }
            // Nomad would go on replacing instances that serve with ones that nobody can find.
            Some(gap) => {
                self.paused_here = true;
                Step::Pause(gap.what)
            }
            None if paused && self.paused_here => Step::Resume,
            None if by_hand && !self.rules.promote && canaries_are_ready(deployment, &own) => {
                Step::End(Verdict::good(Ending::Ready))
            }
            None if paused => Step::Wait("someone to resume the deployment".into(), None),
            None if by_hand && canaries_are_ready(deployment, &own) => Step::Promote,
            None => {
                self.paused_here = false;
                let what = if deployment.is_in_canary() {
                    "healthy canaries"
                } else {
                    "healthy instances"
                };
                Step::Wait(what.into(), None)
            }
        }
    }

    /// The endings that Nomad or somebody else has already decided.
    fn overtaken(&self, snapshot: &Snapshot, deployment: Option<&Deployment>) -> Option<Verdict> {
        let Some(live) = snapshot
            .job
            .as_ref()
            .filter(|live| live.create_index == self.job.create_index)
        else {
            return Some(Verdict::bad(Ending::Failed, "the job was purged"));
        };
        let newer = live.version > self.job.version;
        match deployment.map(|deployment| (deployment.status, &deployment.description)) {
            Some((DeploymentStatus::Failed, description)) => Some(Verdict::bad(
                Ending::Failed,
                format!("the deployment has failed: {description}"),
            )),
            _ if live.stopped => Some(Verdict::bad(Ending::Failed, "the job was stopped")),
            Some((DeploymentStatus::Successful, _)) if newer => {
                Some(Verdict::good(Ending::Complete))
            }
            _ if newer => Some(Verdict::bad(
                Ending::Superseded,
                format!(
                    "version {} of the job has replaced version {}",
                    live.version, self.job.version
                ),
            )),
            _ => None,
        }
    }

    fn evaluations<'a>(
        &self,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = &'a Evaluation> + use<'a> {
        let submitted = self.job.modify_index;
        snapshot
            .evaluations
            .iter()
            .filter(move |evaluation| evaluation.modify_index >= submitted)
    }

    /// A step, while some allocations cannot be placed.
    fn placement(
        &mut self,
        snapshot: &Snapshot,
        own: &[&Placement],
        paused: bool,
        now: Instant,
    ) -> Option<Step> {
        // A blocked evaluation outlives later ones that had nothing to place.
        let blocked = self
            .evaluations(snapshot)
            .any(|evaluation| evaluation.state == EvaluationState::Blocked);
        let latest = self
            .evaluations(snapshot)
            .filter(|evaluation| {
                !evaluation.shortfalls.is_empty()
                    || (evaluation.state == EvaluationState::Done && !blocked)
            })
            .max_by_key(|evaluation| evaluation.modify_index);
        let mut shortfalls = latest
            .map(|evaluation| evaluation.shortfalls.clone())
            .unwrap_or_default();
        if self.job.kind == JobKind::System {
            // A system job is not meant to run on the nodes that its constraints rule out.
            shortfalls.retain(|shortfall| {
                shortfall.nodes_exhausted > 0
                    || !own.iter().any(|placed| placed.group == shortfall.group)
            });
        }
        if shortfalls.is_empty() || paused {
            self.stuck = None;
            return None;
        }

        let what = format!("room for group {:?}", shortfalls[0].group);
        // An instance in its shutdown delay still holds the room that its successor needs.
        if snapshot
            .placements
            .iter()
            .any(|placed| placed.stopping && placed.client_status != ClientStatus::Ended)
        {
            self.stuck = None;
            return Some(Step::Wait(what, None));
        }
        let since = self
            .stuck
            .filter(|&(_, placed)| placed == own.len())
            .map_or(now, |(since, _)| since);
        self.stuck = Some((since, own.len()));
        let limit = since + self.rules.placement_timeout;
        Some(if now < limit {
            Step::Wait(what, Some(limit))
        } else {
            Step::End(Verdict::unplaced(shortfalls))
        })
    }

    /// What is left to wait for once the deployment has succeeded, or where there is none.
    fn unsettled(
        &mut self,
        snapshot: &Snapshot,
        own: &[&Placement],
        succeeded: bool,
        now: Instant,
    ) -> Option<Step> {
        let what = if self
            .evaluations(snapshot)
            .any(|evaluation| evaluation.state == EvaluationState::Pending)
        {
            "Nomad's scheduler"
        } else if self.newest(own).any(|placed| {
            !placed.stopping && (placed.failed || (placed.is_live() && !placed.is_running()))
        }) {
            "instances to start"
        } else if self.job.kind == JobKind::Service
            && snapshot
                .placements
                .iter()
                .any(|placed| placed.is_live() && placed.version < self.job.version)
        {
            "old instances to be replaced"
        } else if succeeded || !own.iter().any(|placed| placed.is_live()) {
            return None;
        } else {
            let limit = *self.steady.get_or_insert(now) + STEADY;
            return (now < limit).then(|| Step::Wait("instances to stay up".into(), Some(limit)));
        };
        self.steady = None;
        Some(Step::Wait(what.into(), None))
    }
}

fn canaries_are_ready(deployment: &Deployment, own: &[&Placement]) -> bool {
    deployment
        .groups
        .values()
        .filter(|group| group.awaits_promotion())
        .all(|group| {
            let healthy = own
                .iter()
                .filter(|placed| placed.is_healthy() && group.placed_canaries.contains(&placed.id));
            healthy.count() >= group.desired_canaries
        })
}

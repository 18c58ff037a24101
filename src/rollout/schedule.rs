//! The steps that a release is to take, and what can be said of them beforehand.

use super::turn::{Flow, Turn, act, refuse};
use super::{Action, Caveat, Event};
use crate::judge::Timing;
use crate::model::{Group, Job, JobKind, Share};

/// A canary may take this many times an instance's usual load without a warning.
const HEADROOM: f64 = 2.0;

#[derive(Clone)]
pub(crate) struct Schedule {
    /// Rising, and never empty.
    pub(crate) shares: Vec<Share>,
    pub(crate) timing: Timing,
    /// Probes judge the canaries once before they get any traffic.
    pub(crate) probes_first: bool,
    /// No evidence looks at requests.
    pub(crate) health_only: bool,
}

impl Schedule {
    pub(super) fn last(&self) -> Share {
        self.shares.last().copied().unwrap_or_default()
    }

    /// Warns of groups whose canaries are too few for the last step. `count` is a group's size.
    pub(super) fn weigh(&self, turn: &mut Turn, job: &Job, count: impl Fn(&Group) -> u64) {
        let share = self.last();
        // A system job's `canary` is a percentage.
        for group in routed_groups(job).filter(|_| job.kind == JobKind::Service) {
            let instances = count(group) as f64 * share.percent() / 100.0;
            let times = instances / group.canaries as f64;
            if times > HEADROOM {
                turn.tell(Event::Caveat(Caveat::Overload {
                    group: group.name.clone(),
                    share,
                    times: times.round() as u64,
                    canaries: instances.ceil() as u64,
                }));
            }
        }
    }
}

/// Ends the run if it could not see `job` through its steps, or if a check fails.
pub(super) fn check(turn: &mut Turn, job: &Job) -> Flow {
    if let Some(schedule) = &turn.order.schedule {
        if job
            .groups
            .iter()
            .any(|group| group.canaries > 0 && group.auto_promote)
        {
            return refuse(
                "--steps cannot be used with auto_promote, which would promote before the first \
                 step; remove it from the job",
            );
        }
        if routed_groups(job).next().is_none() {
            return refuse(
                "--steps needs a group with canaries and a service with perch = \"true\"",
            );
        }
        if schedule.health_only {
            turn.tell(Event::Caveat(Caveat::HealthOnly));
        }
    }
    match turn.memory.checked {
        true => Ok(()),
        false => act(Action::Check),
    }
}

fn routed_groups(job: &Job) -> impl Iterator<Item = &Group> {
    let groups = job.groups.iter();
    groups.filter(|group| group.canaries > 0 && group.perch_services().next().is_some())
}

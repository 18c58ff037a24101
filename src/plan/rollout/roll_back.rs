//! Going back to an earlier version, with the counts that the job has now.
//!
//! Where instances must be replaced, all of the good ones start at once, as canaries. That takes
//! nothing down, and lets the share move the traffic before Nomad would.

use std::collections::BTreeMap;
use std::time::Instant;

use super::submit::forecast;
use super::turn::{Flow, Turn, act, end, refuse};
use super::{
    Action, BackingOut, Caveat, Draft, Event, Following, Outcome, Retreat, Seating, Snapshot,
    Stage, seat, versions,
};
use crate::model::{Ending, Group, Job, JobKind, Placement};

#[derive(Clone)]
pub(super) struct RollingBack {
    reason: Reason,
    began: Instant,
    has_aborted: bool,
}

#[derive(Clone)]
enum Reason {
    /// For this version, or the last good one.
    Asked(Option<u64>),
    Rejected(Job, Outcome),
    /// This rollback has found room for only so many canaries.
    NoRoom(Job, BTreeMap<String, u64>),
}

impl RollingBack {
    pub(super) fn asked(turn: &mut Turn, to: Option<u64>) -> Stage {
        Self::start(turn, Reason::Asked(to))
    }

    /// The run ends with `outcome`, however well the rollback goes.
    pub(super) fn unasked(turn: &mut Turn, job: &Job, outcome: Outcome) -> Stage {
        Self::start(turn, Reason::Rejected(job.clone(), outcome))
    }

    /// For a rollback whose canaries do not all fit, where no forecast could tell.
    pub(super) fn narrowed(turn: &mut Turn, snapshot: &Snapshot, job: &Job) -> Option<Stage> {
        let deployment = snapshot.deployment_of(job);
        let deployment = deployment.filter(|own| own.is_in_canary() && job.is_rollback())?;
        let fitting = |group: &Group| {
            let placed = deployment
                .groups
                .get(&group.name)
                .filter(|own| own.awaits_promotion());
            placed.map_or(group.canaries, |own| {
                group.canaries.min(own.placed_canaries.len() as u64)
            })
        };
        let widened = job.groups.iter().filter(|group| group.surge.is_some());
        let is_narrower = widened.clone().any(|group| fitting(group) < group.canaries);
        let canaries = widened.map(|group| (group.name.clone(), fitting(group)));
        (is_narrower && turn.order.rules.promote)
            .then(|| Self::start(turn, Reason::NoRoom(job.clone(), canaries.collect())))
    }

    /// After the abort that it has asked for.
    pub(super) fn resume(self: Box<Self>, turn: &mut Turn) -> Stage {
        turn.memory.versions = None;
        Stage::RollingBack(self)
    }

    fn start(turn: &mut Turn, reason: Reason) -> Stage {
        let (began, has_aborted) = (turn.now, false);
        Box::new(Self {
            reason,
            began,
            has_aborted,
        })
        .resume(turn)
    }

    pub(super) fn next(&mut self, turn: &mut Turn) -> Flow<Stage> {
        turn.end_lease()?;
        turn.memory.has_held_share = false;
        if let Some((job, _)) = turn.memory.submitted.take() {
            return self.follow(turn, job);
        }
        let snapshot = turn.nomad()?;
        let Some(live) = snapshot.job.as_ref().filter(|live| !live.stopped) else {
            return match &self.reason {
                Reason::Rejected(_, outcome) => end(outcome.clone()),
                _ => refuse(format!(
                    "{} is stopped; start it with `nomad job revert`",
                    turn.order.job
                )),
            };
        };
        if let Some(stage) = self.overtaken(turn, live)? {
            return Ok(stage);
        }
        if live.uses_perch()
            && turn.order.rules.catalog
            && let Reason::Asked(_) = self.reason
            && let Some(charge) = turn.charge(Some(self.began + seat::PATIENCE))?
        {
            turn.memory.releases.clone_from(&charge.releases);
        }
        // The list must have the version that is to be replaced.
        turn.memory
            .versions
            .take_if(|all| all.first().is_some_and(|last| last.version < live.version));
        let Some(target) = self.target(turn, live)? else {
            return self.give_up(turn, snapshot, live);
        };

        let is_there = target.digest == live.digest;
        let canaries = snapshot
            .deployment_of(live)
            .filter(|own| own.is_in_canary());
        if let Some(deployment) = canaries.filter(|_| !is_there && !self.has_aborted) {
            let then = Box::new(Self {
                has_aborted: true,
                ..self.clone()
            });
            return Ok(BackingOut::abort(turn, live, deployment, Some(then)));
        }
        let replaces = replaces(turn.versions()?, snapshot, &target);
        if let (Reason::Asked(_), true) =
            (&self.reason, is_there && (live.is_rollback() || !replaces))
        {
            return Ok(self.stay(turn, live, &target));
        }
        let draft = self.draft(turn, live, &target, replaces)?;
        if !matches!(self.reason, Reason::NoRoom(..)) {
            let rejects = (!is_there).then(|| live.digest.clone());
            turn.memory.retreat = Some(Retreat {
                back_to: target.version,
                rejects,
            });
        }
        seat::reserve(turn, live)?;
        act(Action::Submit(draft))
    }

    /// What follows if the job is no longer the one that the run meant to leave. That may be its own
    /// doing, if Nomad's reply was lost.
    fn overtaken(&self, turn: &mut Turn, live: &Job) -> Flow<Option<Stage>> {
        let is_own = turn.memory.retreat.is_some() && live.is_rollback();
        match &self.reason {
            Reason::Rejected(job, _) if live.digest != job.digest && is_own => {
                self.follow(turn, live.clone()).map(Some)
            }
            Reason::Rejected(job, outcome) if live.digest != job.digest => end(outcome.clone()),
            Reason::NoRoom(job, _) if live.version != job.version && live.is_rollback() => {
                self.follow(turn, live.clone()).map(Some)
            }
            Reason::NoRoom(job, _) if live.version != job.version => Ok(Some(Following::start(
                turn,
                job.clone(),
                Outcome::good(Ending::Complete),
            ))),
            _ => Ok(None),
        }
    }

    fn target(&self, turn: &Turn, live: &Job) -> Flow<Option<Job>> {
        let (all, releases) = (turn.versions()?, &turn.memory.releases);
        let found = match &self.reason {
            Reason::Asked(Some(version)) => match all.iter().find(|own| own.version == *version) {
                Some(target) if target.stopped => {
                    return refuse(format!(
                        "version {version} is the job as it was stopped; choose another"
                    ));
                }
                Some(target) => Some(target),
                None => {
                    let kept =
                        Vec::from_iter(all.iter().map(|own| own.version.to_string())).join(", ");
                    return refuse(format!(
                        "Nomad has no version {version} of {}; it has {kept}",
                        turn.order.job
                    ));
                }
            },
            // The same command again finishes a rollback, and does not begin another.
            Reason::Asked(None) => versions::returned_to(all, live, releases)
                .or(Some(live).filter(|live| live.is_rollback()))
                .or_else(|| versions::last_good(all, live, releases)),
            Reason::Rejected(..) => versions::last_good(all, live, releases),
            Reason::NoRoom(..) => Some(live),
        };
        Ok(found.cloned())
    }

    fn give_up(&self, turn: &mut Turn, snapshot: &Snapshot, live: &Job) -> Flow<Stage> {
        let Reason::Rejected(_, outcome) = &self.reason else {
            return refuse(format!(
                "Nomad has no earlier version of {} that is good (deployed with success, and not \
                 rejected since); see `nomad job history`, and choose one with --to",
                turn.order.job
            ));
        };
        turn.tell(Event::Caveat(Caveat::NoWayBack));
        match snapshot.deployment_of(live) {
            Some(own) if own.is_active() => {
                Ok(BackingOut::failed(turn, live, Some(own), outcome.clone()))
            }
            _ => end(outcome.clone()),
        }
    }

    /// For when the job needs no new version.
    fn stay(&self, turn: &mut Turn, live: &Job, target: &Job) -> Stage {
        let success = match live.is_rollback() || self.has_aborted || turn.memory.may_have_submitted
        {
            true => Outcome::good(Ending::Complete),
            false => Outcome::bad(
                Ending::Unchanged,
                format!(
                    "the job already runs what version {} did; to go to another, pass --to",
                    target.version
                ),
            ),
        };
        Seating::start(turn, live.clone(), success)
    }

    fn draft(&self, turn: &mut Turn, live: &Job, target: &Job, replaces: bool) -> Flow<Draft> {
        let mut draft = Draft {
            live: Some(live.clone()),
            back_to: Some(target.version),
            ..Draft::default()
        };
        let wide = match replaces && target.kind == JobKind::Service {
            true => BTreeMap::from_iter(target.groups.iter().filter_map(|group| wide(group, live))),
            false => BTreeMap::new(),
        };
        if let Reason::NoRoom(_, canaries) = &self.reason {
            draft.canaries.clone_from(canaries);
        } else if !wide.is_empty() {
            draft.canaries.clone_from(&wide);
            for short in forecast(turn, draft.clone())?
                .unwrap_or_default()
                .shortfalls
            {
                let canaries = draft.canaries.entry(short.group);
                canaries.and_modify(|own| *own = own.saturating_sub(short.allocations));
            }
        }
        for (group, &canaries) in &draft.canaries {
            if wide.get(group).is_some_and(|&all| canaries < all) {
                let group = group.clone();
                turn.tell(Event::Caveat(Caveat::FewerCanaries { group, canaries }));
            }
        }
        Ok(draft)
    }

    /// `job` is the version that goes back.
    fn follow(&self, turn: &mut Turn, job: Job) -> Flow<Stage> {
        let back_to = turn
            .memory
            .retreat
            .as_ref()
            .map_or(job.version, |own| own.back_to);
        let unasked =
            matches!(self.reason, Reason::Rejected(..)) || turn.memory.rejection.is_some();
        turn.tell(Event::RollingBack {
            version: job.version,
            back_to,
            unasked,
        });
        match &self.reason {
            // Nomad needs no help with it, and it is no release of its own.
            Reason::Rejected(_, outcome) if !job.is_rollback() => return end(outcome.clone()),
            Reason::Rejected(_, outcome) => {
                turn.tell(Event::Closed(outcome.clone()));
                turn.memory.rejection = Some(outcome.clone());
            }
            Reason::NoRoom(..) => {
                let why = "there was no room for all its canaries, so it was submitted with fewer";
                turn.tell(Event::Closed(Outcome::bad(Ending::Superseded, why)));
            }
            Reason::Asked(_) => {}
        }
        Ok(Seating::start(turn, job, Outcome::good(Ending::Complete)))
    }
}

/// Whether any instance that is there to stay runs something other than `target`.
fn replaces(versions: &[Job], snapshot: &Snapshot, target: &Job) -> bool {
    let is_alike = |placed: &Placement| {
        let mut versions = versions.iter();
        versions.any(|own| own.version == placed.version && own.digest == target.digest)
    };
    let mut staying = snapshot
        .placements
        .iter()
        .filter(|placed| placed.is_live() && !placed.canary);
    !staying.all(is_alike)
}

/// A canary for each instance. A group that has none may not bear two versions side by side.
fn wide(group: &Group, live: &Job) -> Option<(String, u64)> {
    let own = group.surge.and_then(|note| note.widened);
    let has_canaries = own.map_or(group.canaries, |own| own.canary) > 0 && group.max_parallel > 0;
    let count = live.group(&group.name).unwrap_or(group).true_count();
    has_canaries.then(|| (group.name.clone(), count.max(1)))
}

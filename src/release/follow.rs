//! The loop around `rollout`: look, decide, steer, and wait for the next change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use tokio::sync::{Notify, watch};

use super::record::Revert;
use super::{Notice, Release};
use crate::http::{Error, Index};
use crate::model::{
    Deployment, DeploymentStatus, Ending, EvaluationState, Job, Placement, Presence, short,
};
use crate::nomad::Steer;
use crate::rollout::{self, Listed, Rollout, Rules, Snapshot, Step, Verdict};
use crate::watch::{Backend, Outages, Task, follow};

/// Behind the blocking queries, in case one of them hangs.
const RECHECK: Duration = Duration::from_secs(5);

/// Blocking queries on everything that a snapshot holds.
pub(super) struct Lookout {
    changed: Arc<Notify>,
    listed: watch::Receiver<Option<Listed>>,
    outages: Outages,
    _tasks: Vec<Task>,
}

impl Lookout {
    pub(super) async fn changed(&self, deadline: Option<Instant>) {
        let limit = deadline
            .into_iter()
            .fold(Instant::now() + RECHECK, Instant::min);
        let _ = tokio::time::timeout_at(limit.into(), self.changed.notified()).await;
    }
}

impl Release<'_> {
    /// Follows `job` until its canaries are ready or it has ended, and acts on a bad ending.
    pub(super) async fn follow(&self, job: &Job, rules: Rules) -> anyhow::Result<Verdict> {
        let lookout = self.lookout(rules.catalog && job.uses_perch());
        let mut rollout = Rollout::new(job.clone(), rules);
        loop {
            let snapshot = self.snapshot(&lookout).await?;
            let step = rollout.next(&snapshot, Instant::now());
            let (deployment, own) = (rollout.deployment(&snapshot), rollout.placements(&snapshot));
            self.record.borrow_mut().follow(job, deployment);
            let progress = rollout::progress(&rollout, &snapshot);
            let show = |what: &str| (self.tell)(Notice::Progress(&progress, what));

            let steer = match step {
                Step::Wait(what, deadline) => {
                    let what = lookout
                        .outages
                        .current()
                        .pop()
                        .filter(|_| snapshot.listed.is_none() && job.uses_perch())
                        .map_or(what, |why| format!("Consul ({why})"));
                    show(&what);
                    self.record.borrow_mut().waiting_for = Some(what);
                    lookout.changed(deadline).await;
                    continue;
                }
                Step::End(verdict) => {
                    show("");
                    self.note_canaries(&own).await;
                    if matches!(verdict.ending, Ending::Failed | Ending::Unplaced) {
                        self.note_failures(job, &own).await;
                        self.give_up(job, deployment).await?;
                    }
                    return Ok(verdict);
                }
                Step::Promote => {
                    show("");
                    self.note_canaries(&own).await;
                    self.require_agents(job, &own).await?;
                    Steer::Promote
                }
                Step::Pause(what) => {
                    self.warn(format_args!("pausing the deployment to wait for {what}"));
                    Steer::Pause
                }
                Step::Resume => Steer::Resume,
            };
            match deployment {
                Some(deployment) if self.steer(deployment, steer).await? => {}
                _ => lookout.changed(None).await,
            }
        }
    }

    /// Promoting a canary that no agent moves would stop the old instance for nothing.
    pub(super) async fn require_agents(&self, job: &Job, own: &[&Placement]) -> anyhow::Result<()> {
        let served = |placed: &&&Placement| {
            job.group(&placed.group)
                .is_some_and(|group| group.perch_services().next().is_some())
        };
        let canaries: Vec<_> = own
            .iter()
            .filter(served)
            .filter(|placed| placed.canary && placed.is_live())
            .collect();
        if canaries.is_empty() || !self.rules.catalog {
            return Ok(());
        }
        let agents = self
            .insist(async || self.traffic.consul.agents().await)
            .await?;
        for Placement {
            id,
            node_id,
            node_name,
            ..
        } in canaries
        {
            if Presence::serving(&agents, node_id, id).is_none_or(|agent| agent.trouble.is_some()) {
                bail!(
                    "node {node_name} has no live perch agent, so canary {} would not take over; \
                     start the agent, or pass --force",
                    short(id)
                );
            }
        }
        Ok(())
    }

    pub(super) async fn steer(
        &self,
        deployment: &Deployment,
        steer: Steer,
    ) -> anyhow::Result<bool> {
        let taken = self
            .insist(async || self.nomad.steer(&self.job, &deployment.id, steer).await)
            .await?;
        if taken {
            self.record.borrow_mut().paused = steer == Steer::Pause;
            let done = match steer {
                Steer::Promote => "promoted",
                Steer::Fail => "failed",
                Steer::Pause => "paused",
                Steer::Resume => "resumed",
            };
            self.event(format!("{done} deployment {}", short(&deployment.id)));
        }
        Ok(taken)
    }

    /// Fails the deployment, so that nothing starts later unnoticed, and notes any auto-revert.
    pub(super) async fn give_up(
        &self,
        job: &Job,
        deployment: Option<&Deployment>,
    ) -> anyhow::Result<()> {
        let Some(deployment) = deployment else {
            return Ok(());
        };
        if deployment.is_active() {
            self.steer(deployment, Steer::Fail).await?;
        }
        let (deployments, _) = self
            .insist(async || self.nomad.deployments(&self.job, Index::default()).await)
            .await?;
        let reverted = |now: &Deployment| {
            now.id == deployment.id && now.status == DeploymentStatus::Failed && now.reverted
        };
        if deployments.iter().any(reverted) {
            self.note_revert(job.version + 1).await?;
        }
        Ok(())
    }

    /// Waits for the scheduler to take up `version`, which may need a promotion of its own.
    pub(super) async fn note_revert(&self, version: u64) -> anyhow::Result<()> {
        let lookout = self.lookout(false);
        let snapshot = loop {
            let snapshot = self.snapshot(&lookout).await?;
            if !snapshot
                .evaluations
                .iter()
                .any(|evaluation| evaluation.state == EvaluationState::Pending)
            {
                break snapshot;
            }
            lookout.changed(None).await;
        };
        let deployment = snapshot
            .deployments
            .iter()
            .find(|deployment| deployment.job_version == version);
        self.record.borrow_mut().revert = Some(Revert {
            job_version: version,
            deployment_id: deployment.map(|deployment| deployment.id.clone()),
            awaits_promotion: deployment.is_some_and(|deployment| {
                deployment.is_in_canary() && !deployment.promotes_itself()
            }),
        });
        Ok(())
    }

    pub(super) async fn snapshot(&self, lookout: &Lookout) -> anyhow::Result<Snapshot> {
        let (nomad, job, now) = (&self.nomad, &self.job, Index::default());
        self.insist(async || {
            Ok::<_, Error>(Snapshot {
                job: nomad.job(job).await?,
                evaluations: nomad.evaluations(job, now).await?.0,
                deployments: nomad.deployments(job, now).await?.0,
                placements: nomad.placements(job, now).await?.0,
                listed: lookout.listed.borrow().clone(),
            })
        })
        .await
    }

    pub(super) fn lookout(&self, catalog: bool) -> Lookout {
        let (changed, (sender, listed), outages) = (
            Arc::new(Notify::new()),
            watch::channel(None),
            Outages::default(),
        );
        // The snapshot reports Nomad's outages, and reads it anew in its own order.
        macro_rules! wake_on {
            ($read:ident) => {{
                let (nomad, job, changed, line) = (
                    self.nomad.clone(),
                    self.job.clone(),
                    changed.clone(),
                    Outages::default().line(Backend::Nomad, ""),
                );
                Task::spawn(async move {
                    follow(
                        line,
                        |index| nomad.$read(&job, index),
                        |_| changed.notify_one(),
                    )
                    .await
                })
            }};
        }
        let mut tasks = vec![
            wake_on!(evaluations),
            wake_on!(deployments),
            wake_on!(placements),
        ];
        if catalog {
            let (consul, changed, line) = (
                self.traffic.consul.clone(),
                changed.clone(),
                outages.line(Backend::Consul, "read the catalog"),
            );
            tasks.push(Task::spawn(async move {
                let deliver = |survey: Result<crate::consul::Survey, _>| {
                    let listed = survey.ok().map(|survey| survey.entries);
                    if sender.send_replace(listed.clone()) != listed || listed.is_none() {
                        changed.notify_one();
                    }
                };
                follow(line, |index| consul.survey(index), deliver).await;
            }));
        }
        Lookout {
            changed,
            listed,
            outages,
            _tasks: tasks,
        }
    }
}

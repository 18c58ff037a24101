//! One step, from the moment its share is stored to its verdict.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::analysis::Scene;
use super::evidence::{self, Evidence};
use super::{Lease, StepRecord, Steps};
use crate::http::Index;
use crate::judge::{self, Finding, Timing};
use crate::model::{Placement, Share};
use crate::release::{Notice, Observation, Release};
use crate::routing::{Catalog, Routers};

const LOOK: Duration = Duration::from_secs(1);
/// How often a closed gate is asked again.
const GATE_RETRY: Duration = Duration::from_secs(2);
/// For a load balancer to apply a share.
const CONFIRMATION: Duration = Duration::from_secs(60);
/// For Nomad and Consul to answer. The other evidence goes on without them.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Step<'a> {
    pub(super) release: &'a Release<'a>,
    pub(super) steps: &'a Steps,
    pub(super) lease: &'a Lease,
    /// The stable names that are routed by share.
    pub(super) judged: &'a [String],
}

pub(super) enum StepEnd {
    Judged(Finding),
    Overtaken,
}

impl Step<'_> {
    pub(super) async fn run(
        &self,
        observation: &mut Observation,
        evidence: &mut Evidence<'_>,
    ) -> anyhow::Result<StepEnd> {
        let (release, share) = (self.release, self.lease.split.share);
        let record = StepRecord {
            share,
            seconds: 0,
            verdict: "running",
            reason: None,
            evidence: Vec::new(),
        };
        release.record.borrow_mut().steps.push(record);
        release.event(match share {
            Share::NONE => "probing the canaries before they get any traffic".into(),
            _ => format!("step at {share}%"),
        });

        let mut lacking = "no answer".to_owned();
        let confirmed = tokio::time::timeout(
            CONFIRMATION,
            release
                .traffic
                .confirm(observation, &self.lease.split, &mut lacking),
        )
        .await;
        let end = if confirmed.is_ok() {
            let (catalog, gates) = (
                RefCell::new(observation.catalog.clone()),
                RefCell::new(Finding::Pass),
            );
            // The evidence is watched for as long as a gate stays closed.
            tokio::select! {
                biased;
                never = self.ask_gates(&catalog, &gates), if share != Share::NONE => match never {},
                end = self.watch(evidence, &observation.routers, &catalog, &gates) => end?,
            }
        } else {
            StepEnd::Judged(Finding::Lacking(format!(
                "the share was not applied: {lacking}"
            )))
        };

        let (verdict, reason) = match &end {
            StepEnd::Judged(Finding::Pass) => ("pass", None),
            StepEnd::Judged(Finding::Fail(why)) => ("fail", Some(why.clone())),
            StepEnd::Judged(Finding::Lacking(why)) => ("inconclusive", Some(why.clone())),
            StepEnd::Overtaken => (
                "inconclusive",
                Some("someone else ended or promoted the deployment".into()),
            ),
        };
        self.show(|record| (record.verdict, record.reason) = (verdict, reason));
        Ok(end)
    }

    async fn watch(
        &self,
        evidence: &mut Evidence<'_>,
        routers: &Routers,
        catalog: &RefCell<Catalog>,
        gates: &RefCell<Finding>,
    ) -> anyhow::Result<StepEnd> {
        let Self {
            release,
            steps,
            lease,
            ..
        } = *self;
        let (start, traffic) = (Instant::now(), lease.split.share != Share::NONE);
        let timing = match traffic {
            true => steps.timing,
            false => Timing {
                step: Duration::ZERO,
                hold: steps.timing.step + steps.timing.hold,
            },
        };
        evidence.next_step(lease.split.share, &catalog.borrow(), routers);
        loop {
            let next = tokio::time::Instant::now() + LOOK;
            let names = catalog.borrow().keys().cloned().collect();
            let health = match tokio::time::timeout(PATIENCE, self.look(names)).await {
                Ok(Ok(None)) => return Ok(StepEnd::Overtaken),
                Ok(Ok(Some((placements, fresh)))) => {
                    release.verify_lease(lease).await?;
                    catalog.replace(fresh);
                    evidence.health(&placements, &catalog.borrow())
                }
                Ok(Err(error)) => Finding::Lacking(format!("health: {error:#}")),
                Err(_) => Finding::Lacking("health: Nomad or Consul does not answer".into()),
            };
            let seen = catalog.borrow().clone();
            let worst = health
                .max(evidence.compare(&seen).await)
                .max(gates.borrow().clone());

            let elapsed = start.elapsed();
            if judge::is_final(&worst, elapsed, timing) {
                self.show(|record| {
                    (record.seconds, record.evidence) = (elapsed.as_secs(), evidence.measures())
                });
                return Ok(StepEnd::Judged(worst));
            }
            let holding = match worst {
                Finding::Lacking(why) if elapsed >= timing.step => Some(why),
                _ => None,
            };
            self.show(|record| {
                (record.seconds, record.evidence, record.reason) =
                    (elapsed.as_secs(), evidence.measures(), holding)
            });
            tokio::time::sleep_until(next).await;
        }
    }

    /// `None` once the deployment no longer awaits promotion.
    async fn look(&self, names: Vec<String>) -> anyhow::Result<Option<(Vec<Placement>, Catalog)>> {
        let Release {
            nomad,
            traffic,
            job,
            ..
        } = self.release;
        let latest = nomad.latest_deployment(job).await?;
        if !latest
            .is_some_and(|latest| latest.id == self.lease.split.deployment && latest.is_in_canary())
        {
            return Ok(None);
        }
        let (placements, _) = nomad.placements(job, Index::default()).await?;
        Ok(Some((placements, traffic.catalog(names).await?)))
    }

    /// Asks each query and command once the step's time is up, and again only while it has no
    /// answer: a threshold that is tried over and over is crossed by chance.
    async fn ask_gates(
        &self,
        catalog: &RefCell<Catalog>,
        verdict: &RefCell<Finding>,
    ) -> Infallible {
        let (
            start,
            Steps {
                analysis,
                prometheus,
                timing,
                ..
            },
        ) = (Instant::now(), self.steps);
        let count = analysis.queries.len() + analysis.commands.len();
        let findings = RefCell::new(vec![
            Finding::Lacking("the analysis has not answered".into());
            count
        ]);
        let publish = || {
            verdict.replace(
                findings
                    .borrow()
                    .iter()
                    .max()
                    .cloned()
                    .unwrap_or(Finding::Pass),
            )
        };
        publish();
        tokio::time::sleep(timing.step).await;

        let ask = async |gate: usize| {
            while matches!(findings.borrow()[gate], Finding::Lacking(_)) {
                let scene = self.scene(&catalog.borrow(), start.elapsed());
                let finding = match (analysis.queries.get(gate), prometheus) {
                    (Some(query), Some(prometheus)) => query.judge(prometheus, &scene).await,
                    (Some(_), None) => Finding::Lacking("a query needs --prometheus".into()),
                    (None, _) => {
                        analysis.commands[gate - analysis.queries.len()]
                            .judge(&scene)
                            .await
                    }
                };
                findings.borrow_mut()[gate] = finding;
                publish();
                tokio::time::sleep(GATE_RETRY).await;
            }
        };
        join_all((0..count).map(ask)).await;
        std::future::pending().await
    }

    fn scene(&self, catalog: &Catalog, window: Duration) -> Scene {
        Scene {
            job: self.release.job.id.clone(),
            namespace: self.release.job.namespace.clone(),
            deployment_id: self.lease.split.deployment.clone(),
            share: self.lease.split.share.to_string(),
            ..evidence::scene(
                catalog,
                self.judged.first().map_or("", String::as_str),
                window,
            )
        }
    }

    fn show(&self, change: impl FnOnce(&mut StepRecord)) {
        let mut record = self.release.record.borrow_mut();
        record.waiting_for = Some(format!(
            "the verdict on the step at {}%",
            self.lease.split.share
        ));
        if let Some(step) = record.steps.last_mut() {
            change(step);
        }
        (self.release.tell)(Notice::Steps(&record.steps));
    }
}

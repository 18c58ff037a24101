//! A gradual rollout: set a share, gather evidence, let `judge` decide, and go on or back.

mod analysis;
mod evidence;
mod gates;
mod lease;
mod probe;
mod scrapes;
mod step;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Drain, Release, Traffic};
use crate::http::Index;
use crate::judge::{Finding, Timing};
use crate::model::{Deployment, Ending, Job, Share};
use crate::prometheus::Prometheus;
use crate::rollout::{Rules, Verdict};
pub(crate) use analysis::Analysis;
use evidence::Evidence;
pub(crate) use evidence::{Figures, Measure};
use lease::Lease;
pub(crate) use probe::Probe;
use step::{Step, StepEnd};

pub(crate) struct Steps {
    /// Rising.
    pub(crate) shares: Vec<Share>,
    pub(crate) timing: Timing,
    pub(crate) min_requests: u64,
    pub(crate) probe: Option<Probe>,
    pub(crate) prometheus: Option<Prometheus>,
    /// Whether to compare Traefik's metrics, or to use Prometheus only for the analysis.
    pub(crate) traefik_metrics: bool,
    pub(crate) analysis: Analysis,
    pub(crate) drain: Drain,
}

impl Steps {
    pub(crate) fn admit(&self, job: &Job) -> anyhow::Result<()> {
        let groups = || job.groups.iter().filter(|group| group.canaries > 0);
        ensure!(
            !groups().any(|group| group.auto_promote),
            "--steps cannot be used with auto_promote, which would promote before the first step; \
             remove it from the job"
        );
        ensure!(
            groups().any(|group| group.perch_services().next().is_some()),
            "--steps needs a group with canaries and a service with perch = \"true\""
        );
        Ok(())
    }
}

#[derive(Clone, Serialize)]
pub(crate) struct StepRecord {
    /// 0 for the probes before the first step.
    pub(crate) share: Share,
    pub(crate) seconds: u64,
    /// `running`, `pass`, `fail` or `inconclusive`.
    pub(crate) verdict: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
    pub(crate) evidence: Vec<Measure>,
}

impl Release<'_> {
    pub(super) async fn follow_in_steps(
        &self,
        job: &Job,
        steps: &Steps,
    ) -> anyhow::Result<Verdict> {
        steps.admit(job)?;
        let ready = self
            .follow(
                job,
                Rules {
                    promote: false,
                    ..self.rules
                },
            )
            .await?;
        if ready.ending != Ending::Ready {
            return Ok(ready);
        }
        let deployment = self
            .insist(async || self.nomad.latest_deployment(&self.job).await)
            .await?;
        let Some(deployment) = deployment.filter(|latest| latest.is_of(job)) else {
            return self.follow(job, self.rules).await;
        };
        let mut lease = self.lease(&deployment.id).await?;
        let verdict = self.climb(job, &deployment, steps, &mut lease).await;
        self.end_lease(lease).await;
        verdict
    }

    async fn climb(
        &self,
        job: &Job,
        deployment: &Deployment,
        steps: &Steps,
        lease: &mut Lease,
    ) -> anyhow::Result<Verdict> {
        let (placements, _) = self
            .insist(async || self.nomad.placements(&self.job, Index::default()).await)
            .await?;
        let mut observation = self
            .insist(async || self.traffic.observe(&placements).await)
            .await?;
        let mut services = observation.services();
        services.retain(|service| service.starting_share.is_some());
        Traffic::require_routing(&self.job, &services)?;
        let judged: Vec<_> = services
            .into_iter()
            .filter(|service| !service.routed_by.is_empty())
            .map(|service| service.name)
            .collect();

        let mut evidence = Evidence::new(steps, job, &judged);
        if let Some(warning) = evidence.warning(&observation.catalog, &observation.routers) {
            self.warn(format_args!("{warning}"));
        }
        let passed = lease.split.passed;
        if let Some(passed) = passed {
            self.event(format!(
                "resuming after the step at {passed}%, which has passed"
            ));
        }
        let before_traffic = steps
            .probe
            .as_ref()
            .filter(|_| passed.is_none())
            .map(|_| Share::NONE);
        for share in before_traffic.into_iter().chain(
            steps
                .shares
                .iter()
                .copied()
                .filter(|&share| Some(share) > passed),
        ) {
            self.rewrite(lease, |split| split.share = share).await?;
            let step = Step {
                release: self,
                steps,
                lease,
                judged: &judged,
            };
            let finding = match step.run(&mut observation, &mut evidence).await? {
                StepEnd::Judged(finding) => finding,
                // Somebody else has ended or promoted the deployment.
                StepEnd::Overtaken => {
                    return self
                        .follow(
                            job,
                            Rules {
                                promote: false,
                                ..self.rules
                            },
                        )
                        .await;
                }
            };
            let record = json!({ "step": self.record.borrow().steps.last() });
            match finding {
                Finding::Pass => {
                    self.rewrite(lease, |split| {
                        split.passed = Some(share).filter(|&share| share != Share::NONE)
                    })
                    .await?;
                    self.announce(steps, "step", record).await;
                }
                Finding::Lacking(why) => {
                    self.rewrite(lease, |split| {
                        (split.share, split.leased) = (Share::NONE, false)
                    })
                    .await?;
                    self.announce(steps, "step", record).await;
                    let reason = format!(
                        "too little data at {share}%, so the share is 0% and the deployment stays \
                         open; {why}"
                    );
                    return Ok(Verdict::bad(Ending::Inconclusive, reason));
                }
                Finding::Fail(why) => {
                    self.note_failures(job, &Vec::from_iter(&self.placements(job).await?))
                        .await;
                    self.back_out(job, deployment, steps.drain).await?;
                    self.announce(steps, "rollback", record).await;
                    return Ok(Verdict::bad(
                        Ending::Failed,
                        format!("rolled back at {share}%; {why}"),
                    ));
                }
            }
        }

        // A share that has passed may outlast the command, but only if nothing more is to come.
        let last = *steps.shares.last().context("there are no steps")?;
        self.rewrite(lease, |split| {
            (split.share, split.leased) = (last, self.rules.promote)
        })
        .await?;
        let verdict = self.follow(job, self.rules).await?;
        if self.rules.promote {
            self.announce(steps, "promotion", json!({ "result": verdict.ending }))
                .await;
        }
        Ok(verdict)
    }

    async fn announce(&self, steps: &Steps, event: &str, mut body: Value) {
        let (version, deployment) = {
            let record = self.record.borrow();
            (record.job_version, record.deployment_id.clone())
        };
        (body["event"], body["job"], body["namespace"]) =
            (json!(event), json!(self.job.id), json!(self.job.namespace));
        (body["job_version"], body["deployment_id"]) = (json!(version), json!(deployment));
        for webhook in &steps.analysis.webhooks {
            if let Err(error) = webhook.post(&body).await {
                self.warn(format_args!(
                    "a webhook missed the {event} event: {error:#}"
                ));
            }
        }
    }
}

//! Giving up on a deployment without dropping a request.

use std::time::Duration;

use anyhow::{Context, bail};

use super::{Observation, Release, Service};
use crate::http::Index;
use crate::model::{Deployment, DeploymentStatus, Ending, Job, Role, Split, short};
use crate::rollout::Verdict;

/// For a look at the routing that only adds to what is said.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct Drain {
    /// For the canaries' routes to go.
    pub(crate) timeout: Duration,
    /// After that, for load balancers to reload and requests to finish.
    pub(crate) time: Duration,
}

impl Release<'_> {
    pub(crate) async fn abort(&self, meant: Option<&str>, drain: Drain) -> anyhow::Result<Verdict> {
        let (job, deployment) = match self.find(meant).await? {
            Ok(found) => found,
            Err(superseded) => return Ok(superseded),
        };
        let deployment =
            deployment.with_context(|| format!("{} has no deployment to abort", self.job))?;
        if deployment.status == DeploymentStatus::Successful {
            self.scale_back(&job).await?;
            bail!(
                "deployment {} has already succeeded; deploy the earlier version to go back",
                short(&deployment.id)
            );
        }
        if job.uses_perch() && deployment.is_in_canary() {
            // An answer that is slow to come must not hold up the abort.
            let _ = tokio::time::timeout(PATIENCE, self.warn_of_what_is_left()).await;
        }
        Ok(match self.back_out(&job, &deployment, drain).await? {
            None => Verdict::good(Ending::Aborted),
            Some(undrained) => Verdict::bad(
                Ending::Timeout,
                format!("the deployment is failed, but {undrained}"),
            ),
        })
    }

    async fn warn_of_what_is_left(&self) -> anyhow::Result<()> {
        for service in self.observe().await?.services() {
            if !service.is_served && service.passing_canaries > 0 {
                self.warn(format_args!(
                    "no promoted instance of {} is passing, so the abort leaves nothing to serve \
                     it until one recovers; `perch status` tells why they fail",
                    service.name
                ));
            }
        }
        Ok(())
    }

    /// Fails the deployment whether or not its traffic could be taken off first. Returns a
    /// sentence if a load balancer may still send requests to the canaries that are being stopped.
    pub(super) async fn back_out(
        &self,
        job: &Job,
        deployment: &Deployment,
        drain: Drain,
    ) -> anyhow::Result<Option<String>> {
        self.note_canaries(&Vec::from_iter(&self.placements(job).await?))
            .await;
        let (mut intruding, mut undrained) = (false, None);
        if job.uses_perch() && deployment.is_in_canary() {
            let mut lacking = "no answer".to_owned();
            match tokio::time::timeout(drain.timeout, self.withdraw(deployment, &mut lacking)).await
            {
                Ok(Ok(left)) => {
                    let what = match left.is_empty() {
                        true => "the canaries' routes",
                        false => "perch's entries for the canaries",
                    };
                    self.event(format!(
                        "withdrew {what}; draining for {}",
                        humantime::format_duration(drain.time)
                    ));
                    intruding = !left.is_empty();
                    left.into_iter().for_each(|route| self.warn(route));
                    tokio::time::sleep(drain.time).await;
                }
                Ok(Err(error)) => self.warn(format_args!("cannot drain the canaries: {error:#}")),
                Err(_) => {
                    self.warn(format_args!("draining timed out: {lacking}"));
                    let still = tokio::time::timeout(PATIENCE, self.still_split(deployment)).await;
                    let still = still.ok().and_then(Result::ok).unwrap_or_default();
                    undrained = (!still.is_empty()).then(|| {
                        format!(
                            "requests for {} may go to the canaries as they stop: {lacking}",
                            still.join(" and ")
                        )
                    });
                }
            }
        }
        self.give_up(job, Some(deployment)).await?;
        if intruding {
            match tokio::time::timeout(drain.timeout, self.await_nomads_withdrawal()).await {
                Ok(Ok(())) => self.event("Nomad has withdrawn its own entries for the canaries"),
                _ => self.warn("Nomad's own entries for the canaries may still be in Consul"),
            }
        }
        self.roll_back(job).await?;
        Ok(undrained)
    }

    async fn still_split(&self, deployment: &Deployment) -> anyhow::Result<Vec<String>> {
        let mut observation = self.observe().await?;
        // Without its API, the catalog still tells something.
        let _ = self.traffic.ask_traefik(&mut observation).await;
        Ok(observation.still_split(&Split::withdrawn(&deployment.id)))
    }

    async fn observe(&self) -> anyhow::Result<Observation> {
        let (placements, _) = self.nomad.placements(&self.job, Index::default()).await?;
        Ok(self.traffic.observe_consul(&placements).await?)
    }

    /// Returns a sentence for each way by which the canaries are still reached.
    async fn withdraw(
        &self,
        deployment: &Deployment,
        lacking: &mut String,
    ) -> anyhow::Result<Vec<String>> {
        let split = Split::withdrawn(&deployment.id);
        self.insist(async || self.traffic.set(&self.job, &split).await)
            .await?;
        let unpromoted = deployment
            .groups
            .values()
            .filter(|group| group.awaits_promotion());
        let canaries: Vec<_> = unpromoted
            .flat_map(|group| &group.placed_canaries)
            .collect();
        let mut index = Index::default();
        loop {
            let survey;
            (survey, index) = self
                .insist(async || self.traffic.consul.survey(index).await)
                .await?;
            let Some(left) = survey
                .entries
                .keys()
                .find(|key| key.role == Role::Canary && canaries.contains(&&key.alloc))
            else {
                break;
            };
            *lacking = format!(
                "canary {} is still in the catalog; its agent may be down",
                short(&left.alloc)
            );
        }
        let mut observation = self.observe().await?;
        self.traffic
            .confirm(&mut observation, &split, lacking)
            .await;
        let services = observation.services();
        let doubts = services.iter().flat_map(|service| &service.reading.doubts);
        doubts.for_each(|doubt| self.warn(doubt));
        Ok(services.iter().flat_map(ways_left).collect())
    }

    async fn await_nomads_withdrawal(&self) -> anyhow::Result<()> {
        loop {
            let services = self.observe().await?.services();
            if services.iter().all(|service| ways_left(service).is_empty()) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Only Nomad can withdraw its own entries, and does so when it stops the canaries.
fn ways_left(service: &Service) -> Vec<String> {
    let until = "until Nomad stops them";
    let side_routes = service.reading.side_routes.iter();
    let own =
        side_routes.map(|(router, rule)| format!("{until}, the canaries serve {router} {rule}"));
    let intrusion = service.reading.certain_intrusion();
    own.chain(intrusion.map(|sentence| format!("{until}, {sentence}")))
        .collect()
}

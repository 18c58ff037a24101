//! Giving up on a deployment without dropping a request.

use std::time::Duration;

use anyhow::{Context, bail};

use super::Release;
use crate::http::Index;
use crate::model::{Deployment, DeploymentStatus, Ending, Job, Role, Split, short};
use crate::rollout::Verdict;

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
        self.back_out(&job, &deployment, drain).await?;
        Ok(Verdict::good(Ending::Aborted))
    }

    /// Fails the deployment whether or not its traffic could be taken off first.
    pub(super) async fn back_out(
        &self,
        job: &Job,
        deployment: &Deployment,
        drain: Drain,
    ) -> anyhow::Result<()> {
        self.note_canaries(&Vec::from_iter(&self.placements(job).await?))
            .await;
        if job.uses_perch() && deployment.is_in_canary() {
            let mut lacking = "no answer".to_owned();
            match tokio::time::timeout(drain.timeout, self.withdraw(deployment, &mut lacking)).await
            {
                Ok(Ok(())) => {
                    self.event(format!(
                        "withdrew the canaries' routes; draining for {}",
                        humantime::format_duration(drain.time)
                    ));
                    tokio::time::sleep(drain.time).await;
                }
                Ok(Err(error)) => self.warn(format_args!("cannot drain the canaries: {error:#}")),
                Err(_) => self.warn(format_args!("draining timed out: {lacking}")),
            }
        }
        self.give_up(job, Some(deployment)).await?;
        self.roll_back(job).await
    }

    async fn withdraw(&self, deployment: &Deployment, lacking: &mut String) -> anyhow::Result<()> {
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
        let (placements, _) = self.nomad.placements(&self.job, Index::default()).await?;
        let catalog = self.traffic.catalog(&placements).await?;
        self.traffic.confirm(&catalog, &split, lacking).await;
        Ok(())
    }
}

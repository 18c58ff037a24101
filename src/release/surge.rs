//! Taking a job to its end, and back to its true count if `--surge` raised it.

use super::Release;
use crate::model::{Ending, Job};
use crate::rollout::{Rules, Verdict};

impl Release<'_> {
    pub(super) async fn see_through(&self, job: Job) -> anyhow::Result<Verdict> {
        let verdict = match &self.steps {
            Some(steps) => self.follow_in_steps(&job, steps).await?,
            None => self.follow(&job, self.rules).await?,
        };
        match verdict.ending {
            Ending::Complete => self
                .scale_back(&job)
                .await
                .map(|other| other.unwrap_or(verdict)),
            Ending::Failed | Ending::Unplaced => self.roll_back(&job).await.map(|()| verdict),
            _ => Ok(verdict),
        }
    }

    /// After a success. Returns the verdict on scaling back, if there was any to do.
    pub(super) async fn scale_back(&self, job: &Job) -> anyhow::Result<Option<Verdict>> {
        let Some(restored) = self
            .restore(job, |version| version.version == job.version)
            .await?
        else {
            return Ok(None);
        };
        self.event(format!(
            "scaling back to the true count, as version {}",
            restored.version
        ));
        self.follow(
            &restored,
            Rules {
                promote: false,
                ..self.rules
            },
        )
        .await
        .map(Some)
    }

    /// After a failure. Lowering the count alone would make Nomad roll out the failed spec again,
    /// so the job goes back to its last stable version.
    pub(super) async fn roll_back(&self, job: &Job) -> anyhow::Result<()> {
        let Some(restored) = self.restore(job, |version| version.stable).await? else {
            return Ok(());
        };
        self.event(format!(
            "restored the last stable version and its count, as version {}",
            restored.version
        ));
        self.note_revert(restored.version).await
    }

    /// Submits the newest version that is `wanted`, without extra instances, if `job` is surged and
    /// still the present one.
    async fn restore(
        &self,
        job: &Job,
        wanted: impl Fn(&Job) -> bool,
    ) -> anyhow::Result<Option<Job>> {
        if !job.is_surged() {
            return Ok(None);
        }
        self.insist(async || {
            let versions = self.nomad.versions(&self.job).await?;
            // An auto-revert may have brought back a version that was stable while surged.
            let reverted = self
                .record
                .borrow()
                .revert
                .as_ref()
                .map(|revert| revert.job_version);
            let live = versions.first().map(|body| body.job());
            let Some(live) = live.filter(|live| {
                live.is_surged()
                    && !live.stopped
                    && (live.version == job.version || Some(live.version) == reverted)
            }) else {
                return Ok(None);
            };
            let Some(body) = versions.iter().find(|body| wanted(body.job())) else {
                self.warn(
                    "the job has no stable version to go back to, so its count stays raised until \
                     the next deploy",
                );
                return Ok(None);
            };
            let mut body = body.unsurged();
            self.nomad.recall_source(&self.job, &mut body).await;
            anyhow::Ok(Some(self.register(&body, Some(live)).await?.0))
        })
        .await
    }
}

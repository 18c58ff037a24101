//! Handing a job to Nomad.

use anyhow::{Context, bail, ensure};

use super::Release;
use crate::diagnose::Review;
use crate::http::Index;
use crate::model::{DeploymentStatus, Ending, Job, JobKind, JobRef, short};
use crate::nomad::{JobBody, Nomad};
use crate::rollout::Verdict;

pub(crate) struct Submission {
    pub(crate) body: JobBody,
    pub(crate) preserve_counts: bool,
    pub(crate) supersede: bool,
    pub(crate) surge: Option<u64>,
}

enum Submitted {
    New(Job),
    /// The same job is being deployed already.
    Attached(Job),
    Unchanged(Job),
    Refused(Verdict),
}

/// What only Nomad can tell about a job: the findings of `nomad job validate`, and where it runs.
pub(super) async fn validation(
    nomad: &Nomad,
    reference: &JobRef,
    body: &JobBody,
) -> anyhow::Result<Review> {
    let found = nomad.validate(reference, body).await?;
    let error = |cause| format!("Nomad would reject the job: {cause}");
    let mut review = Review {
        errors: found.errors.iter().map(error).collect(),
        warnings: found.warnings.iter().map(|text| nomad_says(text)).collect(),
        ..Review::default()
    };
    if body.job().kind == JobKind::System {
        let (placements, _) = nomad.placements(reference, Index::default()).await?;
        review.consider_placements(body.job(), &placements);
    }
    Ok(review)
}

fn nomad_says(warning: &str) -> String {
    format!("Nomad says: {warning}")
}

impl Release<'_> {
    pub(crate) async fn deploy(&self, submission: &Submission) -> anyhow::Result<Verdict> {
        self.steps
            .iter()
            .try_for_each(|steps| steps.admit(submission.body.job()))?;
        // The index check makes this safe to repeat: if a lost reply hid a success, the next
        // attempt attaches.
        match self.insist(async || self.submit(submission).await).await? {
            Submitted::New(job) => {
                self.event(format!("submitted version {} of {}", job.version, self.job));
                self.see_through(job).await
            }
            Submitted::Attached(job) => {
                self.event(format!(
                    "following version {}, which is the same job",
                    job.version
                ));
                self.see_through(job).await
            }
            Submitted::Unchanged(job) => {
                let verdict = self.see_through(job).await?;
                Ok(match verdict.ending {
                    Ending::Complete => Verdict::good(Ending::Unchanged),
                    Ending::Failed => {
                        let reason = verdict.reason.unwrap_or_default();
                        Verdict::bad(
                            Ending::Failed,
                            format!("the job is unchanged, and {reason}"),
                        )
                    }
                    _ => verdict,
                })
            }
            Submitted::Refused(verdict) => Ok(verdict),
        }
    }

    async fn submit(&self, submission: &Submission) -> anyhow::Result<Submitted> {
        let (nomad, job) = (&self.nomad, &self.job);
        let live = nomad.job(job).await?;
        let mut body = submission.body.clone();
        if let Some(live) = &live {
            if submission.preserve_counts {
                body = body.with_counts_of(live);
            }
            let latest = nomad
                .latest_deployment(job)
                .await?
                .filter(|deployment| deployment.is_of(live));
            let as_live = body.surged(|group| Some(live.group(&group.name)?.surge?.extra));
            let forecast = nomad.plan(job, &as_live).await?;
            match latest {
                Some(latest) if !forecast.changed && latest.is_active() => {
                    return Ok(Submitted::Attached(live.clone()));
                }
                // Nomad would not retry it, or would only because another token counts as a change.
                Some(latest)
                    if !forecast.changed
                        && (latest.status == DeploymentStatus::Failed || live.is_surged()) =>
                {
                    return Ok(Submitted::Unchanged(live.clone()));
                }
                Some(latest) if latest.is_active() && !submission.supersede => bail!(
                    "deployment {} of {job} is still active ({}); promote or abort it, or pass \
                     --supersede to replace it",
                    short(&latest.id),
                    latest.description
                ),
                _ => {}
            }

            if let Some(extra) = submission
                .surge
                .filter(|_| forecast.changed && !forecast.replaced.is_empty())
            {
                ensure!(
                    body.job().kind == JobKind::Service,
                    "--surge works only for service jobs"
                );
                let replaced = || {
                    body.job()
                        .groups
                        .iter()
                        .filter(|group| forecast.replaced.contains(&group.name))
                };
                if let Some(group) = replaced().find(|group| group.max_parallel == 0) {
                    bail!(
                        "--surge needs a deployment, and group {:?} has max_parallel = 0",
                        group.name
                    );
                }
                body =
                    body.surged(|group| forecast.replaced.contains(&group.name).then_some(extra));
                let shortfalls = nomad
                    .plan(job, &body.without_canaries())
                    .await
                    .context("cannot add the extra instances")?
                    .shortfalls;
                if !shortfalls.is_empty() {
                    self.event(
                        "there is no room for the extra instances, so nothing was submitted",
                    );
                    return Ok(Submitted::Refused(Verdict::unplaced(shortfalls)));
                }
            }
        }
        self.register(&body, live.as_ref())
            .await
            .map(|(job, changed)| {
                if changed {
                    Submitted::New(job)
                } else {
                    Submitted::Unchanged(job)
                }
            })
    }

    /// Returns the version that `body` is in Nomad, and whether it is a new one.
    pub(super) async fn register(
        &self,
        body: &JobBody,
        live: Option<&Job>,
    ) -> anyhow::Result<(Job, bool)> {
        let receipt = self
            .nomad
            .register(&self.job, body, live)
            .await
            .context("Nomad did not take the job")?;
        let receipt = receipt.with_context(|| {
            format!(
                "someone else changed {} at the same moment, so nothing was submitted; try again",
                self.job
            )
        })?;
        let mut warnings = receipt.warnings();
        // The review has shown those that validation finds. Policies add theirs only now.
        if !warnings.is_empty()
            && let Ok(shown) = self.nomad.validate(&self.job, body).await
        {
            warnings.retain(|warning| !shown.warnings.contains(warning));
        }
        warnings
            .iter()
            .for_each(|warning| self.warn(nomad_says(warning)));
        // For an unchanged job, the receipt's index is not that of any version.
        let versions = self
            .insist(async || self.nomad.versions(&self.job).await)
            .await?;
        let mut jobs = versions.iter().map(JobBody::job);
        let new = jobs.find(|job| {
            job.modify_index == receipt.job_modify_index
                && live.is_none_or(|live| job.version > live.version)
        });
        match (new, live) {
            (Some(new), _) => Ok((new.clone(), true)),
            (None, Some(live)) => Ok((live.clone(), false)),
            (None, None) => bail!("{} was purged right after it was submitted", self.job),
        }
    }
}

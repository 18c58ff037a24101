//! `perch deploy`

use anyhow::bail;
use tokio::time::Instant;

use super::jobfile::JobFileArgs;
use super::output::Report;
use super::progress::Progress;
use super::rollout::RolloutArgs;
use super::steps::StepArgs;
use crate::diagnose::Intent;
use crate::model::Ending;
use crate::release::{Notice, Submission, review};

/// Submit a job, and follow it until its canaries are ready or its rollout has ended
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    file: JobFileArgs,

    /// Promote the canaries once they are ready, and follow to the end
    #[arg(long, conflicts_with = "no_promote")]
    promote: bool,

    /// Run this many extra instances during the update, so that none stops before its successor is
    /// healthy
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=10_000))]
    surge: Option<u64>,

    /// Keep the counts that the running groups have
    #[arg(long)]
    preserve_counts: bool,

    /// Replace a deployment that is still active
    #[arg(long)]
    supersede: bool,

    /// Deploy although `perch check` finds errors
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    pub(super) rollout: RolloutArgs,
    #[command(flatten)]
    steps: StepArgs,
}

impl Args {
    pub(super) async fn run(self) -> anyhow::Result<Report> {
        let (start, progress, steps) = (Instant::now(), Progress::new(), self.steps.steps()?);
        let deadline = start + self.rollout.timeout(steps.as_ref());
        let tell = |notice: Notice| progress.tell(notice);
        let Ok(loaded) = tokio::time::timeout_at(
            deadline,
            self.file.load(self.rollout.nomad.connect()?, &tell),
        )
        .await
        else {
            return Ok(Report::because(
                Ending::Timeout,
                "the job was not read in time, so nothing was submitted",
            ));
        };
        let (nomad, job, body) = loaded?;
        let mut release = self.rollout.release(nomad, job, &tell)?;
        release.rules.promote = self.promote || (steps.is_some() && !self.steps.no_promote);
        release.steps = steps;

        let submission = Submission {
            body,
            preserve_counts: self.preserve_counts,
            supersede: self.supersede,
            surge: self.surge,
        };
        let work = async {
            let errors = match review(
                &release.nomad,
                &release.traffic,
                &release.job,
                &submission.body,
                Intent {
                    surge: self.surge.is_some(),
                    steps: release.steps.is_some(),
                },
                &tell,
            )
            .await
            {
                Ok(review) => {
                    review
                        .warnings
                        .into_iter()
                        .for_each(|warning| tell(Notice::Warning(warning)));
                    Vec::from_iter(review.errors)
                }
                Err(error) if self.force => vec![format!("cannot check the job: {error:#}")],
                Err(error) => return Err(error),
            };
            if !errors.is_empty() && !self.force {
                bail!(
                    "nothing was submitted; mend this, or pass --force:\n  {}",
                    errors.join("\n  ")
                );
            }
            errors
                .into_iter()
                .for_each(|error| tell(Notice::Warning(error)));
            release.deploy(&submission).await
        };
        self.rollout.report(&release, start, work).await
    }
}

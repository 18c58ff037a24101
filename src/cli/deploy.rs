//! `perch deploy`

use tokio::time::Instant;

use super::jobfile::JobFileArgs;
use super::output::Report;
use super::progress::Progress;
use super::rollout::RolloutArgs;
use super::steps::StepArgs;
use crate::model::Ending;
use crate::plan::diagnose::Intent;
use crate::plan::rollout::{Goal, Submission};
use crate::run::release::{Deployable, Notice};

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
        let goal = Goal::Deploy(Submission {
            job: body.job().clone(),
            preserve_counts: self.preserve_counts,
            supersede: self.supersede,
            surge: self.surge,
        });
        let intent = Intent {
            surge: self.surge.is_some(),
            steps: steps.is_some(),
        };
        let mut runner = self.rollout.runner(nomad, job, &tell)?;
        runner.deployable = Some(Deployable {
            body,
            intent,
            preserve_counts: self.preserve_counts,
            force: self.force,
        });
        runner.steps = steps;
        let mut order = self.rollout.order(&runner, goal, None);
        order.rules.promote = self.promote || (intent.steps && !self.steps.no_promote);
        self.steps.apply(&mut order, runner.steps.as_ref());
        self.rollout.run(&runner, order, start).await
    }
}

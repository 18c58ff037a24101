//! `perch promote`

use tokio::time::Instant;

use super::options::Target;
use super::output::Report;
use super::progress::Progress;
use super::rollout::RolloutArgs;
use super::steps::StepArgs;
use crate::plan::rollout::Goal;
use crate::run::release::Notice;

/// Promote a job's canaries once they are ready, and follow to the end
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,

    /// Promote without regard to the agents and Consul's catalog
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    pub(super) rollout: RolloutArgs,
    #[command(flatten)]
    steps: StepArgs,
}

impl Args {
    pub(super) async fn run(self) -> anyhow::Result<Report> {
        let (start, progress) = (Instant::now(), Progress::new());
        let tell = |notice: Notice| progress.tell(notice);
        let mut runner =
            self.rollout
                .runner(self.rollout.nomad.connect()?, self.target.job(), &tell)?;
        runner.steps = self.steps.steps()?;
        let mut order = self
            .rollout
            .order(&runner, Goal::Follow, self.target.deployment);
        (order.rules.promote, order.rules.catalog) = (!self.steps.no_promote, !self.force);
        self.steps.apply(&mut order, runner.steps.as_ref());
        self.rollout.run(&runner, order, start).await
    }
}

//! `perch abort`

use tokio::time::Instant;

use super::options::{DrainArgs, Target};
use super::output::Report;
use super::progress::Progress;
use super::rollout::RolloutArgs;
use crate::plan::rollout::Goal;
use crate::run::release::Notice;

/// Withdraw the canaries' routes, let their traffic drain, and fail the deployment
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    drain: DrainArgs,

    #[command(flatten)]
    pub(super) rollout: RolloutArgs,
}

impl Args {
    pub(super) async fn run(self) -> anyhow::Result<Report> {
        let (start, progress) = (Instant::now(), Progress::new());
        let tell = |notice: Notice| progress.tell(notice);
        let runner =
            self.rollout
                .runner(self.rollout.nomad.connect()?, self.target.job(), &tell)?;
        let mut order = self
            .rollout
            .order(&runner, Goal::Abort, self.target.deployment);
        order.drain = self.drain.drain();
        self.rollout.run(&runner, order, start).await
    }
}

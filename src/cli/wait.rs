//! `perch wait`

use tokio::time::Instant;

use super::options::Target;
use super::output::Report;
use super::progress::Progress;
use super::rollout::RolloutArgs;
use crate::plan::rollout::Goal;
use crate::run::release::Notice;

/// Follow a job that something else submitted, as `deploy` would
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,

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
        let order = self
            .rollout
            .order(&runner, Goal::Follow, self.target.deployment);
        self.rollout.run(&runner, order, start).await
    }
}

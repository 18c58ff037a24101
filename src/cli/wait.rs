//! `perch wait`

use tokio::time::Instant;

use super::options::Target;
use super::output::Report;
use super::progress::Progress;
use super::rollout::RolloutArgs;
use crate::release::Notice;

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
        let progress = Progress::new();
        let tell = |notice: Notice| progress.tell(notice);
        let release =
            self.rollout
                .release(self.rollout.nomad.connect()?, self.target.job(), &tell)?;
        let work = release.wait(self.target.deployment.as_deref());
        self.rollout.report(&release, Instant::now(), work).await
    }
}

//! `perch promote`

use tokio::time::Instant;

use super::options::Target;
use super::output::Report;
use super::progress::Progress;
use super::rollout::RolloutArgs;
use super::steps::StepArgs;
use crate::release::Notice;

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
        let progress = Progress::new();
        let tell = |notice: Notice| progress.tell(notice);
        let mut release =
            self.rollout
                .release(self.rollout.nomad.connect()?, self.target.job(), &tell)?;
        (release.rules.promote, release.rules.catalog) = (!self.steps.no_promote, !self.force);
        release.steps = self.steps.steps()?;
        let work = release.wait(self.target.deployment.as_deref());
        self.rollout.report(&release, Instant::now(), work).await
    }
}

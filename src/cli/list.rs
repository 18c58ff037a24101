//! `perch list`

use super::options::Format;
use super::output::Report;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    pub(super) format: Format,
}

impl Args {
    pub(super) async fn run(self) -> anyhow::Result<Report> {
        anyhow::bail!("`perch list` is not built yet")
    }
}

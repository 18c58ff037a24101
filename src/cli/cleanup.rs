//! `perch cleanup`

use serde_json::json;

use super::connection::ConsulArgs;
use super::options::Format;
use super::output::{Report, note};
use crate::model::{Ending, counted};
use crate::run::release;

/// Remove perch's entries from this node's Consul agent, for uninstalling
///
/// Stop the perch agent first. Nomad is not needed.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Also remove a name's last passing instances
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    pub(super) format: Format,
    #[command(flatten)]
    consul: ConsulArgs,
}

impl Args {
    pub(super) async fn run(self) -> anyhow::Result<Report> {
        let mut removed = Vec::new();
        let tell = |id: &str| {
            note(format_args!("deregistered {id}"));
            removed.push(id.to_owned());
        };
        release::cleanup(&self.consul.connect()?, self.force, tell).await?;
        let ending = if removed.is_empty() {
            Ending::Unchanged
        } else {
            Ending::Complete
        };
        Ok(Report::new(
            ending,
            format!("removed {}", counted(removed.len() as u64, "registration")),
            json!({ "removed": removed }),
        ))
    }
}

//! `perch cleanup`

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use serde_json::json;

use super::connection::ConsulArgs;
use super::options::Format;
use super::output::{Report, note};
use crate::http::Index;
use crate::model::{Ending, Instance, Presence, counted};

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
        let consul = self.consul.connect()?;
        let local = consul.local().await?;
        let (agents, entries): (Vec<_>, Vec<_>) = local
            .instances
            .iter()
            .filter(|instance| instance.is_perchs())
            .partition(|instance| instance.name == Presence::NAME);
        ensure!(
            !agents.iter().any(|agent| agent.is_passing()),
            "a perch agent runs on this node and would put the entries back; stop it, and wait 5 \
             s for its check to fail"
        );

        let mut emptied = Vec::new();
        let serving: BTreeSet<_> = entries
            .iter()
            .filter(|entry| entry.is_passing() && !self.force)
            .map(|entry| &*entry.name)
            .collect();
        for name in serving {
            let stays = |other: &Instance| {
                other.is_passing()
                    && !(other.is_perchs() && Some(&other.node) == local.node.as_ref())
            };
            if !consul
                .instances(name, Index::default())
                .await?
                .0
                .iter()
                .any(stays)
            {
                emptied.push(name);
            }
        }
        if !emptied.is_empty() {
            bail!(
                "nothing was removed, because {} would have no passing instance left; opt the \
                 jobs out first, or pass --force",
                emptied.join(", ")
            );
        }

        let mut removed = Vec::new();
        for Instance { id, name, .. } in entries.into_iter().chain(agents) {
            consul.deregister(id, name).await?;
            note(format_args!("deregistered {id}"));
            removed.push(id);
        }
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

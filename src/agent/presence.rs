//! The agent's own entry, `perch-agent`, whose check passes only while the agent is in sync.

use std::time::Duration;

use tokio::sync::watch;
use tracing::info;

use super::Context;
use crate::http::Error;
use crate::model::{Presence, Registration};
use crate::reconcile::Config;

const BEAT: Duration = Duration::from_secs(2);

pub(super) async fn keep(context: Context, config: Config, mut synced: watch::Receiver<bool>) {
    let entry = Presence::registration(
        &context.node_id,
        &config.scope,
        config.prefixes.traefik_off(),
    );
    let check_id = Registration::check_id(&entry.id, 0);
    let mut servers = context.outages.line("reach a Nomad leader");
    let mut renewals = context.outages.line("renew the perch-agent check");
    let mut registered = false;
    loop {
        let next = tokio::time::Instant::now() + BEAT;
        // A Nomad client that has lost its servers holds blocking queries open, so their silence
        // proves nothing.
        match context.nomad.has_leader(BEAT).await {
            Ok(true) => servers.up(),
            Ok(false) => servers.down(&"the servers have no leader"),
            Err(error) => servers.down(&error),
        }

        let was_synced = *synced.borrow();
        let renewal = async {
            if !registered {
                register(&context, &entry).await?;
                renewals.up();
            }
            let outages = context.outages.current().join("; ");
            match (outages.is_empty(), was_synced) {
                // A restart that catches up within the TTL is never seen.
                (true, false) => Ok(()),
                (true, true) => context.consul.renew(&check_id, Ok(())).await,
                (false, _) => context.consul.renew(&check_id, Err(&outages)).await,
            }
        };
        let result: Result<(), Error> = renewal.await;
        registered = result.is_ok();
        if let Err(error) = result {
            renewals.down(&error);
        }

        if was_synced {
            tokio::time::sleep_until(next).await;
        } else {
            let _ = tokio::time::timeout_at(next, synced.wait_for(|&synced| synced)).await;
        }
    }
}

async fn register(context: &Context, entry: &Registration) -> Result<(), Error> {
    let local = context.consul.local().await?;
    if !local
        .instances
        .iter()
        .any(|instance| instance.id == entry.id && entry.is_met_by(instance))
    {
        context.consul.register(entry).await?;
        info!(service = entry.name, "announced the agent");
    }
    Ok(())
}

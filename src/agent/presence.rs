//! The agent's own entry, `perch-agent`, whose check passes only while the agent is in sync.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tracing::info;

use super::{Context, News};
use crate::http::Error;
use crate::model::{Presence, Registration};
use crate::watch::Backend;

const BEAT: Duration = Duration::from_secs(2);

pub(super) async fn keep(context: Context, mut synced: watch::Receiver<bool>) {
    let mut servers = context.line(
        Backend::Nomad,
        "read from a Nomad cluster that has a leader",
    );
    let mut renewals = context.line(Backend::Consul, "renew the perch-agent check");
    let namespaces = context.config.scope.named();
    let mut turn = 0;
    let mut announced = None;
    loop {
        let next = Instant::now() + BEAT;
        // Blocking queries stay silent both when a client has lost its servers and when a token
        // has lost a namespace. Each beat tries one namespace, and stays on one that fails.
        let namespace = namespaces.iter().cycle().nth(turn);
        let mut recovered = false;
        match context.nomad.probe(namespace.copied(), BEAT).await {
            Ok(true) => {
                recovered = servers.up();
                turn = (turn + 1) % namespaces.len().max(1);
            }
            Ok(false) => servers.down(&"the servers have no leader"),
            Err(error) => servers.down(&error),
        }

        let was_synced = *synced.borrow();
        let entry = registration(&context);
        let renewal = async {
            if announced.as_ref() != Some(&entry.meta) {
                announce(&context, &entry).await?;
                // The entry may have gone with the others, or the token may be a new one.
                context.send(News::Local);
                recovered |= renewals.up();
            }
            let outages = context.monitor.outages.current().join("; ");
            match (outages.is_empty(), was_synced) {
                // A restart that catches up within the TTL is never seen.
                (true, false) => Ok(()),
                (true, true) => context.consul.renew(&entry, Ok(()), BEAT).await,
                (false, _) => context.consul.renew(&entry, Err(&outages), BEAT).await,
            }
        };
        let result: Result<(), Error> = renewal.await;
        announced = result
            .inspect_err(|error| renewals.down(error))
            .ok()
            .map(|()| entry.meta);
        if recovered {
            context.send(News::Recovered);
        }

        if was_synced {
            context
                .monitor
                .outages
                .stamp(&[Backend::Nomad, Backend::Consul]);
            tokio::time::sleep_until(next).await;
        } else {
            let _ = tokio::time::timeout_at(next, synced.wait_for(|&synced| synced)).await;
        }
    }
}

/// If this fails, the check runs out and Consul reaps the entry.
pub(super) async fn withdraw(context: &Context) {
    let entry = registration(context);
    let _ = tokio::time::timeout(BEAT, context.consul.deregister(&entry.id, &entry.name)).await;
}

async fn announce(context: &Context, entry: &Registration) -> Result<(), Error> {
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

fn registration(context: &Context) -> Registration {
    let config = &context.config;
    let alloc = config.only.as_ref().map(|alloc| &*alloc.id);
    let mut entry = Presence::registration(
        &context.node_id,
        alloc,
        &config.scope,
        &config.routers.prefixes(),
        config.routers.unrouted(Vec::new()),
    );
    entry.sign(context.consul.credential().as_deref());
    entry
}

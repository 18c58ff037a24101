//! The agent's own entry, `perch-agent`, whose check passes only while the agent is in sync.

use std::time::Duration;

use tokio::sync::watch;
use tracing::info;

use super::Context;
use crate::http::Error;
use crate::model::{Check, Probe, Registration};
use crate::reconcile::Config;

const TTL: Duration = Duration::from_secs(5);
const BEAT: Duration = Duration::from_secs(2);

pub(super) async fn keep(context: Context, config: Config, mut synced: watch::Receiver<bool>) {
    let entry = registration(&context.node_id, &config);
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

fn registration(node_id: &str, config: &Config) -> Registration {
    let meta = [
        ("perch-format", "1".to_owned()),
        ("perch-node", node_id.to_owned()),
        (
            "perch-namespaces",
            config.scope.to_string().chars().take(512).collect(),
        ),
        ("perch-agent-version", env!("CARGO_PKG_VERSION").to_owned()),
    ];
    Registration {
        id: format!("perch-agent-{node_id}"),
        name: "perch-agent".into(),
        tags: vec![config.prefixes.traefik_off()],
        meta: meta
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value))
            .collect(),
        checks: vec![Check::new("in sync with Nomad and Consul", Probe::Ttl, TTL)],
        ..Registration::default()
    }
}

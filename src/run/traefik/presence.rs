//! The entry `perch-traefik`, whose check passes only while the file is up to date.
//!
//! It is a courtesy. A token that may not write it keeps the file all the same.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::clients::consul::Consul;
use crate::clients::http::Error;
use crate::model::Registration;
use crate::run::retry::Outages;

const BEAT: Duration = Duration::from_secs(2);
/// After a refusal, which Consul logs each time.
const REFUSED_PAUSE: Duration = Duration::from_secs(60);

/// `written` turns true once the file has been brought up to date for the first time.
pub(super) async fn keep(
    consul: Consul,
    entry: Registration,
    outages: Outages,
    mut written: watch::Receiver<bool>,
) {
    let _ = written.wait_for(|&written| written).await;
    let (mut announced, mut failing) = (None, false);
    loop {
        let mut next = Instant::now() + BEAT;
        let mut entry = entry.clone();
        entry.sign(consul.credential().as_deref());
        let beat = async {
            if announced.as_ref() != Some(&entry.meta) {
                consul.register(&entry).await?;
                info!(service = entry.name, "announced itself");
            }
            let troubles = outages.current().join("; ");
            let verdict = troubles.is_empty().then_some(()).ok_or(&*troubles);
            consul.renew(&entry, verdict, BEAT).await
        };
        let result: Result<(), Error> = beat.await;
        if let Err(error) = &result {
            if !failing {
                let cause = error.to_string();
                warn!(
                    cause,
                    "cannot show in Consul; commands will need --traefik-api"
                );
            }
            if error.is(reqwest::StatusCode::FORBIDDEN, "") {
                next += REFUSED_PAUSE;
            }
        }
        failing = result.is_err();
        announced = result.ok().map(|()| entry.meta);
        tokio::time::sleep_until(next).await;
    }
}

/// If this fails, the check runs out and Consul reaps the entry.
pub(super) async fn deregister(consul: &Consul, entry: &Registration) {
    let _ = tokio::time::timeout(BEAT, consul.deregister(&entry.id, &entry.name)).await;
}

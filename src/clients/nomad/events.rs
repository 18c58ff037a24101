//! The event stream, for changes to Nomad's service registry. They do not wake a node's listing.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;

use super::Nomad;
use crate::clients::http::{Cause, Error, Index, Reply, null_as_default};

/// Nomad sends a heartbeat every 30 s.
const PATIENCE: Duration = Duration::from_secs(40);

impl Nomad {
    /// Returns once the subscription is in force, so that a later read misses nothing. Each key is
    /// the ID of a source or of a job.
    pub(crate) async fn service_events(
        &self,
        namespace: &str,
        keys: &BTreeSet<String>,
    ) -> Result<ServiceEvents, Error> {
        let mut request = self.read(namespace, &["event", "stream"]);
        // A topic filter cannot hold a colon, and `*` works only alone.
        if keys.iter().any(|key| key.contains(':')) {
            request = request.query("topic", "Service:*");
        } else {
            for key in keys {
                request = request.query("topic", format!("Service:{key}"));
            }
        }
        let mut events = ServiceEvents {
            reply: request.send().await?,
            buffer: Vec::new(),
        };
        events.next().await?;
        Ok(events)
    }
}

pub(crate) struct ServiceEvents {
    reply: Reply,
    buffer: Vec<u8>,
}

/// A service of this allocation was registered, changed or deregistered.
pub(crate) struct ServiceEvent {
    pub(crate) alloc: String,
    pub(crate) node: String,
    /// Nomad sends an event before it commits the change, and possibly from a server that is ahead
    /// of the leader. A read shows the change only if its index has reached this one.
    pub(crate) index: Index,
}

impl ServiceEvents {
    /// The next batch, which is empty for a heartbeat.
    pub(crate) async fn next(&mut self) -> Result<Vec<ServiceEvent>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Batch {
            #[serde(default, deserialize_with = "null_as_default")]
            events: Vec<Event>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Event {
            index: Index,
            payload: Payload,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Payload {
            service: Service,
        }
        #[derive(Deserialize)]
        struct Service {
            #[serde(rename = "AllocID")]
            alloc: String,
            #[serde(rename = "NodeID")]
            node: String,
        }

        loop {
            if let Some(end) = self.buffer.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.buffer.drain(..=end).collect();
                let batch: Batch = self.reply.parse(&line)?;
                let event = |Event { index, payload }| ServiceEvent {
                    alloc: payload.service.alloc,
                    node: payload.service.node,
                    index,
                };
                return Ok(batch.events.into_iter().map(event).collect());
            }
            let chunk = self.reply.chunk(PATIENCE).await?;
            self.buffer
                .extend(chunk.ok_or_else(|| self.reply.error(Cause::Closed))?);
            self.reply.bound(&self.buffer)?;
        }
    }
}

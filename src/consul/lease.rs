//! Holding a job's split with a session, so that it lapses if its holder dies.

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::Consul;
use crate::http::Error;
use crate::model::{JobRef, Split, StoredSplit};

const RIGHT: &str = "session:write on the Consul agent's node";

impl Consul {
    /// Consul ends it between 10 and 20 s after its last renewal.
    pub(crate) async fn open_session(&self, name: &str) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Session {
            #[serde(rename = "ID")]
            id: String,
        }
        // No checks: the health of whichever agent was asked says nothing about the holder.
        let body = json!({
            "Name": name,
            "TTL": "10s",
            "LockDelay": "1ms",
            "Behavior": "release",
            "Checks": [],
            "NodeChecks": [],
        });
        let session: Session = self
            .http
            .put(&["session", "create"])
            .body(&body)
            .needs(RIGHT)
            .json()
            .await?;
        Ok(session.id)
    }

    /// `action` is `renew` or `destroy`. A session that has ended is no error.
    pub(crate) async fn session(&self, action: &str, id: &str) -> Result<(), Error> {
        let request = self.http.put(&["session", action, id]).needs(RIGHT);
        request.send_allowing(StatusCode::NOT_FOUND).await.map(drop)
    }

    /// Returns false, having written nothing, if another session holds the key.
    pub(crate) async fn hold_split(
        &self,
        job: &JobRef,
        split: &Split,
        session: &str,
    ) -> Result<bool, Error> {
        let key = StoredSplit::key(job);
        let request = self
            .http
            .put(&["kv", &key])
            .query("acquire", session)
            .body(split);
        request.needs(format!("key:write on {key:?}")).json().await
    }
}

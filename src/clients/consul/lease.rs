//! Holding a job's split with a session, so that it lapses if its holder dies.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::Consul;
use crate::clients::http::{Cause, Error};
use crate::model::{JobRef, Revision, Split, StoredSplit};

const RIGHT: &str = "session:write on the Consul agent's node";

/// What becomes of a session's keys when it ends.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AtEnd {
    Release,
    Delete,
}

impl Consul {
    /// Consul ends it between 10 and 20 s after its last renewal.
    pub(crate) async fn open_session(&self, name: &str, at_end: AtEnd) -> Result<String, Error> {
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
            "Behavior": at_end,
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

    /// Returns false if the session has ended.
    pub(crate) async fn renew_session(&self, id: &str) -> Result<bool, Error> {
        let request = self.http.put(&["session", "renew", id]).needs(RIGHT);
        let reply = request.send_allowing(StatusCode::NOT_FOUND).await?;
        Ok(reply.status() != StatusCode::NOT_FOUND)
    }

    pub(crate) async fn end_session(&self, id: &str) -> Result<(), Error> {
        let request = self.http.put(&["session", "destroy", id]).needs(RIGHT);
        request.send_allowing(StatusCode::NOT_FOUND).await.map(drop)
    }

    /// Returns false, having written nothing, if the key has changed since `read` or another
    /// session holds it. Only a transaction can ask for both.
    pub(crate) async fn hold_split(
        &self,
        job: &JobRef,
        split: &Split,
        read: Revision,
        session: &str,
    ) -> Result<bool, Error> {
        let key = StoredSplit::key(job);
        let value = BASE64_STANDARD.encode(serde_json::to_string(split).unwrap_or_default());
        let unchanged = match read {
            Revision(0) => json!({ "Verb": "check-not-exists" }),
            Revision(index) => json!({ "Verb": "check-index", "Index": index }),
        };
        let lock = json!({ "Verb": "lock", "Value": value, "Session": session });
        let operations = [unchanged, lock].map(|fields| self.operation(&key, fields));
        let right = format!("key:write on {key:?}");
        let request = self.http.put(&["txn"]).body(&operations).needs(&right);
        let mut reply = request.send_allowing(StatusCode::CONFLICT).await?;
        if reply.status() != StatusCode::CONFLICT {
            return Ok(true);
        }
        // A refusal comes as a conflict too.
        match String::from_utf8_lossy(&reply.bytes().await?).contains("Permission denied") {
            true => Err(reply.error(Cause::Refused {
                status: StatusCode::FORBIDDEN,
                message: "Permission denied".into(),
                needs: Some(right),
            })),
            false => Ok(false),
        }
    }
}

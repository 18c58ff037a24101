//! Consul's key-value store.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Consul, FILTERED};
use crate::clients::http::{Cause, Error, Index, Request};
use crate::model::Revision;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Pair {
    pub(super) key: String,
    value: Option<String>,
    modify_index: u64,
    session: Option<String>,
}

impl Pair {
    pub(super) fn value(&self) -> Vec<u8> {
        let value = BASE64_STANDARD.decode(self.value.as_deref().unwrap_or_default());
        value.unwrap_or_default()
    }

    pub(super) fn revision(&self) -> Revision {
        Revision(self.modify_index)
    }

    pub(super) fn session(&self) -> Option<&str> {
        self.session.as_deref().filter(|id| !id.is_empty())
    }
}

impl Consul {
    pub(super) async fn pair(
        &self,
        key: &str,
        index: Index,
    ) -> Result<(Option<Pair>, Index), Error> {
        let (mut pairs, index) = list(self.read(&["kv", key]).after(index), "read", key).await?;
        Ok((pairs.pop(), index))
    }

    /// In the order of their keys.
    pub(super) async fn pairs_under(
        &self,
        prefix: &str,
        index: Index,
    ) -> Result<(Vec<Pair>, Index), Error> {
        let request = self.read(&["kv", prefix]).query("recurse", true);
        list(request.after(index), "list", prefix).await
    }

    pub(super) async fn keys_under(&self, prefix: &str) -> Result<Vec<String>, Error> {
        let request = self.read(&["kv", prefix]).query("keys", true);
        Ok(list(request, "list", prefix).await?.0)
    }

    /// Returns false, having written nothing, if the key has changed since `read`.
    pub(super) async fn compare_and_set(
        &self,
        key: &str,
        value: &impl Serialize,
        read: Revision,
    ) -> Result<bool, Error> {
        let request = self.http.put(&["kv", key]).query("cas", read.0).body(value);
        request.needs(format!("key:write on {key:?}")).json().await
    }

    pub(super) async fn delete(&self, key: &str) -> Result<(), Error> {
        let request = self.http.request(Method::DELETE, &["kv", key]);
        let request = request.needs(format!("key:write on {key:?}"));
        request.send().await.map(drop)
    }
}

/// `verb` is the right that it takes. With `enable_key_list_policy`, `read` does not cover a listing.
async fn list<T: DeserializeOwned>(
    request: Request<'_>,
    verb: &str,
    key: &str,
) -> Result<(Vec<T>, Index), Error> {
    // Policies grant the whole of `perch/v1/<kind>/`, or one namespace in it.
    let prefix = String::from_iter(key.split_inclusive('/').take(3));
    let right = format!("key:{verb} on the prefix {prefix:?}");
    let reply = request
        .needs(&right)
        .send_allowing(StatusCode::NOT_FOUND)
        .await?;
    if reply.header(FILTERED).is_some() {
        return Err(reply.error(Cause::Filtered(right)));
    }
    let index = reply.index();
    if reply.status() == StatusCode::NOT_FOUND {
        return Ok((Vec::new(), index));
    }
    Ok((reply.json().await?, index))
}

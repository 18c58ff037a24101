//! Splits in Consul's key-value store.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::StatusCode;
use serde::Deserialize;

use super::{Consul, FILTERED};
use crate::http::{Cause, Error, Index, Request};
use crate::model::{JobRef, Split, StoredSplit};

/// The state of a key when it was read. The default is that of a key that does not exist.
#[derive(Clone, Copy, Default)]
pub(crate) struct Revision(u64);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Pair {
    key: String,
    value: Option<String>,
    modify_index: u64,
    session: Option<String>,
}

impl Pair {
    fn split(&self) -> StoredSplit {
        let value = BASE64_STANDARD.decode(self.value.as_deref().unwrap_or_default());
        let mut stored = StoredSplit::parse(&self.key, &value.unwrap_or_default());
        if self.session.as_deref().is_none_or(str::is_empty) {
            stored.lapse();
        }
        stored
    }
}

impl Consul {
    pub(crate) async fn split(
        &self,
        job: &JobRef,
        index: Index,
    ) -> Result<((StoredSplit, Revision), Index), Error> {
        let (pairs, index) =
            pairs(self.http.get(&["kv", &StoredSplit::key(job)]).after(index)).await?;
        let found = pairs
            .first()
            .map(|pair| (pair.split(), Revision(pair.modify_index)));
        Ok((found.unwrap_or_default(), index))
    }

    /// All splits, by key.
    pub(crate) async fn splits(
        &self,
        index: Index,
    ) -> Result<(BTreeMap<String, StoredSplit>, Index), Error> {
        let request = self
            .http
            .get(&["kv", StoredSplit::PREFIX])
            .query("recurse", true);
        let (pairs, index) = pairs(request.after(index)).await?;
        Ok((
            pairs
                .iter()
                .map(|pair| (pair.key.clone(), pair.split()))
                .collect(),
            index,
        ))
    }

    /// Returns false, having written nothing, if the key has changed since `read`.
    pub(crate) async fn set_split(
        &self,
        job: &JobRef,
        split: &Split,
        read: Revision,
    ) -> Result<bool, Error> {
        let key = StoredSplit::key(job);
        let request = self
            .http
            .put(&["kv", &key])
            .query("cas", read.0)
            .body(split);
        request.needs(format!("key:write on {key:?}")).json().await
    }
}

async fn pairs(request: Request<'_>) -> Result<(Vec<Pair>, Index), Error> {
    let right = format!("key:read on the prefix {:?}", StoredSplit::PREFIX);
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

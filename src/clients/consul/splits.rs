//! Splits in Consul's key-value store.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Method, StatusCode};
use serde::Deserialize;

use super::{Consul, FILTERED};
use crate::clients::http::{Cause, Error, Index, Request};
use crate::model::{JobRef, Revision, Share, Split, StoredSplit};

/// A job's key, with all that a writer must know of it.
#[derive(Default)]
pub(crate) struct SplitKey {
    pub(crate) split: StoredSplit,
    pub(crate) revision: Revision,
    pub(crate) session: Option<String>,
    /// It was stored under a session that has ended.
    pub(crate) lapsed: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Pair {
    key: String,
    value: Option<String>,
    modify_index: u64,
    session: Option<String>,
}

impl Pair {
    fn read(&self) -> SplitKey {
        let value = BASE64_STANDARD.decode(self.value.as_deref().unwrap_or_default());
        let mut split = StoredSplit::parse(&self.key, &value.unwrap_or_default());
        let session = self.session.clone().filter(|id| !id.is_empty());
        SplitKey {
            lapsed: session.is_none() && split.lapse(),
            split,
            revision: Revision(self.modify_index),
            session,
        }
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
            .map(|pair| (pair.read().split, Revision(pair.modify_index)));
        Ok((found.unwrap_or_default(), index))
    }

    pub(crate) async fn split_key(&self, job: &JobRef) -> Result<SplitKey, Error> {
        self.key(&StoredSplit::key(job)).await
    }

    /// The deployment that perch has noted as paused by itself.
    pub(crate) async fn paused(&self, job: &JobRef) -> Result<Option<String>, Error> {
        Ok(
            match self.key(&StoredSplit::note_key(job, "paused")).await?.split {
                StoredSplit::Valid(note) => Some(note.deployment),
                _ => None,
            },
        )
    }

    pub(crate) async fn note_pause(
        &self,
        job: &JobRef,
        deployment: Option<&str>,
    ) -> Result<(), Error> {
        let key = StoredSplit::note_key(job, "paused");
        let request = match deployment {
            Some(id) => self
                .http
                .put(&["kv", &key])
                .body(&Split::new(id, Share::NONE)),
            None => self.http.request(Method::DELETE, &["kv", &key]),
        };
        request
            .needs(format!("key:write on {key:?}"))
            .send()
            .await
            .map(drop)
    }

    /// Returns whether the caller is the first to mean to replace the job's version with `index`.
    pub(crate) async fn claim(&self, job: &JobRef, index: u64) -> Result<bool, Error> {
        let key = StoredSplit::note_key(job, "submitting");
        let (before, claim) = (
            self.key(&key).await?,
            Split::new(&format!("after-{index}"), Share::NONE),
        );
        if before.split.of(&claim.deployment) == Ok(Some(&claim)) {
            return Ok(false);
        }
        self.compare_and_set(&key, &claim, before.revision).await
    }

    async fn key(&self, key: &str) -> Result<SplitKey, Error> {
        let (pairs, _) = pairs(self.http.get(&["kv", key])).await?;
        Ok(pairs.first().map(Pair::read).unwrap_or_default())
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
                .map(|pair| (pair.key.clone(), pair.read().split))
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
        self.compare_and_set(&StoredSplit::key(job), split, read)
            .await
    }

    async fn compare_and_set(
        &self,
        key: &str,
        split: &Split,
        read: Revision,
    ) -> Result<bool, Error> {
        let request = self.http.put(&["kv", key]).query("cas", read.0).body(split);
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

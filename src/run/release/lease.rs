//! The Consul session under which a run holds a job's share.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Context;

use crate::clients::consul::Consul;
use crate::clients::http::Error;
use crate::model::JobRef;
use crate::run::retry::Task;

const RENEWAL: Duration = Duration::from_secs(3);

/// Dropping it stops the renewals, and the share falls to 0% when the session runs out.
#[derive(Default)]
pub(super) struct Lease(RefCell<Option<(String, Task)>>);

impl Lease {
    pub(super) fn session(&self) -> Option<String> {
        self.0.borrow().as_ref().map(|(id, _)| id.clone())
    }

    /// A session that is alive: the one so far, or else a new one.
    pub(super) async fn open(&self, consul: &Consul, job: &JobRef) -> Result<String, Error> {
        if let Some(id) = self.session()
            && consul.renew_session(&id).await?
        {
            return Ok(id);
        }
        let id = consul
            .open_session(&format!("perch rollout of {job}"))
            .await?;
        let (consul, session) = (consul.clone(), id.clone());
        let renewing = Task::spawn(async move {
            loop {
                let renewal = tokio::time::timeout(RENEWAL, consul.renew_session(&session));
                let _ = tokio::join!(renewal, tokio::time::sleep(RENEWAL));
            }
        });
        self.0.replace(Some((id.clone(), renewing)));
        Ok(id)
    }

    pub(super) async fn end(&self, consul: &Consul) -> anyhow::Result<()> {
        let Some((id, _)) = self.0.take() else {
            return Ok(());
        };
        let ended = tokio::time::timeout(RENEWAL, consul.end_session(&id)).await;
        Ok(ended.context("Consul does not answer")??)
    }
}

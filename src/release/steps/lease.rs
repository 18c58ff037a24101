//! One rollout's hold on a job's share.

use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure};

use crate::http::Index;
use crate::model::{Share, Split};
use crate::release::Release;
use crate::watch::Task;

const RENEWAL: Duration = Duration::from_secs(3);
/// Long enough for the session of a killed rollout to end.
const PATIENCE: Duration = Duration::from_secs(25);

/// Dropping it stops the renewals, and the share falls to 0 when the session ends.
pub(super) struct Lease {
    session: String,
    pub(super) split: Split,
    _renewing: Task,
}

impl Release<'_> {
    /// Takes over at 0%, and remembers how far an earlier rollout of the deployment came.
    pub(super) async fn lease(&self, deployment: &str) -> anyhow::Result<Lease> {
        let consul = &self.traffic.consul;
        let session = self
            .insist(async || {
                consul
                    .open_session(&format!("perch rollout of {}", self.job))
                    .await
            })
            .await?;
        let (client, id) = (consul.clone(), session.clone());
        let _renewing = Task::spawn(async move {
            loop {
                let _ = tokio::join!(
                    tokio::time::timeout(RENEWAL, client.session("renew", &id)),
                    tokio::time::sleep(RENEWAL)
                );
            }
        });

        let (start, mut told) = (Instant::now(), false);
        loop {
            let ((stored, _), _) = self
                .insist(async || consul.split(&self.job, Index::default()).await)
                .await?;
            let passed = stored
                .of(deployment)
                .map_err(|why| anyhow!("{why}"))?
                .and_then(|before| before.passed);
            let split = Split {
                leased: true,
                passed,
                ..Split::new(deployment, Share::NONE)
            };
            if self
                .insist(async || consul.hold_split(&self.job, &split, &session).await)
                .await?
            {
                return Ok(Lease {
                    session,
                    split,
                    _renewing,
                });
            }
            if start.elapsed() > PATIENCE {
                bail!(
                    "another rollout is driving {}; let it finish, or stop it first",
                    self.job
                );
            }
            if !std::mem::replace(&mut told, true) {
                self.event("another rollout holds the share; waiting in case it was killed");
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    pub(super) async fn rewrite(
        &self,
        lease: &mut Lease,
        change: impl FnOnce(&mut Split),
    ) -> anyhow::Result<()> {
        self.verify_lease(lease).await?;
        change(&mut lease.split);
        let held = self
            .insist(async || {
                self.traffic
                    .consul
                    .hold_split(&self.job, &lease.split, &lease.session)
                    .await
            })
            .await?;
        ensure!(held, "another rollout has taken over {}", self.job);
        Ok(())
    }

    /// Whoever sets the share by hand, or aborts, has the last word.
    pub(super) async fn verify_lease(&self, lease: &Lease) -> anyhow::Result<()> {
        let ((stored, _), _) = self
            .insist(async || self.traffic.consul.split(&self.job, Index::default()).await)
            .await?;
        let intact = stored.of(&lease.split.deployment) == Ok(Some(&lease.split));
        ensure!(
            intact,
            "the rollout no longer holds the share: someone changed it, or its session lapsed; \
             the deployment was left as it is"
        );
        Ok(())
    }

    /// If this fails, the session ends by itself.
    pub(super) async fn end_lease(&self, lease: Lease) {
        let _ = self.traffic.consul.session("destroy", &lease.session).await;
    }
}

//! Setting a job's share, and seeing the load balancers apply it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{anyhow, bail};
use serde::Serialize;

use crate::consul::Consul;
use crate::http::Index;
use crate::model::{JobRef, Placement, Share, Split, StoredSplit};
use crate::routing::{Catalog, Pool, RouterKind, Routers, Witness};
use crate::traefik::TraefikApi;

const POLL: Duration = Duration::from_millis(20);

pub(crate) struct Traffic {
    pub(crate) consul: Consul,
    pub(crate) routers: Routers,
    pub(crate) traefik: Option<TraefikApi>,
}

/// One of a job's stable names, as routing sees it.
#[derive(Serialize)]
pub(crate) struct Service {
    pub(crate) name: String,
    /// The load balancers that send it requests by share.
    pub(crate) routed_by: Vec<RouterKind>,
    pub(crate) passing_canaries: usize,
    /// `perch_share`, if it has canaries.
    #[serde(skip)]
    pub(crate) starting_share: Option<Share>,
}

impl Traffic {
    /// Every name under which one of `allocs` has an entry.
    pub(crate) async fn catalog(&self, allocs: &[Placement]) -> anyhow::Result<Catalog> {
        let allocs: BTreeSet<_> = allocs.iter().map(|placed| &*placed.id).collect();
        let (survey, _) = self.consul.survey(Index::default()).await?;
        Ok(self
            .consul
            .catalog(survey.names_of(|alloc| allocs.contains(alloc)))
            .await?)
    }

    pub(crate) async fn services(&self, catalog: &Catalog) -> anyhow::Result<Vec<Service>> {
        let mut services = Vec::new();
        for pool in Pool::all(catalog) {
            let routed_by = self.routers.routed_by(&pool, &self.witness(&pool).await?);
            services.push(Service {
                name: pool.name.to_owned(),
                routed_by,
                passing_canaries: pool
                    .canaries
                    .iter()
                    .flat_map(|canaries| canaries.passing())
                    .count(),
                starting_share: pool.canaries.map(|canaries| canaries.candidacy.share),
            });
        }
        Ok(services)
    }

    /// Fails unless a share would move some of `job`'s traffic.
    pub(crate) fn require_routing(job: &JobRef, services: &[Service]) -> anyhow::Result<()> {
        match services {
            [] => bail!("{job} has no promoted perch instance in Consul; `perch status` tells why"),
            [Service { name, .. }, ..]
                if services.iter().all(|service| service.routed_by.is_empty()) =>
            {
                bail!("nothing routes {name} by share; {}", Routers::advice(name))
            }
            _ => Ok(()),
        }
    }

    /// Returns what was set for the same deployment before.
    pub(crate) async fn set(&self, job: &JobRef, split: &Split) -> anyhow::Result<Option<Split>> {
        let ((stored, revision), _) = self.consul.split(job, Index::default()).await?;
        let before = stored
            .of(&split.deployment)
            .map_err(|why| anyhow!("{why}"))?;
        if split.share != Share::NONE && before.is_some_and(|before| before.leased) {
            bail!(
                "a gradual rollout is driving the share of {job}; stop it first, or set the share \
                 to 0"
            );
        }
        if before != Some(split) && !self.consul.set_split(job, split, revision).await? {
            bail!(
                "someone else changed the share of {job} at the same moment; see `perch status`, \
                 then try again"
            );
        }
        Ok(before.cloned())
    }

    /// Waits until Fabio's weights are in the catalog, and Traefik runs its own if it can be asked.
    /// Keeps `lacking` up to date, for a caller that gives up.
    pub(crate) async fn confirm(&self, catalog: &Catalog, split: &Split, lacking: &mut String) {
        let stored = StoredSplit::Valid(split.clone());
        loop {
            match self.check(catalog.keys().cloned().collect(), &stored).await {
                Ok(()) => return,
                Err(error) => *lacking = format!("{error:#}"),
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn check(&self, names: Vec<String>, stored: &StoredSplit) -> anyhow::Result<()> {
        for pool in Pool::all(&self.consul.catalog(names).await?) {
            let witness = self.witness(&pool).await?;
            let confirmed = self.routers.confirm(&pool, stored, &witness);
            confirmed.map_err(anyhow::Error::msg)?;
        }
        Ok(())
    }

    async fn witness(&self, pool: &Pool<'_>) -> anyhow::Result<Witness> {
        let traefik = match &self.traefik {
            Some(api) => Some(api.look_up(self.routers.lookups(pool)).await?),
            None => None,
        };
        Ok(Witness { traefik })
    }
}

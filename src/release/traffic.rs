//! Setting a job's share, and seeing what the load balancers do with it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{anyhow, bail};
use serde::Serialize;

use crate::consul::Consul;
use crate::http::{Error, Index};
use crate::model::{JobRef, Placement, Prefixes, Share, Split, StoredSplit};
use crate::routing::{Catalog, Pool, Reading, RouterKind, Routers, Witness};
use crate::traefik::TraefikApi;

const POLL: Duration = Duration::from_millis(20);

pub(crate) struct Traffic {
    pub(crate) consul: Consul,
    /// Those given as flags. The agents tell their own.
    pub(crate) prefixes: Prefixes,
    pub(crate) traefik: Option<TraefikApi>,
}

/// A job's routing at one moment.
#[derive(Default)]
pub(crate) struct Observation {
    pub(crate) routers: Routers,
    pub(crate) catalog: Catalog,
    pub(crate) witness: Witness,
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
    /// Some promoted instance can take a request.
    #[serde(skip)]
    pub(crate) is_served: bool,
    #[serde(skip)]
    pub(crate) reading: Reading,
}

impl Observation {
    pub(crate) fn services(&self) -> Vec<Service> {
        let service = |pool: Pool| {
            let reading = self.routers.read(&pool, &self.witness);
            let canaries = pool.canaries.as_ref();
            Service {
                name: pool.name.to_owned(),
                routed_by: reading.routed_by(),
                passing_canaries: canaries.map_or(0, |canaries| canaries.passing().count()),
                starting_share: canaries.map(|canaries| canaries.candidacy.share),
                is_served: pool.is_served(),
                reading,
            }
        };
        Pool::all(&self.catalog).into_iter().map(service).collect()
    }

    /// The names whose canaries get requests under `split`, or may for all that can be told.
    pub(crate) fn still_split(&self, split: &Split) -> Vec<String> {
        let stored = StoredSplit::Valid(split.clone());
        let mut pools = Pool::all(&self.catalog);
        pools.retain(|pool| self.routers.share(pool, &stored, &self.witness) != Some(Share::NONE));
        pools.iter().map(|pool| pool.name.to_owned()).collect()
    }
}

impl Service {
    /// How its canaries get production's requests whatever their share, if they do.
    pub(crate) fn intrusion(&self) -> Option<String> {
        Some(format!(
            "{}: {}",
            self.name,
            self.reading.certain_intrusion()?
        ))
    }
}

impl Traffic {
    /// What Consul shows of the job that has `allocs`, and what Traefik's API does.
    pub(crate) async fn observe(&self, allocs: &[Placement]) -> Result<Observation, Error> {
        let mut observation = self.observe_consul(allocs).await?;
        self.ask_traefik(&mut observation).await?;
        Ok(observation)
    }

    pub(crate) async fn observe_consul(&self, allocs: &[Placement]) -> Result<Observation, Error> {
        let ids: BTreeSet<_> = allocs.iter().map(|placed| &*placed.id).collect();
        let (survey, _) = self.consul.survey(Index::default()).await?;
        let canaries = allocs.iter().filter(|placed| placed.canary);
        let canaries = canaries.map(|placed| placed.id.clone()).collect();
        self.observe_names(survey.names_of(|alloc| ids.contains(alloc)), canaries)
            .await
    }

    /// `canaries` are the allocations that Nomad has as such.
    pub(crate) async fn observe_names(
        &self,
        names: Vec<String>,
        canaries: BTreeSet<String>,
    ) -> Result<Observation, Error> {
        let consul = &self.consul;
        let (agents, keepers, (names, _), catalog) = tokio::try_join!(
            consul.agents(),
            consul.keepers(),
            consul.names(Index::default()),
            self.catalog(names),
        )?;
        Ok(Observation {
            routers: Routers::learned(&self.prefixes, &agents),
            catalog,
            witness: Witness {
                names,
                keepers,
                canaries,
                traefik: None,
            },
        })
    }

    pub(crate) async fn ask_traefik(&self, observation: &mut Observation) -> Result<(), Error> {
        if let Some(api) = &self.traefik {
            let pools = Pool::all(&observation.catalog);
            let lookups = pools
                .iter()
                .flat_map(|pool| observation.routers.lookups(pool));
            observation.witness.traefik = Some(api.look_up(lookups.collect()).await?);
        }
        Ok(())
    }

    /// The instances of `names`, and of their sources.
    pub(crate) async fn catalog(&self, names: Vec<String>) -> Result<Catalog, Error> {
        let mut catalog = self.consul.catalog(names).await?;
        let mut sources = Pool::source_names(catalog.values().flatten());
        sources.retain(|name| !catalog.contains_key(name));
        catalog.extend(self.consul.catalog(Vec::from_iter(sources)).await?);
        Ok(catalog)
    }

    /// Fails unless a share would decide how much of `job`'s traffic the canaries get.
    pub(crate) fn require_routing(job: &JobRef, services: &[Service]) -> anyhow::Result<()> {
        if let Some(intrusion) = services.iter().find_map(Service::intrusion) {
            bail!("no share can hold for {intrusion}");
        }
        match services {
            [] => bail!("{job} has no promoted perch instance in Consul; `perch status` tells why"),
            [Service { name, reading, .. }, ..]
                if services.iter().all(|service| service.routed_by.is_empty()) =>
            {
                bail!("nothing routes {name} by share: {}", reading.why_unsplit())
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

    /// Waits until the load balancers run `split`, as far as they can be seen. Keeps `observation`
    /// and `lacking` up to date, for a caller that gives up.
    pub(crate) async fn confirm(
        &self,
        observation: &mut Observation,
        split: &Split,
        lacking: &mut String,
    ) {
        let stored = StoredSplit::Valid(split.clone());
        while let Err(error) = self.check(observation, &stored).await {
            *lacking = format!("{error:#}");
            tokio::time::sleep(POLL).await;
        }
    }

    async fn check(&self, seen: &mut Observation, stored: &StoredSplit) -> anyhow::Result<()> {
        let names = seen.catalog.keys().cloned().collect();
        (seen.catalog, seen.witness.keepers) =
            tokio::try_join!(self.catalog(names), self.consul.keepers())?;
        self.ask_traefik(seen).await?;
        for pool in Pool::all(&seen.catalog) {
            let confirmed = seen.routers.confirm(&pool, stored, &seen.witness);
            confirmed.map_err(anyhow::Error::msg)?;
        }
        Ok(())
    }
}

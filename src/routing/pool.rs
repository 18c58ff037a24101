//! A stable name's instances, with the canaries that may take a share of its requests.

use std::collections::BTreeMap;

use super::Routers;
use super::traefik::Weighted;
use crate::model::{Candidacy, Instance, JobRef, Owner, Role, Share, StoredSplit};

/// Instances by Consul name.
pub(crate) type Catalog = BTreeMap<String, Vec<Instance>>;

pub(crate) struct Pool<'a> {
    pub(crate) name: &'a str,
    /// The promoted instance whose tags stand for all: the newest of the healthiest.
    pub(crate) model: &'a Instance,
    pub(crate) canaries: Option<Canaries<'a>>,
}

/// The canaries of one deployment.
pub(crate) struct Canaries<'a> {
    pub(crate) job: JobRef,
    pub(crate) candidacy: Candidacy,
    pub(crate) instances: Vec<&'a Instance>,
}

impl<'a> Pool<'a> {
    pub(crate) fn all(catalog: &'a Catalog) -> Vec<Self> {
        let mut promoted = BTreeMap::<&str, Vec<(&Instance, Owner)>>::new();
        let mut canaries = BTreeMap::<String, Vec<(&Instance, Owner, Candidacy)>>::new();
        for instance in catalog.values().flatten() {
            match (instance.owner(), instance.candidacy()) {
                (Some(owner), Some(candidacy)) => {
                    canaries
                        .entry(candidacy.stable_name.clone())
                        .or_default()
                        .push((instance, owner, candidacy));
                }
                (Some(owner), None) if owner.role == Role::Stable => {
                    promoted
                        .entry(&instance.name)
                        .or_default()
                        .push((instance, owner));
                }
                _ => {}
            }
        }

        let pool = |(name, promoted): (&'a str, Vec<(&'a Instance, Owner)>)| {
            let (model, _) = promoted.iter().min_by_key(|(instance, owner)| {
                (instance.health(), std::cmp::Reverse(owner.version))
            })?;
            let mut own = canaries.remove(name).unwrap_or_default();
            own.retain(|(_, canary, _)| promoted.iter().any(|(_, owner)| owner.is_peer_of(canary)));
            // Promoted canaries keep their share through the grace period, unless new ones have
            // come.
            let unpromoted = |canary: &Owner| {
                !promoted
                    .iter()
                    .any(|(_, owner)| owner.alloc == canary.alloc)
            };
            let newest = own
                .iter()
                .max_by_key(|(_, canary, _)| (unpromoted(canary), canary.version));
            let canaries = newest.map(|(_, owner, candidacy)| Canaries {
                job: owner.job.clone(),
                candidacy: candidacy.clone(),
                instances: own
                    .iter()
                    .filter(|(.., other)| other.deployment == candidacy.deployment)
                    .map(|(instance, ..)| *instance)
                    .collect(),
            });
            Some(Self {
                name,
                model,
                canaries,
            })
        };
        promoted.into_iter().filter_map(pool).collect()
    }

    /// The load balancers that its tags ask to route by share.
    pub(crate) fn routed_by(&self, routers: &Routers) -> Vec<&'static str> {
        let traefik = Weighted::of(self, &routers.traefik)
            .iter()
            .any(Weighted::is_routed);
        let balancers = [
            ("Traefik", traefik),
            ("Fabio", self.is_routed_by_fabio(routers)),
        ];
        balancers
            .into_iter()
            .filter_map(|(name, routes)| routes.then_some(name))
            .collect()
    }

    pub(crate) fn is_routed_by_fabio(&self, routers: &Routers) -> bool {
        routers.fabio_routes(&self.model.tags).next().is_some()
    }

    /// The share that the passing canaries' Fabio weights add up to.
    pub(crate) fn fabio_share(&self, routers: &Routers) -> Share {
        let Some(route) = routers.fabio_routes(&self.model.tags).next() else {
            return Share::NONE;
        };
        let passing = self.canaries.iter().flat_map(Canaries::passing);
        let routes = passing.flat_map(|canary| routers.fabio_routes(&canary.tags));
        let weights = routes
            .filter(|own| own.pool() == route.pool())
            .filter_map(|own| own.weight());
        let hundredths = (weights.sum::<f64>().clamp(0.0, 1.0) * 10_000.0).round() as u64;
        Share::from_weights(10_000 - hundredths, hundredths)
    }

    /// What the canaries should be getting: nothing while none of them passes.
    pub(crate) fn effective_share<'s>(&self, stored: &'s StoredSplit) -> Result<Share, &'s str> {
        match &self.canaries {
            Some(canaries) if canaries.passing().next().is_some() => {
                stored.share_of(&canaries.candidacy)
            }
            _ => Ok(Share::NONE),
        }
    }
}

impl<'a> Canaries<'a> {
    pub(crate) fn passing(&self) -> impl Iterator<Item = &'a Instance> {
        self.instances
            .iter()
            .copied()
            .filter(|canary| canary.is_passing())
    }
}

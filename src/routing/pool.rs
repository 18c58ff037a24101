//! A stable name's instances, with the canaries that may take a share of its requests.

use std::collections::BTreeMap;

use crate::model::{Candidacy, Instance, JobRef, Owner, Role, Share, StoredSplit};

/// Instances by Consul name.
pub(crate) type Catalog = BTreeMap<String, Vec<Instance>>;

pub(crate) struct Pool<'a> {
    pub(crate) name: &'a str,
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
            let model = Self::model(promoted.iter().map(|(instance, _)| *instance))?;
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

    /// The promoted instance whose tags stand for all: the newest of the healthiest.
    pub(crate) fn model(promoted: impl IntoIterator<Item = &'a Instance>) -> Option<&'a Instance> {
        let rank = |instance: &&Instance| {
            let version = instance.owner().map(|owner| owner.version);
            (instance.health(), std::cmp::Reverse(version))
        };
        promoted.into_iter().min_by_key(rank)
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

//! Finding perch's names in the whole catalog, with one query.
//!
//! The list of services does not say who registered what. The list of checks does, by its IDs, and
//! every perch entry has a check.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use super::{Consul, FILTERED};
use crate::clients::http::{Error, Index, PARALLEL};
use crate::model::{EntryKey, Instance, Keeper, Presence};

#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) names: BTreeMap<String, BTreeSet<Sighting>>,
    /// For the names of Nomad's own entries, something that changes with their health and tags.
    pub(crate) sources: BTreeMap<String, BTreeSet<u64>>,
    /// Whether each entry passes.
    pub(crate) entries: Arc<BTreeMap<EntryKey, bool>>,
    pub(crate) has_agents: bool,
    /// The token was certainly not shown everything. Before Consul 1.11, it may not have been
    /// anyway.
    pub(crate) filtered: bool,
}

/// One check of one entry. It changes whenever the entry's tags or health do.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sighting {
    pub(crate) alloc: String,
    modify_index: u64,
    node_fails: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Check {
    node: String,
    #[serde(rename = "ServiceID")]
    service_id: String,
    service_name: String,
    status: String,
    modify_index: u64,
}

impl Consul {
    pub(crate) async fn survey(&self, index: Index) -> Result<(Survey, Index), Error> {
        let reply = self
            .read(&["health", "state", "any"])
            .after(index)
            .send()
            .await?;
        let (index, flagged) = (reply.index(), reply.header(FILTERED).is_some());
        let checks: Vec<Check> = reply.json().await?;

        let of_nodes = || checks.iter().filter(|check| check.service_id.is_empty());
        let failing: BTreeSet<_> = of_nodes()
            .filter(|check| check.status != "passing")
            .map(|check| &check.node)
            .collect();
        // Every live node has a check of its own.
        let mut survey = Survey {
            filtered: flagged || of_nodes().next().is_none(),
            ..Survey::default()
        };
        for check in &checks {
            survey.has_agents |= check.service_name == Presence::NAME;
            if check.service_id.starts_with("_nomad-task-") {
                let seen = survey.sources.entry(check.service_name.clone());
                seen.or_default().insert(check.modify_index);
            }
            if let Some(key) = EntryKey::parse(&check.service_id) {
                let node_fails = failing.contains(&check.node);
                *Arc::make_mut(&mut survey.entries)
                    .entry(key.clone())
                    .or_insert(true) &= check.status == "passing" && !node_fails;
                survey
                    .names
                    .entry(check.service_name.clone())
                    .or_default()
                    .insert(Sighting {
                        alloc: key.alloc,
                        modify_index: check.modify_index,
                        node_fails,
                    });
            }
        }
        Ok((survey, index))
    }

    /// The instances of each of `names`.
    pub(crate) async fn catalog(
        &self,
        names: Vec<String>,
    ) -> Result<BTreeMap<String, Vec<Instance>>, Error> {
        let reads = names.into_iter().map(|name| async move {
            let (mut instances, _) = self.instances(&name, Index::default()).await?;
            // The query ignores letter case, and the other spelling is a name of its own here.
            instances.retain(|instance| instance.name == name);
            Ok((name, instances))
        });
        stream::iter(reads)
            .buffer_unordered(PARALLEL)
            .try_collect()
            .await
    }

    pub(crate) async fn keepers(&self) -> Result<Vec<Keeper>, Error> {
        let (instances, _) = self.instances(Keeper::NAME, Index::default()).await?;
        Ok(instances.iter().filter_map(Keeper::from_instance).collect())
    }

    pub(crate) async fn agents(&self) -> Result<Vec<Presence>, Error> {
        let (instances, _) = self.instances(Presence::NAME, Index::default()).await?;
        Ok(instances
            .iter()
            .filter_map(Presence::from_instance)
            .collect())
    }
}

impl Survey {
    /// The names under which an allocation that satisfies `wanted` has an entry.
    pub(crate) fn names_of(&self, wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let names = self
            .names
            .iter()
            .filter(|(_, seen)| seen.iter().any(|sighting| wanted(&sighting.alloc)));
        names.map(|(name, _)| name.clone()).collect()
    }
}

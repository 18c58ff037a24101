//! Each job's instances and shares, kept current by blocking queries on Consul.

use std::collections::BTreeMap;

use tokio::sync::watch;

use crate::clients::consul::Consul;
use crate::model::{Health, JobRef, Role, Share, StoredSplit};
use crate::plan::routing::{Catalog, Pool};
use crate::run::retry::{Backend, Outages};
use crate::run::traefik::{Latest, Mirror};

pub(super) type Fleets = BTreeMap<JobRef, Fleet>;

/// What the page shows of a job's entries. Their tags, meta and checks' output may hold secrets.
#[derive(Default)]
pub(super) struct Fleet {
    /// Promoted ones first.
    pub(super) members: Vec<Member>,
    /// What Consul asks of the load balancers, for each name that has canaries.
    pub(super) shares: BTreeMap<String, Share>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Member {
    pub(super) role: Role,
    pub(super) name: String,
    pub(super) version: u64,
    pub(super) node: String,
    pub(super) alloc: String,
    pub(super) health: Health,
}

/// Never returns. While Consul is away, what was last sent stands.
pub(super) async fn keep(consul: Consul, outages: Outages, fleets: watch::Sender<Option<Fleets>>) {
    let activity = || outages.activity(Backend::Consul, "read the page's instances and shares");
    macro_rules! latest {
        ($read:ident) => {{
            let consul = consul.clone();
            Latest::follow(activity(), move |index| {
                let consul = consul.clone();
                async move { consul.$read(index).await }
            })
        }};
    }
    let (mut survey, mut names, mut splits) = (latest!(survey), latest!(names), latest!(splits));
    let (mut mirror, mut activity) = (Mirror::new(), activity());
    loop {
        if let (Some(survey), Some(names), splits) = (survey.get(), names.get(), splits.get()) {
            if let Err(error) = mirror.refresh(&consul, survey, names).await {
                activity.down(&error);
                activity.wait().await;
                continue;
            }
            activity.up();
            fleets.send_replace(Some(gather(&mirror.catalog, splits.as_deref())));
        }
        tokio::select! {
            () = survey.changed() => {}
            () = names.changed() => {}
            () = splits.changed() => {}
        }
    }
}

fn gather(catalog: &Catalog, splits: Option<&BTreeMap<String, StoredSplit>>) -> Fleets {
    let mut fleets = Fleets::new();
    for entry in catalog.values().flatten() {
        if let Some(owner) = entry.owner() {
            fleets.entry(owner.job).or_default().members.push(Member {
                role: owner.role,
                name: entry.name.clone(),
                version: owner.version,
                node: entry.node.clone(),
                alloc: owner.alloc,
                health: entry.health(),
            });
        }
    }
    fleets.values_mut().for_each(|fleet| fleet.members.sort());
    for pool in Pool::all(catalog) {
        if let (Some(canaries), Some(splits)) = (&pool.canaries, splits)
            && !canaries.promoted
            && let stored = splits.get(&StoredSplit::key(&canaries.job))
            && let Ok(share) = pool.share(stored.unwrap_or(&StoredSplit::Absent))
        {
            let fleet = fleets.entry(canaries.job.clone()).or_default();
            fleet
                .shares
                .insert(pool.name.to_owned(), pool.in_effect(share));
        }
    }
    fleets
}

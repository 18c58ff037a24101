//! The sets of Traefik tags that a pool's promoted instances have, and who has which.

use std::cmp::Reverse;

use super::super::labels::{Label, Labels, Object, Options};
use super::super::{Traefik, TraefikService};
use crate::model::{Health, Instance, digest};
use crate::plan::routing::Pool;
use crate::plan::routing::pool::Member;

/// One set of tags, but for what may differ from one instance to the next.
pub(in crate::plan::routing::traefik) struct Edition<'a> {
    pub(super) labels: Labels,
    /// The newest version of the job that has it.
    version: u64,
    /// Never empty.
    pub(super) holders: Vec<Holder<'a>>,
}

/// An instance, with the services that its own tags define.
pub(super) struct Holder<'a> {
    fronts: Vec<&'a Instance>,
    pub(super) services: Vec<TraefikService<'a>>,
    /// What Traefik goes by.
    pub(super) best: Health,
    /// Of all its entries, perch's too.
    pub(super) worst: Health,
}

impl<'a> Edition<'a> {
    /// Those of the model's job and group, newest first.
    pub(in crate::plan::routing::traefik) fn all(pool: &Pool<'a>, traefik: &Traefik) -> Vec<Self> {
        let model = &pool.promoted[0].owner;
        let peers = pool.promoted.iter();
        let peers = Vec::from_iter(peers.filter(|member| member.owner.is_peer_of(model)));
        let mut editions = Vec::<Self>::new();
        for member in &peers {
            let Some((labels, holder)) = Holder::of(&entries(member), pool, traefik) else {
                continue;
            };
            let version = member.owner.version;
            match editions.iter_mut().find(|other| other.labels == labels) {
                Some(edition) => {
                    edition.version = version.max(edition.version);
                    edition.holders.push(holder);
                }
                None => editions.push(Self {
                    labels,
                    version,
                    holders: vec![holder],
                }),
            }
        }

        // Whatever else Traefik balances over under the same tags keeps its part.
        let known = Vec::from_iter(peers.iter().flat_map(|member| entries(member)));
        let is_known = |entry: &Instance| {
            let mut known = known.iter();
            known.any(|own| (&own.address, own.port) == (&entry.address, entry.port))
        };
        let others = pool
            .fronts()
            .flat_map(|front| pool.behind(front, &Default::default()).others);
        for other in others.filter(|other| !is_known(other)) {
            if let Some((labels, holder)) = Holder::of(&[other], pool, traefik)
                && let Some(edition) = editions.iter_mut().find(|own| own.labels == labels)
            {
                edition.holders.push(holder);
            }
        }
        editions.sort_by_key(|edition| Reverse(edition.version));
        editions
    }

    pub(super) fn digest(&self) -> String {
        digest(&Vec::from_iter(self.labels.tags("")))
    }

    /// Whether Traefik takes in any instance that has it.
    pub(super) fn is_live(&self) -> bool {
        let mut holders = self.holders.iter();
        holders.any(|holder| holder.best != Health::Critical)
    }

    pub(super) fn services(&self) -> &[TraefikService<'a>] {
        &self.holders[0].services
    }

    /// The options of `object`, as its tags spell them.
    pub(super) fn spelled(&self, object: &Object, traefik: &Traefik) -> Options {
        let tags = self.holders[0].fronts.iter().flat_map(|front| &front.tags);
        traefik.spelled(object, tags)
    }
}

impl Traefik {
    pub(in crate::plan::routing::traefik) fn spelled<'t>(
        &self,
        object: &Object,
        tags: impl IntoIterator<Item = &'t String>,
    ) -> Options {
        let labels = tags
            .into_iter()
            .filter_map(|tag| Label::parse(tag, &self.prefix));
        let own = labels.filter(|label| label.object == *object);
        own.map(|label| (label.spelling.to_owned(), label.value.to_owned()))
            .collect()
    }
}

impl<'a> Holder<'a> {
    /// `None` if Traefik has no route to it, or Nomad has yet to take away its `canary_tags`.
    fn of(entries: &[&'a Instance], pool: &Pool, traefik: &Traefik) -> Option<(Labels, Self)> {
        let is_routed = |entry: &&Instance| {
            traefik.serves(&entry.tags) && !entry.tags.iter().any(|tag| traefik.is_mark(tag))
        };
        let fronts = Vec::from_iter(entries.iter().copied().filter(is_routed));
        let labels = fronts
            .iter()
            .flat_map(|front| traefik.labels(&front.name, &front.tags).linked().shared().0);
        let healths = || entries.iter().map(|entry| entry.health());
        let holder = Self {
            services: TraefikService::behind(&fronts, pool.name, traefik),
            best: fronts.iter().map(|front| front.health()).min()?,
            worst: healths().max()?,
            fronts: fronts.clone(),
        };
        Some((Labels(labels.collect()), holder))
    }

    /// Its own service for the requests that another instance gives to `service`.
    pub(super) fn counterpart(&self, service: &TraefikService) -> Option<&TraefikService<'a>> {
        let alike = || {
            let services = self.services.iter();
            services.filter(|own| own.protocol == service.protocol)
        };
        let shares_router = |own: &&TraefikService| {
            let mut routers = own.routers.iter();
            routers.any(|own| {
                service
                    .routers
                    .iter()
                    .any(|other| other.object == own.object)
            })
        };
        alike()
            .find(|own| own.name == service.name)
            .or_else(|| alike().find(shares_router))
            .or_else(|| {
                alike()
                    .next()
                    .filter(|_| service.is_alone && alike().count() == 1)
            })
    }
}

fn entries<'a>(member: &Member<'a>) -> Vec<&'a Instance> {
    [member.entry].into_iter().chain(member.source).collect()
}

//! From the catalog to the whole of Traefik's file.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde_json::{Value, json};

use super::cover::{Cover, Memory, Need};
use super::overlay::{self, Naming, Twin};
use super::shadow::Neighbours;
use super::{Document, Traefik, TraefikService, Version, in_file, weighted};
use crate::model::{Keeper, Share, StoredSplit};
use crate::plan::routing::pool::Canaries;
use crate::plan::routing::{Catalog, Names, Pool};

/// What the Traefik that reads the file expects.
pub(crate) struct Dialect {
    pub(crate) traefik: Traefik,
    pub(crate) version: Version,
    /// The ID of this process's own entry.
    pub(crate) keeper: String,
}

/// By pool.
pub(crate) type Memories = BTreeMap<String, Memory>;

#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    /// perch's names, and those of their sources.
    pub(crate) catalog: &'a Catalog,
    pub(crate) names: &'a Names,
    /// By key.
    pub(crate) splits: &'a BTreeMap<String, StoredSplit>,
    /// What an earlier process left, which the first rendering goes on from.
    pub(crate) inherited: &'a Document,
    /// From the last rendering. Where a split is unreadable, its share stays.
    pub(crate) shares: &'a BTreeMap<String, Share>,
    pub(crate) memories: &'a Memories,
    pub(crate) now: Instant,
}

impl<'a> Inputs<'a> {
    fn split(&self, canaries: &Canaries) -> &'a StoredSplit {
        let stored = self.splits.get(&StoredSplit::key(&canaries.job));
        stored.unwrap_or(&StoredSplit::Absent)
    }
}

pub(crate) struct Rendered {
    pub(crate) document: Document,
    /// A Consul name, and what could not be done for it.
    pub(crate) warnings: BTreeSet<(String, String)>,
    /// By Consul name, for those that have canaries.
    pub(crate) shares: BTreeMap<String, Share>,
    pub(crate) memories: Memories,
    /// When the file changes by the passing of time alone.
    pub(crate) deadline: Option<Instant>,
}

pub(crate) fn render(inputs: Inputs, dialect: &Dialect) -> Rendered {
    let mut pools = Pool::all(inputs.catalog);
    for pool in &mut pools {
        if let Some(canaries) = &pool.canaries {
            pool.heed(inputs.split(canaries));
        }
    }
    let fronts = pools.iter().flat_map(Pool::fronts);
    let taken: BTreeSet<_> = fronts
        .map(|front| front.name.to_ascii_lowercase())
        .collect();
    let anchor = dialect.traefik.keeper_tags(&dialect.keeper).pop();
    let announced = inputs.names.tags().get(Keeper::NAME).zip(anchor);
    let announced = announced.is_some_and(|(tags, anchor)| tags.contains(&anchor));

    let mut file = json!({});
    let (mut warnings, mut shares, mut memories) =
        (BTreeSet::new(), BTreeMap::new(), Memories::new());
    for pool in &pools {
        let services = TraefikService::all(pool, &dialect.traefik);
        let mut causes = Vec::new();
        let offer = Offer::of(pool, &services, inputs, &mut causes);
        let share = offer.map_or(Share::NONE, |offer| offer.share);

        let mut memory = inputs.memories.get(pool.name).cloned().unwrap_or_else(|| {
            match inputs
                .inherited
                .has_router_like(&Naming(pool.name).name("fallback", ""))
            {
                true => Memory::resumed(inputs.now),
                false => Memory::default(),
            }
        });
        let (need, editions) =
            memory.need(pool, &dialect.traefik, share != Share::NONE, inputs.now);
        memories.insert(pool.name.to_owned(), memory);

        let mut reached = need == Need::Cover;
        for service in &services {
            let mut part = Part {
                section: &mut file[&service.protocol],
                warnings: &mut causes,
                pool,
                service,
                dialect,
            };
            let names = (need != Need::Cover).then_some(inputs.names);
            reached |= part.add(offer, names, &taken);
        }
        if need != Need::None {
            let mut cover = Cover {
                pool,
                editions: &editions,
                dialect,
                share,
                file: &mut file,
                warnings: Vec::new(),
            };
            cover.render(need, announced.then_some(&dialect.keeper), inputs.names);
            if need == Need::Cover {
                cover.extend_to_other_providers(&services);
            }
            causes.extend(cover.warnings);
        }
        if pool.canaries.is_some() && !services.is_empty() {
            shares.insert(
                pool.name.to_owned(),
                if reached { share } else { Share::NONE },
            );
        }
        warnings.extend(
            causes
                .into_iter()
                .map(|cause| (pool.name.to_owned(), cause)),
        );
    }
    Rendered {
        document: Document(file),
        warnings,
        shares,
        deadline: memories.values().filter_map(Memory::deadline).min(),
        memories,
    }
}

/// Canaries that may get requests, and their share of them.
#[derive(Clone, Copy)]
struct Offer<'a> {
    canaries: &'a Canaries<'a>,
    share: Share,
}

impl<'a> Offer<'a> {
    fn of(
        pool: &'a Pool,
        services: &[TraefikService],
        inputs: Inputs,
        warnings: &mut Vec<String>,
    ) -> Option<Self> {
        let canaries = pool.canaries.as_ref()?;
        let stored = inputs.split(canaries);
        let share = stored.share_of(&canaries.candidacy).unwrap_or_else(|why| {
            warnings.push(why.to_owned());
            let before = services.iter().flat_map(|service| {
                [&service.weighted[0], &Naming(pool.name).split(service)].map(|name| {
                    inputs
                        .inherited
                        .share(&service.protocol, name, &service.name)
                })
            });
            let last = inputs.shares.get(pool.name).copied();
            last.or(before.max()).unwrap_or_default()
        });
        let share = pool.in_effect(share);
        let is_open = canaries.passing().next().is_some()
            && !stored.withdraws(&canaries.candidacy.deployment);
        is_open.then_some(Self { canaries, share })
    }
}

/// One production service's part of the file.
struct Part<'a> {
    pool: &'a Pool<'a>,
    service: &'a TraefikService<'a>,
    dialect: &'a Dialect,
    /// `http` or `tcp`.
    section: &'a mut Value,
    warnings: &'a mut Vec<String>,
}

impl Part<'_> {
    /// Adds the weighted service and, given the catalog's `names`, overlays. Returns whether either
    /// leads to the canaries.
    fn add(
        &mut self,
        offer: Option<Offer>,
        names: Option<&Names>,
        taken: &BTreeSet<String>,
    ) -> bool {
        let service = self.service;
        let (traefik, version) = (&self.dialect.traefik, self.dialect.version);
        let unreachable = offer.and_then(|_| service.reachable(traefik).err());
        let offer = offer.filter(|_| unreachable.is_none());
        self.warnings
            .extend(unreachable.map(|why| format!("the canaries get no request, because {why}")));

        let child = offer.and_then(|offer| self.add_child(offer.canaries, taken));
        let overlaid = offer.zip(names).is_some_and(|(offer, names)| {
            self.add_routers(offer.canaries, child.as_deref(), offer.share, names)
        });
        let side = child
            .as_deref()
            .map(|child| in_file(&self.add_failover(child)));
        let share = offer.map_or(Share::NONE, |offer| offer.share);
        let side = side.as_deref().map(|name| (name, true));
        for name in &service.weighted {
            // The name of Nomad's entries may also be another pool's own, which then keeps it.
            let slot = &mut self.section["services"][name];
            if slot.is_null() || service.front.name == self.pool.name {
                *slot = weighted::parent(service, side, share, version);
            }
        }
        child.is_some() || overlaid
    }

    /// Adds the canary child of the weighted service, if it can have one, and returns its name.
    fn add_child(&mut self, canaries: &Canaries, taken: &BTreeSet<String>) -> Option<String> {
        let (service, mut warnings) = (self.service, Vec::new());
        let child = weighted::child(
            service,
            canaries.passing(),
            self.dialect.version,
            &mut warnings,
        );
        if let Err(why) = &child {
            let parent = in_file(&service.weighted[0]);
            warnings = vec![format!(
                "the canaries get nothing of {parent}, because {why}"
            )];
        }
        // An overlay has no use for the child, and loses nothing by what it lacks.
        if service.is_routed_via_file() || service.routers.is_empty() {
            self.warnings.extend(warnings);
        }
        let [plain, other] = service.child_names();
        let is_free = service.weighted[0] == service.front.name
            && !taken.contains(&plain.to_ascii_lowercase());
        let (name, child) = (if is_free { plain } else { other }, child.ok()??);
        self.section["services"][&name] = child;
        Some(name)
    }

    /// Returns the name by which to reach `child`.
    fn add_failover(&mut self, child: &str) -> String {
        let definition = &self.section["services"][child];
        match weighted::failover(self.service, child, definition, self.dialect.version) {
            Some(failover) if self.pool.is_served() => {
                let name = Naming(self.pool.name).name("failover", &self.service.name);
                self.section["services"][&name] = failover;
                name
            }
            _ => child.to_owned(),
        }
    }

    /// Adds previews and overlays. Returns whether an overlay is in effect.
    fn add_routers(
        &mut self,
        canaries: &Canaries,
        child: Option<&str>,
        share: Share,
        catalog_names: &Names,
    ) -> bool {
        let service = self.service;
        let (traefik, version) = (&self.dialect.traefik, self.dialect.version);
        let (twin, names) = (
            Twin::of(service, self.pool, traefik),
            Naming(self.pool.name),
        );
        let header = canaries.candidacy.preview.as_ref();
        let header = header.filter(|_| service.protocol == "http");
        let mut overlaid = false;
        for router in &service.routers {
            let twin = twin.as_ref().filter(|_| !router.via_file);
            // Also while the twin is shut, when Traefik disables it. To add it once the agents have
            // opened the twin would take a second write, which Traefik holds up for 2 s.
            let overlay = twin.filter(|_| share != Share::NONE);
            let header = header.filter(|_| twin.is_some() || child.is_some());
            if overlay.is_none() && header.is_none() {
                continue;
            }
            let neighbours = Neighbours::among(catalog_names, traefik);
            let mut shadow = match overlay::shadow(router, &neighbours, version) {
                Ok(shadow) => shadow,
                Err(why) => {
                    let router = &router.object.name;
                    self.warnings.push(format!(
                        "the router {router:?} sends the canaries no share and no preview, \
                         because {why}"
                    ));
                    continue;
                }
            };
            if let Some(header) = header {
                let target = twin.map(|twin| twin.preview(service, &names, self.section));
                let target = target.as_deref().or(child).unwrap_or_default();
                self.section["routers"][names.preview(router)] =
                    shadow.by_header(header, true).leading_to(target);
                shadow = shadow.by_header(header, false);
            }
            if let Some(twin) = overlay {
                let target = twin.split(service, &names, share, version, self.section);
                self.section["routers"][names.overlay(router)] = shadow.leading_to(&target);
                overlaid |= twin.is_open;
            }
        }
        overlaid
    }
}

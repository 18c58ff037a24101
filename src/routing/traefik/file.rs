//! From the catalog to the whole of Traefik's file.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::overlay::{self, Naming, Twin};
use super::shadow::Neighbours;
use super::{Document, Service, Traefik, Version, in_file, weighted};
use crate::model::{Share, StoredSplit};
use crate::routing::pool::Canaries;
use crate::routing::{Catalog, Names, Pool};

/// What the Traefik that reads the file expects.
pub(crate) struct Dialect {
    pub(crate) traefik: Traefik,
    pub(crate) version: Version,
}

#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    /// perch's names, and those of their sources.
    pub(crate) catalog: &'a Catalog,
    pub(crate) names: &'a Names,
    /// By key.
    pub(crate) splits: &'a BTreeMap<String, StoredSplit>,
    /// Where a split is unreadable, the share stays as this has it.
    pub(crate) previous: &'a Document,
}

pub(crate) struct Rendered {
    pub(crate) document: Document,
    /// A Consul name, and what could not be done for it.
    pub(crate) warnings: BTreeSet<(String, String)>,
    /// By Consul name, for those that have canaries.
    pub(crate) shares: BTreeMap<String, Share>,
}

pub(crate) fn render(inputs: Inputs, dialect: &Dialect) -> Rendered {
    let pools = Pool::all(inputs.catalog);
    let neighbours = LazyCell::new(|| Neighbours::new(inputs.names, &dialect.traefik));
    let fronts = pools.iter().flat_map(Pool::fronts);
    let taken: BTreeSet<_> = fronts
        .map(|front| front.name.to_ascii_lowercase())
        .collect();
    let mut file = json!({});
    let (mut warnings, mut shares) = (BTreeSet::new(), BTreeMap::new());
    for pool in &pools {
        for service in Service::all(pool, &dialect.traefik) {
            let mut part = Part {
                section: &mut file[&service.protocol],
                warnings: Vec::new(),
                pool,
                service: &service,
                dialect,
            };
            let parent = match &pool.canaries {
                Some(canaries) => {
                    let (parent, share) = part.split(canaries, inputs, &taken, &neighbours);
                    let most = shares.entry(pool.name.to_owned()).or_default();
                    *most = share.max(*most);
                    parent
                }
                None => weighted::parent(&service, None, Share::NONE, dialect.version),
            };
            for name in &service.weighted {
                // The name of Nomad's entries may also be another pool's own, which then keeps it.
                let slot = &mut part.section["services"][name];
                if slot.is_null() || service.front.name == pool.name {
                    *slot = parent.clone();
                }
            }
            let about = |cause| (pool.name.to_owned(), cause);
            warnings.extend(part.warnings.into_iter().map(about));
        }
    }
    Rendered {
        document: Document(file),
        warnings,
        shares,
    }
}

/// One production service's part of the file.
struct Part<'a> {
    pool: &'a Pool<'a>,
    service: &'a Service<'a>,
    dialect: &'a Dialect,
    /// `http` or `tcp`.
    section: &'a mut Value,
    warnings: Vec<String>,
}

impl Part<'_> {
    /// Adds all ways to the canaries. Returns the weighted service, and the share that they get.
    fn split(
        &mut self,
        canaries: &Canaries,
        inputs: Inputs,
        taken: &BTreeSet<String>,
        neighbours: &Neighbours,
    ) -> (Value, Share) {
        let (service, Dialect { traefik, version }) = (self.service, self.dialect);
        let stored = inputs.splits.get(&StoredSplit::key(&canaries.job));
        let stored = stored.unwrap_or(&StoredSplit::Absent);
        let share = stored.share_of(&canaries.candidacy).unwrap_or_else(|why| {
            self.warnings.push(why.to_owned());
            let names = [&service.weighted[0], &Naming(self.pool.name).split(service)];
            let before = names.map(|name| {
                inputs
                    .previous
                    .share(&service.protocol, name, &service.name)
            });
            before[0].max(before[1])
        });
        let mut refuse = |why| {
            self.warnings.extend(why);
            (
                weighted::parent(service, None, share, *version),
                Share::NONE,
            )
        };
        if stored.withdraws(&canaries.candidacy.deployment) {
            return refuse(None);
        }
        if let Err(why) = service.reachable(traefik) {
            return refuse(Some(format!("the canaries get no request, because {why}")));
        }

        let child = self.add_child(canaries, taken);
        let overlaid = self.add_routers(canaries, child.as_deref(), share, neighbours);
        let full_name = child.as_deref().map(in_file);
        let parent = weighted::parent(
            service,
            full_name.as_deref().map(|name| (name, true)),
            share,
            *version,
        );
        let reached = child.is_some() || overlaid;
        (parent, if reached { share } else { Share::NONE })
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

    /// Adds previews and overlays. Returns whether there is an overlay.
    fn add_routers(
        &mut self,
        canaries: &Canaries,
        child: Option<&str>,
        share: Share,
        neighbours: &Neighbours,
    ) -> bool {
        let (service, Dialect { traefik, version }) = (self.service, self.dialect);
        let (twin, names) = (
            Twin::of(service, self.pool, traefik),
            Naming(self.pool.name),
        );
        let header = canaries.candidacy.preview.as_ref();
        let header = header.filter(|_| service.protocol == "http");
        let mut overlaid = false;
        for router in &service.routers {
            let twin = twin.as_ref().filter(|_| !router.via_file);
            let overlay = twin.filter(|twin| twin.is_open && share != Share::NONE);
            let header = header.filter(|_| twin.is_some() || child.is_some());
            let mut shadow = match overlay::shadow(router, neighbours, *version) {
                Ok(shadow) => shadow,
                Err(why) if overlay.is_some() || header.is_some() => {
                    let router = &router.object.name;
                    self.warnings.push(format!(
                        "the router {router:?} gets no overlay and no preview, because {why}"
                    ));
                    continue;
                }
                Err(_) => continue,
            };
            if let Some(header) = header {
                let target = twin.map(|twin| twin.preview(service, &names, self.section));
                let target = target.as_deref().or(child).unwrap_or_default();
                self.section["routers"][names.preview(router)] =
                    shadow.by_header(header, true).leading_to(target);
                shadow = shadow.by_header(header, false);
            }
            if let Some(twin) = overlay {
                let target = twin.split(service, &names, share, *version, self.section);
                self.section["routers"][names.overlay(router)] = shadow.leading_to(&target);
                overlaid = true;
            }
        }
        overlaid
    }
}

//! What a Traefik runs, going by its API.

use std::collections::BTreeMap;

use serde_json::Value;

use super::labels::{Kind, Object};
use super::{Document, Traefik, Weighted};
use crate::model::{Share, StoredSplit};
use crate::routing::Pool;

/// The API's answers about the objects that Traefik has. Their names end in `@provider`.
pub(crate) type Seen = BTreeMap<Object, Value>;

impl Traefik {
    pub(in crate::routing) fn lookups(&self, pool: &Pool) -> Vec<Object> {
        let of = |service: Weighted| {
            let [plain, other] = service.child_names();
            [&service.name, &plain, &other].map(|name| in_file(&service, name))
        };
        Weighted::of(pool, self).into_iter().flat_map(of).collect()
    }

    /// A router from another provider shows only in the API.
    pub(in crate::routing) fn splits(&self, pool: &Pool, seen: Option<&Seen>) -> bool {
        Weighted::of(pool, self).iter().any(|service| {
            let parent = seen.and_then(|seen| seen.get(&in_file(service, &service.name)));
            service.is_routed() || parent.is_some_and(is_used)
        })
    }

    pub(in crate::routing) fn confirm(
        &self,
        pool: &Pool,
        stored: &StoredSplit,
        wanted: Share,
        seen: &Seen,
    ) -> Result<(), String> {
        let name = pool.name;
        let mut canaries = pool
            .canaries
            .iter()
            .filter(|canaries| !stored.withdraws(&canaries.candidacy.deployment));
        let has_canaries = canaries.any(|canaries| canaries.passing().next().is_some());
        for service in Weighted::of(pool, self) {
            let has_child = service.child_names().iter().any(|child| {
                let child = seen.get(&in_file(&service, child));
                child.is_some_and(|child| child["loadBalancer"].is_object())
            });
            match seen.get(&in_file(&service, &service.name)) {
                Some(parent) if is_used(parent) && Document::share_in(parent) != wanted => {
                    return Err(format!(
                        "Traefik still gives the canaries of {name} {}%; check that `perch \
                         traefik` runs",
                        Document::share_in(parent)
                    ));
                }
                // At 0% a canary changes no weight, but it does change previews.
                Some(parent) if is_used(parent) && has_child != has_canaries => {
                    return Err(format!(
                        "Traefik has not caught up with the canaries of {name}; check that `perch \
                         traefik` runs"
                    ));
                }
                None if service.is_routed() => {
                    return Err(format!(
                        "Traefik has no service {}@file; check that its file provider reads the \
                         file of `perch traefik`",
                        service.name
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn in_file(service: &Weighted, name: &str) -> Object {
    Object {
        protocol: service.protocol.clone(),
        kind: Kind::Service,
        name: format!("{name}@file"),
    }
}

fn is_used(service: &Value) -> bool {
    service["usedBy"][0].is_string()
}

//! All of a cluster's load balancers together.

use std::collections::BTreeSet;

use super::fabio::Fabio;
use super::router::Router;
use super::traefik::{self, Traefik};
use super::{Meters, Pool, RouterKind, Witness};
use crate::model::{Share, StoredSplit};

/// Marks a tag for perch's entries alone: load balancers do not know it on the source.
const OWN: &str = "perch:";

#[derive(Clone, Debug)]
pub(crate) struct Routers(Vec<Router>);

impl Default for Routers {
    fn default() -> Self {
        Self::new(Self::TRAEFIK_PREFIX, Self::FABIO_PREFIX)
    }
}

/// Tags that are safe to register, and a sentence for each thing that was left out.
#[derive(Debug, Default)]
pub(crate) struct Guarded {
    pub(crate) tags: Vec<String>,
    pub(crate) warnings: BTreeSet<String>,
}

/// From a source's tags to an entry's, so that no entry harms a production route.
impl Routers {
    pub(crate) const TRAEFIK_PREFIX: &str = "traefik";
    pub(crate) const FABIO_PREFIX: &str = "urlprefix-";

    pub(crate) fn new(traefik: &str, fabio: &str) -> Self {
        Self(vec![
            Router::Traefik(Traefik::new(traefik)),
            Router::Fabio(Fabio::new(fabio)),
        ])
    }

    /// Whether any of them reads `tag`.
    pub(crate) fn routes(&self, tag: &str) -> bool {
        self.0.iter().any(|router| router.owns(tag))
    }

    /// The tags meant for perch's entry. When the source is in Consul under another name, its
    /// routing tags are its own: the same router under two names would break both.
    pub(crate) fn copy(&self, tags: &[String], source_is_routed: bool) -> Vec<String> {
        let mut copied: Vec<String> = tags
            .iter()
            .filter(|tag| !(source_is_routed && self.routes(tag)))
            .map(|tag| tag.strip_prefix(OWN).unwrap_or(tag).to_owned())
            .collect();
        for router in self.0.iter().filter(|_| source_is_routed) {
            if !copied.iter().any(|tag| router.owns(tag)) {
                copied.extend(router.off());
            }
        }
        copied
    }

    /// `tags` without any route, not even one that a load balancer gives by default.
    pub(crate) fn unrouted(&self, mut tags: Vec<String>) -> Vec<String> {
        tags.retain(|tag| !self.routes(tag));
        tags.extend(self.0.iter().filter_map(Router::off));
        tags
    }

    /// Drops from the tags of a canary named `name` whatever would collide with `production`,
    /// which has the tags of other Consul names.
    pub(crate) fn guard(
        &self,
        name: &str,
        tags: Vec<String>,
        production: &[(&str, &[String])],
    ) -> Guarded {
        self.edit(tags, |router, tags| router.guard(name, tags, production))
    }

    /// Tags for a canary that shares its Consul name with an instance tagged `promoted`.
    pub(crate) fn conform(&self, tags: Vec<String>, promoted: &[String]) -> Guarded {
        self.edit(tags, |router, tags| router.conform(tags, promoted))
    }

    /// Drops the tags with which one service would harm all others.
    pub(crate) fn sanitize(&self, tags: Vec<String>) -> Guarded {
        self.edit(tags, Router::sanitize)
    }

    /// The tags that give a canary its part of `share`, if `passing` of them take it together.
    pub(crate) fn weights(&self, promoted: &[String], share: Share, passing: usize) -> Vec<String> {
        self.fabios()
            .flat_map(|fabio| fabio.weights(promoted, share, passing))
            .collect()
    }

    /// Those that a canary with `tags` has now.
    pub(crate) fn present_weights(&self, promoted: &[String], tags: &[String]) -> Vec<String> {
        self.fabios()
            .flat_map(|fabio| fabio.present_weights(promoted, tags))
            .collect()
    }

    /// See `Candidacy::servers`.
    pub(crate) fn servers(&self, tags: &[String]) -> String {
        Vec::from_iter(self.traefiks().map(|traefik| traefik.servers(tags))).join(" ")
    }

    fn edit<Warnings: IntoIterator<Item = String>>(
        &self,
        mut tags: Vec<String>,
        edit: impl Fn(&Router, &mut Vec<String>) -> Warnings,
    ) -> Guarded {
        let warnings = self.0.iter().flat_map(|router| edit(router, &mut tags));
        Guarded {
            warnings: warnings.collect(),
            tags,
        }
    }
}

/// What they do with a pool.
impl Routers {
    pub(crate) fn describe(&self, tags: &[String]) -> Vec<String> {
        let of = |router: &Router| {
            let (kind, rules) = (router.kind(), router.rules(tags).into_iter());
            rules.map(move |rule| format!("{kind} {rule}"))
        };
        self.0.iter().flat_map(of).collect()
    }

    /// A sentence for each thing that breaks while both are registered. Each is a name and its tags.
    pub(crate) fn conflicts(&self, old: (&str, &[String]), new: (&str, &[String])) -> Vec<String> {
        let conflicts = self.0.iter().flat_map(|router| router.conflicts(old, new));
        conflicts.collect()
    }

    /// Those that route the pool by share.
    pub(crate) fn routed_by(&self, pool: &Pool, witness: &Witness) -> Vec<RouterKind> {
        let splitting = self.0.iter().filter(|router| router.splits(pool, witness));
        splitting.map(Router::kind).collect()
    }

    /// How to have the pool named `name` routed by share.
    pub(crate) fn advice(name: &str) -> String {
        format!(
            "add a Fabio route, or point a Traefik router at it with `service={name}@file`; pass \
             --traefik-api if that router is defined elsewhere"
        )
    }

    /// The share that the canaries get. `None` if the stored split is unreadable.
    pub(crate) fn share(&self, pool: &Pool, stored: &StoredSplit) -> Option<Share> {
        let mut splitting = self.0.iter();
        match splitting.find(|router| router.splits(pool, &Witness::default())) {
            Some(router) => router.share(pool, pool.effective_share(stored).ok()),
            None => Some(Share::NONE),
        }
    }

    /// Fails, saying what is seen instead, until all run the share in `stored`.
    pub(crate) fn confirm(
        &self,
        pool: &Pool,
        stored: &StoredSplit,
        witness: &Witness,
    ) -> Result<(), String> {
        let mut routers = self.0.iter();
        routers.try_for_each(|router| router.confirm(pool, stored, witness))
    }

    /// What to ask Traefik's API, for a [`Witness`].
    pub(crate) fn lookups(&self, pool: &Pool) -> Vec<traefik::Object> {
        let lookups = self.traefiks().flat_map(|traefik| traefik.lookups(pool));
        lookups.collect()
    }

    pub(crate) fn meters(&self, pool: &Pool) -> Meters {
        let mut all = Meters::default();
        for Meters { canary, stable } in self.0.iter().map(|router| router.meters(pool)) {
            all.canary.extend(canary);
            all.stable.extend(stable);
        }
        all
    }

    fn traefiks(&self) -> impl Iterator<Item = &Traefik> {
        self.0.iter().filter_map(|router| match router {
            Router::Traefik(traefik) => Some(traefik),
            Router::Fabio(_) => None,
        })
    }

    fn fabios(&self) -> impl Iterator<Item = &Fabio> {
        self.0.iter().filter_map(|router| match router {
            Router::Fabio(fabio) => Some(fabio),
            Router::Traefik(_) => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULE: &str = "traefik.http.routers.web.rule=Host(`web.test`)";
    const AUTH: &str = "traefik.http.middlewares.auth.basicauth.users=a";
    const OWN_RULE: &str = "traefik.http.routers.next.rule=Host(`next.test`)";
    const OFF: &str = "traefik.enable=false";

    fn list(tags: &[&str]) -> Vec<String> {
        tags.iter().map(|&tag| tag.into()).collect()
    }

    fn guard(tags: &[&str]) -> Guarded {
        let web = list(&[RULE, AUTH, "urlprefix-Web.test/"]);
        let production = [("web", &web[..]), ("api", &[][..])];
        Routers::default().guard("web-canary", list(tags), &production)
    }

    #[test]
    fn a_canary_keeps_routes_of_its_own() {
        let tags = ["canary", OWN_RULE, "urlprefix-next.test/"];
        let guarded = guard(&tags);
        assert_eq!(guarded.tags, tags);
        assert!(guarded.warnings.is_empty());
    }

    #[test]
    fn whatever_collides_with_production_is_dropped_and_reported() {
        for (tag, named) in [
            ("traefik.HTTP.Routers.web.priority=9", "router \"web\""),
            ("traefik.http.routers.api.rule=Path(`/`)", "router \"api\""),
            (
                "traefik.http.services.web.loadbalancer.passhostheader=false",
                "service \"web\"",
            ),
            (
                "traefik.http.middlewares.auth.basicauth.users=b",
                "middleware \"auth\"",
            ),
            (
                "traefik.http.routers.other.rule=Host( `WEB.test` )",
                "has the rule of",
            ),
            ("urlprefix-web.test/ weight=1", "Fabio route"),
        ] {
            let guarded = guard(&[OWN_RULE, tag]);
            assert_eq!(guarded.tags, [OWN_RULE], "{tag}");
            assert_eq!(guarded.warnings.len(), 1, "{tag}");
            assert!(guarded.warnings.first().unwrap().contains(named), "{tag}");
        }
    }

    #[test]
    fn losing_its_only_router_does_not_earn_a_canary_the_default_one() {
        assert_eq!(guard(&["traefik.enable=true", RULE, "x"]).tags, ["x", OFF]);
    }

    #[test]
    fn an_identical_middleware_is_left_to_production_without_a_word() {
        let guarded = guard(&[OWN_RULE, AUTH]);
        assert_eq!(guarded.tags, [OWN_RULE]);
        assert!(guarded.warnings.is_empty());
    }

    #[test]
    fn a_routed_source_keeps_its_routes_to_itself() {
        let copy = |tags, routed| Routers::default().copy(&list(tags), routed);
        let marked = format!("perch:{OWN_RULE}");
        assert_eq!(copy(&["x", RULE, "urlprefix-/"], true), ["x", OFF]);
        let tags = [RULE, &marked];
        assert_eq!(copy(&tags, true), [OWN_RULE]);
        assert_eq!(copy(&tags, false), [RULE, OWN_RULE]);
    }

    #[test]
    fn a_canary_under_the_stable_name_takes_its_traefik_tags_but_not_its_port() {
        let port = |port| format!("traefik.http.services.web.loadbalancer.server.port={port}");
        let promoted = list(&[RULE, &port(1), "old"]);
        let guarded = Routers::default().conform(list(&[OFF, &port(2), "new"]), &promoted);
        assert_eq!(guarded.tags, [&port(2), "new", RULE]);
        assert_eq!(guarded.warnings.len(), 1);
    }
}

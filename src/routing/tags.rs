//! From a source's tags to an entry's, so that no entry harms a production route.

use std::collections::BTreeSet;

use super::fabio::{self, Route};
use super::traefik::{self, Kind, Label, Labels, Object};

/// Marks a tag for perch's entries alone: load balancers do not know it on the source.
const OWN: &str = "perch:";

/// How the load balancers recognise their tags.
#[derive(Clone, Debug)]
pub(crate) struct Routers {
    pub(crate) traefik: String,
    pub(crate) fabio: String,
}

impl Default for Routers {
    fn default() -> Self {
        Self {
            traefik: "traefik".into(),
            fabio: "urlprefix-".into(),
        }
    }
}

/// Tags that are safe to register, and a sentence for each thing that was left out.
#[derive(Debug, Default)]
pub(crate) struct Guarded {
    pub(crate) tags: Vec<String>,
    pub(crate) warnings: BTreeSet<String>,
}

impl Routers {
    pub(crate) fn routes(&self, tag: &str) -> bool {
        self.is_traefik(tag) || Route::parse(tag, &self.fabio).is_some()
    }

    /// The tags meant for perch's entry. When the source is in Consul under another name, its
    /// routing tags are its own: the same router under two names would break both.
    pub(crate) fn copy(&self, tags: &[String], source_is_routed: bool) -> Vec<String> {
        let mut copied: Vec<String> = tags
            .iter()
            .filter(|tag| !(source_is_routed && self.routes(tag)))
            .map(|tag| tag.strip_prefix(OWN).unwrap_or(tag).to_owned())
            .collect();
        if source_is_routed && !copied.iter().any(|tag| self.is_traefik(tag)) {
            copied.push(self.traefik_off());
        }
        copied
    }

    /// `tags` without any route, not even the one that Traefik gives a service by default.
    pub(crate) fn unrouted(&self, mut tags: Vec<String>) -> Vec<String> {
        tags.retain(|tag| !self.routes(tag));
        tags.push(self.traefik_off());
        tags
    }

    /// Drops from the tags of a canary named `name` whatever would collide with `production`,
    /// which gives the tags of other Consul names.
    pub(crate) fn guard<'a>(
        &self,
        name: &str,
        mut tags: Vec<String>,
        production: impl IntoIterator<Item = (&'a str, &'a [String])>,
    ) -> Guarded {
        let own = Labels::effective(name, &tags, &self.traefik);
        let enabled = !tags.contains(&self.traefik_off());
        let mut warnings = BTreeSet::new();
        let mut collisions = BTreeSet::new();
        for (other, other_tags) in production {
            if enabled {
                let theirs = Labels::effective(other, other_tags, &self.traefik);
                collisions.extend(collide(&own, &theirs, &mut warnings));
            }
            let pools: Vec<_> = other_tags.iter().filter_map(|tag| self.pool(tag)).collect();
            tags.retain(|tag| match self.pool(tag) {
                Some(pool) if pools.contains(&pool) => {
                    warnings.insert(format!(
                        "canary_tags repeat production's Fabio route {pool:?}, so that tag is \
                         left out; give the canaries a host or path of their own"
                    ));
                    false
                }
                _ => true,
            });
        }

        let dropped = |tag: &String| {
            Label::parse(tag, &self.traefik).is_some_and(|label| collisions.contains(&label.object))
        };
        tags.retain(|tag| !dropped(tag));
        // Traefik would fill the gap with defaults: a router without the user's middlewares, or an
        // object that collides again.
        let routerless = own
            .of(Kind::Router)
            .all(|(router, _)| collisions.contains(router));
        let left = Labels::effective(name, &tags, &self.traefik);
        if !collisions.is_empty() && (routerless || left.0.keys().any(|o| collisions.contains(o))) {
            tags.retain(|tag| !self.is_traefik(tag));
            tags.push(self.traefik_off());
        }
        Guarded { tags, warnings }
    }

    /// Tags for a canary that shares its Consul name with an instance tagged `promoted`. Traefik
    /// merges the two, so only what is particular to an instance may differ.
    pub(crate) fn conform(&self, tags: Vec<String>, promoted: &[String]) -> Guarded {
        let shared = |tag: &&String| {
            let label = Label::parse(tag, &self.traefik);
            self.is_traefik(tag)
                && label.is_none_or(|label| label.option != "loadbalancer.server.port")
        };
        let own: BTreeSet<_> = tags.iter().filter(shared).collect();
        if own == promoted.iter().filter(shared).collect() {
            return Guarded {
                tags,
                warnings: BTreeSet::new(),
            };
        }
        let kept = tags.iter().filter(|tag| !shared(tag));
        Guarded {
            tags: kept
                .chain(promoted.iter().filter(shared))
                .cloned()
                .collect(),
            warnings: BTreeSet::from([
                "the canaries share a name with promoted instances but have other Traefik tags, \
                 so they carry the promoted instances' until promotion"
                    .to_owned(),
            ]),
        }
    }

    /// Drops the tags on which Fabio would stop updating its table, for every service.
    pub(crate) fn thaw(&self, mut tags: Vec<String>) -> Guarded {
        let mut warnings = BTreeSet::new();
        if tags.iter().any(|tag| self.pool(tag).is_some()) {
            tags.retain(|tag| {
                let Some(fault) = fabio::fault(tag, &self.fabio) else {
                    return true;
                };
                // The value of another system's tag may be a secret.
                let key = tag.split('=').next().unwrap_or_default();
                warnings.insert(format!(
                    "the tag {key:?} {fault}, which would freeze Fabio's table, so it is left out"
                ));
                false
            });
        }
        Guarded { tags, warnings }
    }

    /// The Fabio routes among `tags` that lead to the instance itself.
    pub(crate) fn fabio_routes<'a>(&self, tags: &'a [String]) -> impl Iterator<Item = Route<'a>> {
        let routes = tags.iter().filter_map(|tag| Route::parse(tag, &self.fabio));
        routes.filter(|route| !route.redirects())
    }

    /// See `Candidacy::servers`.
    pub(crate) fn servers(&self, tags: &[String]) -> String {
        traefik::servers(&Labels::explicit(tags, &self.traefik))
    }

    pub(crate) fn traefik_off(&self) -> String {
        format!("{}.enable=false", self.traefik)
    }

    pub(super) fn is_traefik(&self, tag: &str) -> bool {
        traefik::is_label(tag, &self.traefik)
    }

    fn pool(&self, tag: &str) -> Option<String> {
        Some(Route::parse(tag, &self.fabio)?.pool())
    }
}

/// The canary's objects that would replace, join or outbid one of production's.
fn collide(own: &Labels, production: &Labels, warnings: &mut BTreeSet<String>) -> Vec<Object> {
    let mut collisions = Vec::new();
    for (object, options) in &own.0 {
        match (
            production.0.get(object),
            production.rival_of(object, options),
        ) {
            (None, None) => continue,
            // The canary's routers find production's identical copy, so nothing is lost.
            (Some(theirs), _) if object.kind == Kind::Middleware && theirs == options => {}
            (Some(_), _) => {
                warnings.insert(format!(
                    "canary_tags redefine production's {object}, so those tags are left out; \
                     give it another name in canary_tags"
                ));
            }
            (None, Some(rival)) => {
                warnings.insert(format!(
                    "{object} in canary_tags has the rule of production's {rival}, so its tags \
                     are left out; give the canaries a rule of their own"
                ));
            }
        }
        collisions.push(object.clone());
    }
    collisions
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
        let production = [("web", &web[..]), ("api", &[])];
        Routers::default().guard("web-canary", list(tags), production)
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

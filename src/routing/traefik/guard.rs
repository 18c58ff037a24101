//! Keeping a canary's own tags from harming production's routes.

use std::collections::BTreeSet;

use super::Traefik;
use super::labels::{Kind, Label, Labels, Object};

impl Traefik {
    pub(in crate::routing) fn guard(
        &self,
        name: &str,
        tags: &mut Vec<String>,
        production: &[(&str, &[String])],
    ) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        if self.is_off(tags) {
            return warnings;
        }
        let own = Labels::effective(name, tags, &self.prefix);
        let mut collisions = BTreeSet::new();
        for (other, other_tags) in production {
            let theirs = Labels::effective(other, other_tags, &self.prefix);
            collisions.extend(collide(&own, &theirs, &mut warnings));
        }

        tags.retain(|tag| {
            Label::parse(tag, &self.prefix).is_none_or(|label| !collisions.contains(&label.object))
        });
        // Traefik would fill the gap with defaults: a router without the user's middlewares, or an
        // object that collides again.
        let routerless = own
            .of(Kind::Router)
            .all(|(router, _)| collisions.contains(router));
        let left = Labels::effective(name, tags, &self.prefix);
        if !collisions.is_empty() && (routerless || left.0.keys().any(|o| collisions.contains(o))) {
            tags.retain(|tag| !self.owns(tag));
            tags.push(self.off());
        }
        warnings
    }

    /// Traefik merges the instances of one name, so only what is particular to one may differ.
    pub(in crate::routing) fn conform(
        &self,
        tags: &mut Vec<String>,
        promoted: &[String],
    ) -> Option<String> {
        let shared = |tag: &&String| {
            let label = Label::parse(tag, &self.prefix);
            self.owns(tag) && label.is_none_or(|label| label.option != "loadbalancer.server.port")
        };
        let own: BTreeSet<_> = tags.iter().filter(shared).collect();
        if own == promoted.iter().filter(shared).collect() {
            return None;
        }
        tags.retain(|tag| !shared(&tag));
        tags.extend(promoted.iter().filter(shared).cloned());
        Some(
            "the canaries share a name with promoted instances but have other Traefik tags, so \
             they carry the promoted instances' until promotion"
                .into(),
        )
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

//! Routing tags in words, and the changes to them that Traefik cannot take.

use std::collections::BTreeSet;

use super::Routers;
use super::traefik::{Kind, Labels};

impl Routers {
    pub(crate) fn describe(&self, tags: &[String]) -> Vec<String> {
        let labels = Labels::explicit(tags, &self.traefik);
        let rules = labels
            .of(Kind::Router)
            .filter_map(|(_, options)| Some(format!("Traefik {}", options.get("rule")?)));
        rules
            .chain(
                self.fabio_routes(tags)
                    .map(|route| format!("Fabio {}", route.pool())),
            )
            .collect()
    }

    /// A sentence for each object that both define, differently. Each is a name with its tags.
    pub(crate) fn redefinitions(
        &self,
        old: (&str, &[String]),
        new: (&str, &[String]),
    ) -> Vec<String> {
        let is_routed = |tags: &[String]| {
            !tags.contains(&self.traefik_off()) && tags.iter().any(|tag| self.is_traefik(tag))
        };
        if !is_routed(old.1) || !is_routed(new.1) {
            return Vec::new();
        }
        let [old, new] = [old, new].map(|(name, tags)| {
            let mut labels = Labels::effective(name, tags, &self.traefik);
            // A router that names no service is given the only one there is.
            let only = labels
                .of(Kind::Service)
                .next()
                .map(|(service, _)| service.name.clone())
                .unwrap_or_default();
            for (object, options) in &mut labels.0 {
                options.retain(|option, _| !option.starts_with("loadbalancer.server."));
                if object.kind == Kind::Router {
                    options
                        .entry("service".into())
                        .or_insert_with(|| only.clone());
                }
            }
            labels
        });
        let sentences = new.0.iter().filter_map(|(object, options)| {
            let before = old.0.get(object)?;
            let keys: BTreeSet<_> = before
                .keys()
                .chain(options.keys())
                .filter(|key| before.get(*key) != options.get(*key))
                .cloned()
                .collect();
            let also = if object.kind == Kind::Router {
                ""
            } else {
                ", and the routers that use it too"
            };
            (!keys.is_empty()).then(|| {
                format!(
                    "{object} differs from the live one in {}, and Traefik deletes it while both \
                     versions run; give it a new name{also}",
                    Vec::from_iter(keys).join(", ")
                )
            })
        });
        sentences.collect()
    }
}

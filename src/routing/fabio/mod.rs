//! Fabio, which takes a share as weights on the canaries' own route tags.

mod route;

use std::collections::BTreeSet;

use super::Pool;
use super::pool::Canaries;
use crate::model::Share;
use route::Route;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fabio {
    prefix: String,
}

impl Fabio {
    pub(super) fn new(prefix: &str) -> Self {
        Self {
            prefix: prefix.to_owned(),
        }
    }

    pub(super) fn owns(&self, tag: &str) -> bool {
        self.pool(tag).is_some()
    }

    pub(super) fn rules(&self, tags: &[String]) -> Vec<String> {
        self.routes(tags).map(|route| route.pool()).collect()
    }

    pub(super) fn guard(
        &self,
        tags: &mut Vec<String>,
        production: &[(&str, &[String])],
    ) -> BTreeSet<String> {
        let theirs = production.iter().flat_map(|(_, tags)| *tags);
        let pools: BTreeSet<_> = theirs.filter_map(|tag| self.pool(tag)).collect();
        let mut warnings = BTreeSet::new();
        tags.retain(|tag| match self.pool(tag) {
            Some(pool) if pools.contains(&pool) => {
                warnings.insert(format!(
                    "canary_tags repeat production's Fabio route {pool:?}, so that tag is left \
                     out; give the canaries a host or path of their own"
                ));
                false
            }
            _ => true,
        });
        warnings
    }

    /// Drops the tags on which Fabio would stop updating its table, for every service.
    pub(super) fn sanitize(&self, tags: &mut Vec<String>) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        if tags.iter().any(|tag| self.owns(tag)) {
            tags.retain(|tag| {
                let Some(fault) = route::fault(tag, &self.prefix) else {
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
        warnings
    }

    pub(super) fn weights(&self, promoted: &[String], share: Share, passing: usize) -> Vec<String> {
        // Fabio reads a weight of 0 as an equal share.
        let routes = self.routes(promoted).filter(|_| share != Share::NONE);
        routes
            .map(|route| route.weighted(&self.prefix, share, passing))
            .collect()
    }

    pub(super) fn present_weights(&self, promoted: &[String], tags: &[String]) -> Vec<String> {
        let pools = self.rules(promoted);
        let shared = self.routes(tags).filter(|own| pools.contains(&own.pool()));
        shared.map(|own| own.tag().to_owned()).collect()
    }

    pub(super) fn splits(&self, pool: &Pool) -> bool {
        self.routes(&pool.model.tags).next().is_some()
    }

    /// The share that the passing canaries' weights add up to.
    pub(super) fn share(&self, pool: &Pool) -> Share {
        let Some(route) = self.routes(&pool.model.tags).next() else {
            return Share::NONE;
        };
        let passing = pool.canaries.iter().flat_map(Canaries::passing);
        let routes = passing.flat_map(|canary| self.routes(&canary.tags));
        let weights = routes
            .filter(|own| own.pool() == route.pool())
            .filter_map(|own| own.weight());
        let hundredths = (weights.sum::<f64>().clamp(0.0, 1.0) * 10_000.0).round() as u64;
        Share::from_weights(10_000 - hundredths, hundredths)
    }

    pub(super) fn confirm(&self, pool: &Pool, wanted: Share) -> Result<(), String> {
        match self.share(pool) {
            weights if weights != wanted && self.splits(pool) => Err(format!(
                "the Fabio weights of {} add up to {weights}%; check the agents on the canaries' \
                 nodes",
                pool.name
            )),
            _ => Ok(()),
        }
    }

    /// The routes among `tags` that lead to the instance itself.
    fn routes<'a>(&self, tags: &'a [String]) -> impl Iterator<Item = Route<'a>> {
        let routes = tags
            .iter()
            .filter_map(|tag| Route::parse(tag, &self.prefix));
        routes.filter(|route| !route.redirects())
    }

    fn pool(&self, tag: &str) -> Option<String> {
        Some(Route::parse(tag, &self.prefix)?.pool())
    }
}

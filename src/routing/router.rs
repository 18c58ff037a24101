//! The questions that every load balancer answers.

use std::collections::BTreeSet;
use std::fmt;

use super::Pool;
use super::fabio::Fabio;
use super::traefik::{Seen, Traefik};
use crate::model::{Share, StoredSplit};

/// A load balancer, as far as it can be told from another: by the prefix of its tags.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Router {
    Traefik(Traefik),
    Fabio(Fabio),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub(crate) enum RouterKind {
    Traefik,
    Fabio,
}

impl RouterKind {
    /// "Traefik and Fabio".
    pub(crate) fn list(kinds: &[Self]) -> String {
        Vec::from_iter(kinds.iter().map(Self::to_string)).join(" and ")
    }
}

impl fmt::Display for RouterKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What is known of the load balancers beyond the catalog's tags.
#[derive(Default)]
pub(crate) struct Witness {
    /// `None` unless Traefik's API was asked.
    pub(crate) traefik: Option<Seen>,
}

/// The `service` labels under which a load balancer's metrics count each role's requests.
#[derive(Default)]
pub(crate) struct Meters {
    pub(crate) canary: Vec<String>,
    pub(crate) stable: Vec<String>,
}

impl Router {
    pub(super) fn kind(&self) -> RouterKind {
        match self {
            Self::Traefik(_) => RouterKind::Traefik,
            Self::Fabio(_) => RouterKind::Fabio,
        }
    }

    /// Whether it reads `tag`.
    pub(super) fn owns(&self, tag: &str) -> bool {
        match self {
            Self::Traefik(traefik) => traefik.owns(tag),
            Self::Fabio(fabio) => fabio.owns(tag),
        }
    }

    /// The tag that keeps it from routing an entry that asks for no route.
    pub(super) fn off(&self) -> Option<String> {
        match self {
            Self::Traefik(traefik) => Some(traefik.off()),
            Self::Fabio(_) => None,
        }
    }

    /// The routes that `tags` ask for, in its own syntax.
    pub(super) fn rules(&self, tags: &[String]) -> Vec<String> {
        match self {
            Self::Traefik(traefik) => traefik.rules(tags),
            Self::Fabio(fabio) => fabio.rules(tags),
        }
    }

    /// Drops from the tags of a canary named `name` whatever would collide with `production`, which
    /// has the tags of other Consul names.
    pub(super) fn guard(
        &self,
        name: &str,
        tags: &mut Vec<String>,
        production: &[(&str, &[String])],
    ) -> BTreeSet<String> {
        match self {
            Self::Traefik(traefik) => traefik.guard(name, tags, production),
            Self::Fabio(fabio) => fabio.guard(tags, production),
        }
    }

    /// Makes the tags of a canary fit to share a Consul name with an instance tagged `promoted`.
    pub(super) fn conform(&self, tags: &mut Vec<String>, promoted: &[String]) -> Option<String> {
        match self {
            Self::Traefik(traefik) => traefik.conform(tags, promoted),
            Self::Fabio(_) => None,
        }
    }

    /// Drops the tags that would harm its other services.
    pub(super) fn sanitize(&self, tags: &mut Vec<String>) -> BTreeSet<String> {
        match self {
            Self::Traefik(_) => BTreeSet::new(),
            Self::Fabio(fabio) => fabio.sanitize(tags),
        }
    }

    /// A sentence for each thing that breaks while both are registered. Each is a name and its tags.
    pub(super) fn conflicts(&self, old: (&str, &[String]), new: (&str, &[String])) -> Vec<String> {
        match self {
            Self::Traefik(traefik) => traefik.redefinitions(old, new),
            Self::Fabio(_) => Vec::new(),
        }
    }

    /// Whether it routes the pool by share.
    pub(super) fn splits(&self, pool: &Pool, witness: &Witness) -> bool {
        match self {
            Self::Traefik(traefik) => traefik.splits(pool, witness.traefik.as_ref()),
            Self::Fabio(fabio) => fabio.splits(pool),
        }
    }

    /// The share that it gives the canaries when they should have `wanted`.
    pub(super) fn share(&self, pool: &Pool, wanted: Option<Share>) -> Option<Share> {
        match self {
            Self::Traefik(_) => wanted,
            Self::Fabio(fabio) => Some(fabio.share(pool)),
        }
    }

    /// Fails, saying what is seen instead, until it runs the share in `stored`.
    pub(super) fn confirm(
        &self,
        pool: &Pool,
        stored: &StoredSplit,
        witness: &Witness,
    ) -> Result<(), String> {
        let wanted = pool.effective_share(stored)?;
        match (self, &witness.traefik) {
            (Self::Traefik(traefik), Some(seen)) => traefik.confirm(pool, stored, wanted, seen),
            (Self::Traefik(_), None) => Ok(()),
            (Self::Fabio(fabio), _) => fabio.confirm(pool, wanted),
        }
    }

    pub(super) fn meters(&self, pool: &Pool) -> Meters {
        match self {
            Self::Traefik(traefik) => traefik.meters(pool),
            Self::Fabio(_) => Meters::default(),
        }
    }
}

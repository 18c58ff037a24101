//! What a seed picks: every release of the soak, before the first is made.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Provider {
    Consul,
    Nomad,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Router {
    /// Traefik, with plain tags.
    Overlay,
    /// Traefik, with a router that names `<name>@file`.
    File,
    Fabio,
    HAProxy,
}

/// A live job keeps these, so a release goes to a service of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind {
    pub(super) provider: Provider,
    pub(super) router: Router,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    Promote,
    Abort,
    FailedStep,
    Rollback,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Driver {
    Command,
    Controller,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Release {
    pub(super) number: usize,
    pub(super) changes_tags: bool,
    pub(super) ending: Ending,
    pub(super) driver: Driver,
}

pub(super) type Script = BTreeMap<Kind, VecDeque<Release>>;

pub(super) fn write(releases: usize, routers: &[Router], random: &mut Rng) -> Script {
    use Ending::{Abort, FailedStep, Promote, Rollback};
    let mut script = Script::new();
    for number in 1..=releases {
        let kind = Kind {
            provider: pick(random, &[Provider::Consul, Provider::Nomad]),
            router: pick(random, routers),
        };
        script.entry(kind).or_default().push_back(Release {
            number,
            changes_tags: random.bool(),
            ending: pick(random, &[Promote, Abort, FailedStep, Rollback]),
            driver: pick(random, &[Driver::Command, Driver::Controller]),
        });
    }
    script
}

pub(super) fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

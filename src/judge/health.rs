//! The evidence that every step has: Consul's checks, and task restarts.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Finding;
use crate::model::short;

/// Each role's checks run at their own moments, so an outage reaches one before the other.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Vitals {
    pub(crate) alloc: String,
    pub(crate) canary: bool,
    pub(crate) restarts: u64,
    pub(crate) failed: bool,
    /// `None` without an entry in the catalog.
    pub(crate) passing: Option<bool>,
}

pub(crate) struct Watch {
    /// The longest check interval.
    interval: Duration,
    /// Each allocation's restarts when it was first seen.
    baseline: BTreeMap<String, (u64, bool)>,
    /// Since when only canaries have been in trouble.
    since: Option<Instant>,
}

impl Watch {
    pub(crate) fn new(interval: Duration) -> Self {
        Self {
            interval,
            baseline: BTreeMap::new(),
            since: None,
        }
    }

    pub(crate) fn look(&mut self, instances: &[Vitals], now: Instant) -> Finding {
        let mut trouble = |vitals: &Vitals| {
            let (restarts, failed) = *self
                .baseline
                .entry(vitals.alloc.clone())
                .or_insert((vitals.restarts, vitals.failed));
            match vitals {
                Vitals { failed: true, .. } => (!failed).then_some("has failed"),
                _ if vitals.restarts > restarts => Some("has restarted"),
                Vitals {
                    passing: Some(false),
                    ..
                } => Some("fails its checks"),
                _ => None,
            }
        };
        let troubled: Vec<_> = instances
            .iter()
            .filter_map(|vitals| Some((vitals, trouble(vitals)?)))
            .collect();
        let count = |canary| {
            instances
                .iter()
                .filter(|vitals| vitals.canary == canary && !vitals.failed)
                .count()
        };
        let promoted_too =
            troubled.iter().filter(|(vitals, _)| !vitals.canary).count() * 2 >= count(false).max(1);

        let Some((canary, what)) = troubled.iter().find(|(vitals, _)| vitals.canary) else {
            self.since = None;
            let unlisted = instances
                .iter()
                .any(|vitals| vitals.canary && !vitals.failed && vitals.passing.is_none());
            return match unlisted || count(true) == 0 {
                true => Finding::Lacking("not every canary is in Consul".into()),
                false => Finding::Pass,
            };
        };
        let harm = format!("canary {} {what}", short(&canary.alloc));
        if promoted_too {
            self.since = None;
            Finding::Lacking(format!("{harm}, and promoted instances are in trouble too"))
        } else if now >= *self.since.get_or_insert(now) + self.interval + PATIENCE {
            Finding::Fail(harm)
        } else {
            Finding::Lacking(harm)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The findings for a canary and a promoted instance, each as restarts and health, at once
    /// and a minute later.
    fn findings(canary: (u64, bool), promoted: (u64, bool)) -> [Finding; 2] {
        let both = |states: [(u64, bool); 2]| {
            let vitals = |canary, (restarts, passing)| Vitals {
                alloc: format!("{canary}"),
                canary,
                restarts,
                failed: false,
                passing: Some(passing),
            };
            [vitals(true, states[0]), vitals(false, states[1])]
        };
        let (mut watch, start) = (Watch::new(Duration::from_secs(10)), Instant::now());
        assert_eq!(watch.look(&both([(4, true); 2]), start), Finding::Pass);
        [0, 60].map(|seconds| {
            watch.look(
                &both([canary, promoted]),
                start + Duration::from_secs(seconds),
            )
        })
    }

    #[test]
    fn trouble_is_blamed_on_the_release_only_when_it_spares_the_promoted_instances() {
        for trouble in [(5, true), (4, false)] {
            assert!(matches!(
                findings(trouble, (4, true)),
                [Finding::Lacking(_), Finding::Fail(_)]
            ));
            assert!(matches!(
                findings(trouble, trouble),
                [Finding::Lacking(_), Finding::Lacking(_)]
            ));
            assert_eq!(findings((4, true), trouble), [Finding::Pass, Finding::Pass]);
        }
    }
}

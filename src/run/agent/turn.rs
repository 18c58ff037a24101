//! Which of two differing agents on one node has its turn. Each would undo the other's writes.
//!
//! They share one `perch-agent` entry, and whoever wrote it last holds it. A new agent takes it at
//! once, so that no restart waits for a process that is dead. The other yields until the entry's
//! check runs out.

use crate::model::{Health, Instance, Meta, Registration};

/// The output of a passing check.
pub(super) const IN_SYNC: &str = "in sync with Nomad and Consul";

/// The same from release 0.1, which renews the check without a look at whose it is.
const IN_SYNC_0_1: &str = "in sync";

/// What this process has done with the entry since it last took it.
#[derive(Default)]
pub(super) struct Tenure {
    /// `None` until it has taken the entry once.
    pub(super) announced: Option<Meta>,
    pub(super) renewed: bool,
    /// The entry of an agent of release 0.1 that it replaced.
    pub(super) displaced: Option<Instance>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Turn<'a> {
    Own,
    /// With the other agent's entry.
    Yield(&'a Instance),
}

impl Tenure {
    /// `held` is the entry as Consul has it. An agent that is `troubled` has an outage itself.
    pub(super) fn turn<'a>(&'a self, held: Option<&'a Instance>, troubled: bool) -> Turn<'a> {
        let (Some(held), Some(announced)) = (held, &self.announced) else {
            return Turn::Own;
        };
        let Some(check) = held.checks.first() else {
            return Turn::Own;
        };
        if held.meta == *announced {
            return match self.renewed && check.output == IN_SYNC_0_1 {
                true => Turn::Yield(self.displaced.as_ref().unwrap_or(held)),
                false => Turn::Own,
            };
        }
        let is_starting = check.output.is_empty();
        let is_no_worse = troubled && check.output.starts_with("cannot ");
        match check.health == Health::Passing || is_starting || is_no_worse {
            true => Turn::Yield(held),
            false => Turn::Own,
        }
    }

    /// Whether `seen` leaves no doubt that Consul has `entry` from this process. An agent of 0.1
    /// shows only in the check's output, which wakes nobody, so one that was displaced is a doubt.
    pub(super) fn is_uncontested(&self, entry: &Registration, seen: Option<&Instance>) -> bool {
        self.displaced.is_none()
            && self.announced.as_ref() == Some(&entry.meta)
            && seen.is_some_and(|seen| entry.is_met_by(seen))
            && self.turn(seen, false) == Turn::Own
    }

    /// Notes that `meta` has been written over `before`.
    pub(super) fn begin(&mut self, meta: Meta, before: Option<Instance>) {
        if self.announced.is_none()
            || before.as_ref().map(|old| &old.meta) != self.announced.as_ref()
        {
            self.displaced = before.filter(|old| !old.meta.contains_key("perch-prefixes"));
        }
        (self.announced, self.renewed) = (Some(meta), false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::CheckState;

    fn entry(key: &str, health: Health, output: &str) -> Instance {
        let (id, output) = (String::new(), output.into());
        Instance {
            meta: Meta::from([(key.into(), String::new())]),
            checks: vec![CheckState { id, health, output }],
            ..Instance::default()
        }
    }

    #[test]
    fn an_agent_yields_only_to_a_later_one_that_lives_and_is_no_worse_off() {
        let mut tenure = Tenure::default();
        let passing = entry("other", Health::Passing, IN_SYNC);
        assert_eq!(tenure.turn(Some(&passing), false), Turn::Own);
        tenure.begin(Meta::new(), None);
        assert_eq!(tenure.turn(Some(&passing), false), Turn::Yield(&passing));
        for (output, troubled, yields) in [
            ("", false, true),
            ("cannot read the node", true, true),
            ("cannot read the node", false, false),
            (
                "TTL expired (last output before timeout follows): cannot read",
                true,
                false,
            ),
        ] {
            let held = entry("other", Health::Critical, output);
            assert_eq!(
                tenure.turn(Some(&held), troubled) != Turn::Own,
                yields,
                "{output}"
            );
        }
    }

    #[test]
    fn the_entry_is_read_again_unless_it_was_last_seen_as_this_process_wrote_it() {
        let [old, seen] = ["old", "own"].map(|key| entry(key, Health::Passing, IN_SYNC));
        let own = Registration {
            meta: seen.meta.clone(),
            ..Registration::default()
        };
        let seen = Instance {
            weights: own.weights,
            ..seen
        };
        let mut tenure = Tenure::default();
        assert!(!tenure.is_uncontested(&own, Some(&seen)));
        tenure.begin(own.meta.clone(), None);
        assert!(tenure.is_uncontested(&own, Some(&seen)));
        assert!(!tenure.is_uncontested(&own, None) && !tenure.is_uncontested(&own, Some(&old)));
        tenure.begin(own.meta.clone(), Some(old));
        assert!(!tenure.is_uncontested(&own, Some(&seen)));
    }

    #[test]
    fn an_agent_of_0_1_gets_its_entry_back_if_it_goes_on_renewing() {
        let [old, own] = ["old", "own"].map(|key| entry(key, Health::Passing, IN_SYNC_0_1));
        let mut tenure = Tenure::default();
        tenure.begin(own.meta.clone(), Some(old.clone()));
        assert_eq!(tenure.turn(Some(&own), false), Turn::Own);
        tenure.renewed = true;
        assert_eq!(tenure.turn(Some(&own), false), Turn::Yield(&old));
    }
}

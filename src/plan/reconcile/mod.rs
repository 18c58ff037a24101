//! Decides what one node's Consul entries should be.
//!
//! [`plan`] looks at the whole state every time and is the agent's only judge. When it lacks a
//! fact it asks a [`Question`] and leaves alone whatever depends on the answer. It never removes
//! an entry on the strength of a write in the same plan: the replacement must be seen first.

mod apart;
mod checks;
mod handoff;
mod limits;
mod live;
mod pass;
mod plan;
mod registration;
mod share;
mod source;
mod swap;
#[cfg(test)]
pub(crate) mod tests;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::model::{AllocRef, Allocation, Instance, Owner, Presence, Scope};
use crate::plan::routing::Routers;
pub(crate) use handoff::foresee;
use pass::Pass;
pub(crate) use plan::{Absence, Action, Plan, Problem, Reason, Wait, Write};
pub(crate) use view::{Answer, Fact, Question, View};

const SIDECAR_WATCH: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) scope: Scope,
    pub(crate) routers: Routers,
    /// Set for a sidecar.
    pub(crate) only: Option<AllocRef>,
}

/// The writes that bring Consul in line with Nomad, as far as `view` can tell.
///
/// Without the node, its allocations or Consul's local state there is no plan at all.
pub(crate) fn plan(config: &Config, view: &View, now: Instant) -> Option<Plan> {
    match view.allocations() {
        Fact::Known(allocations) => plan_for(allocations, config, view, now),
        Fact::Unknown => None,
    }
}

/// What is left to do of the promotions that were under way when the listing failed. A promotion
/// is never undone, and the old instance's delay runs out whether or not Nomad's servers answer.
pub(crate) fn finish_promotions(config: &Config, view: &View, now: Instant) -> Option<Plan> {
    let mut plan = plan_for(view.last_listed(), config, view, now)?;
    plan.actions
        .retain(|action| matches!(action.reason, Reason::Promoted | Reason::HandedOff));
    Some(plan)
}

fn plan_for(
    allocations: &BTreeMap<String, Allocation>,
    config: &Config,
    view: &View,
    now: Instant,
) -> Option<Plan> {
    let (Fact::Known(node), Fact::Known(local)) = (&view.node, &view.local) else {
        return None;
    };

    // An allocation whose sidecar is in sync is the sidecar's. The node's agent stands in
    // otherwise.
    let sidecars: BTreeSet<_> = local
        .iter()
        .filter(|agent| agent.name == Presence::NAME && agent.is_passing())
        .map(|agent| &agent.id)
        .collect();
    let serves = |namespace: &str, alloc: &str| match &config.only {
        _ if view.ceded.serves(namespace) => false,
        Some(only) => only.id == alloc,
        None => config.scope.serves(namespace) && !sidecars.contains(&Presence::id(alloc)),
    };

    let mut entries = BTreeMap::<AllocRef, Vec<Entry>>::new();
    for instance in local {
        if let Some(owner) = instance.owner()
            && owner.node == node.id
            && serves(&owner.job.namespace, &owner.alloc)
        {
            let of_alloc = entries.entry(owner.allocation()).or_default();
            of_alloc.push(Entry { instance, owner });
        }
    }

    let mut pass = Pass::new(config, view, node, local, &entries, now);
    for alloc in allocations.values() {
        if !serves(&alloc.job.namespace, &alloc.id) {
            continue;
        }
        let own = entries
            .get(&alloc.reference())
            .map_or(&[][..], Vec::as_slice);
        if alloc.is_live() {
            if pass.was_purged(alloc) {
                own.iter()
                    .for_each(|entry| pass.remove(entry, Reason::Gone));
            } else {
                pass.tend(alloc, own);
            }
        } else {
            own.iter().for_each(|entry| pass.retire(alloc, entry));
        }
    }
    for (alloc, own) in &entries {
        // A listing is silently filtered by ACL, so absence from it proves nothing.
        if !allocations.contains_key(&alloc.id) && pass.is_gone(alloc) {
            own.iter()
                .for_each(|entry| pass.remove(entry, Reason::Gone));
        }
    }
    // A sidecar that dies changes a check, which wakes nobody.
    if config.only.is_none() && !sidecars.iter().all(|id| **id == Presence::id(&node.id)) {
        pass.wake_at(now + SIDECAR_WATCH);
    }
    Some(pass.finish())
}

/// One of this agent's own entries.
struct Entry<'a> {
    instance: &'a Instance,
    owner: Owner,
}

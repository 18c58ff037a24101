//! What a job would register, and what in it would drop traffic.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::hazards::{self, stable_name};
use super::rehearsal::{Entry, rehearse};
use crate::model::{
    Group, Job, JobRef, Presence, Provider, Role, Scope, ServiceSpec, Settings, Share,
};
use crate::reconcile::Config;
use crate::routing::Routers;

pub(crate) struct Surroundings {
    /// The versions of the job that have live allocations.
    pub(crate) running: Vec<Job>,
    /// `None` when Consul was not asked.
    pub(crate) agents: Option<Vec<Presence>>,
    /// The tags of every name in the catalog.
    pub(crate) names: BTreeMap<String, Vec<String>>,
    pub(crate) routers: Routers,
    /// `--surge` keeps instances up.
    pub(crate) surging: bool,
}

#[derive(Default, Serialize)]
pub(crate) struct Review {
    pub(crate) entries: Vec<Entry>,
    pub(crate) errors: BTreeSet<String>,
    pub(crate) warnings: BTreeSet<String>,
}

pub(crate) fn review(reference: &JobRef, job: &Job, around: &Surroundings) -> Review {
    let mut review = Review::default();
    hazards::find(job, &around.running, around.surging, &mut review);
    let scopes = around
        .agents
        .iter()
        .flatten()
        .filter(|agent| agent.alloc.is_none())
        .map(|agent| agent.scope.clone().unwrap_or_else(Scope::all));
    let scope = scopes
        .into_iter()
        .find(|scope| scope.serves(&reference.namespace));
    let needs_agents = job
        .groups
        .iter()
        .any(|group| !group.has_sidecar && group.perch_services().next().is_some());
    if scope.is_none() && around.agents.is_some() && needs_agents {
        let cause = format!(
            "no perch agent serves namespace {}, so nothing would reach Consul",
            reference.namespace
        );
        review
            .errors
            .insert(cause + "; run the agents, with that --namespace");
    }
    let config = Config {
        scope: scope.unwrap_or_else(Scope::all),
        routers: around.routers.clone(),
        only: None,
    };

    for group in &job.groups {
        let before: Vec<_> = around
            .running
            .iter()
            .filter_map(|running| running.group(&group.name))
            .collect();
        let rehearsal = rehearse(reference, group, &config, &around.names);
        for service in &group.services {
            let about = |cause: String| format!("service {:?}: {cause}", service.name);
            let own = |found: &BTreeSet<(String, String)>| -> Vec<_> {
                found
                    .iter()
                    .filter(|(name, _)| *name == service.name)
                    .map(|(_, cause)| cause.clone())
                    .collect()
            };
            let entries: Vec<_> = rehearsal
                .entries
                .iter()
                .filter(|entry| entry.slot == service.slot())
                .collect();
            let changes = before
                .iter()
                .flat_map(|old| changes(old, group, service, &around.routers));
            let errors = own(&rehearsal.refusals)
                .into_iter()
                .chain(unrouted_share(service, &entries))
                .chain(changes);
            review.errors.extend(errors.map(about));
            review
                .warnings
                .extend(own(&rehearsal.remarks).into_iter().map(about));
        }
        review.entries.extend(rehearsal.entries);
    }
    review
}

fn unrouted_share(service: &ServiceSpec, entries: &[&Entry]) -> Option<String> {
    let share = Settings::parse(&service.meta, |text| Ok(text.to_owned()))
        .ok()?
        .share;
    let stable = entries.iter().find(|entry| entry.role == Role::Stable)?;
    (share != Share::NONE && stable.routed_by.is_empty()).then(|| {
        format!(
            "perch_share is {share}%, and nothing routes by share; {}",
            Routers::advice(&stable.name)
        )
    })
}

/// What goes wrong while instances of `old` and of `new` are registered together.
fn changes(old: &Group, new: &Group, service: &ServiceSpec, routers: &Routers) -> Vec<String> {
    let mut causes = Vec::new();
    if new.canaries > 0 || old.count > 1 || new.count > 1 {
        for other in &old.services {
            for ((old_name, old_tags), (name, tags)) in
                routed(other, routers).iter().flat_map(|old| {
                    routed(service, routers)
                        .into_iter()
                        .map(move |new| (old, new))
                })
            {
                causes.extend(routers.conflicts((old_name, old_tags), (&name, &tags)));
            }
        }
    }
    causes
}

/// The names under which Traefik finds promoted instances, with their raw tags.
fn routed(service: &ServiceSpec, routers: &Routers) -> Vec<(String, Vec<String>)> {
    let own = stable_name(service).map(|name| {
        let beside_source = service.provider == Provider::Consul && name != service.name;
        (name, routers.copy(&service.tags, beside_source))
    });
    let native = (own.is_none() || service.provider == Provider::Consul)
        .then(|| (service.name.clone(), service.tags.clone()));
    own.into_iter().chain(native).collect()
}

//! What a job would register, and what in it would drop traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::rehearsal::{Entry, rehearse};
use crate::model::{
    Group, Job, JobKind, JobRef, Presence, Provider, Role, Scope, ServiceSpec, Settings, Share,
};
use crate::reconcile::Config;
use crate::routing::Prefixes;

/// Twice the time that Traefik takes to reload when it watches the catalog.
const SHORTEST_DELAY: Duration = Duration::from_secs(5);

pub(crate) struct Surroundings {
    /// The versions of the job that have live allocations.
    pub(crate) running: Vec<Job>,
    /// `None` when Consul was not asked.
    pub(crate) agents: Option<Vec<Presence>>,
    /// The tags of every name in the catalog.
    pub(crate) names: BTreeMap<String, Vec<String>>,
    pub(crate) prefixes: Prefixes,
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
        prefixes: around.prefixes.clone(),
        only: None,
    };

    for group in &job.groups {
        let before: Vec<_> = around
            .running
            .iter()
            .filter_map(|running| running.group(&group.name))
            .collect();
        let stops_all =
            group.canaries == 0 && (group.max_parallel == 0 || group.max_parallel >= group.count);
        if stops_all
            && group.count > 0
            && job.kind == JobKind::Service
            && !before.is_empty()
            && !around.surging
        {
            review.warnings.insert(format!(
                "group {:?}: an update that replaces its instances would leave none running; add \
                 a canary, or deploy with --surge 1",
                group.name
            ));
        }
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
                .flat_map(|old| changes(old, group, service, &around.prefixes));
            let errors = own(&rehearsal.refusals)
                .into_iter()
                .chain(unrouted_share(service, &entries))
                .chain(changes);
            review.errors.extend(errors.map(about));
            review.warnings.extend(
                own(&rehearsal.remarks)
                    .into_iter()
                    .chain(timing(job, group, service))
                    .map(about),
            );
        }
        review.entries.extend(rehearsal.entries);
    }
    review
}

fn timing(job: &Job, group: &Group, service: &ServiceSpec) -> Vec<String> {
    let mut causes = Vec::new();
    if service.transient || job.kind == JobKind::Batch {
        return causes;
    }
    let show = humantime::format_duration;
    if service.shutdown_delay < SHORTEST_DELAY {
        let has = match service.shutdown_delay {
            Duration::ZERO => "it has no shutdown_delay".into(),
            delay => format!("its shutdown_delay is only {}", show(delay)),
        };
        causes.push(format!(
            "{has}, so load balancers still send requests to instances that have stopped; give \
             the group 10s, or 20s if Traefik polls"
        ));
    }
    let interval = service
        .checks
        .iter()
        .map(|check| check.interval)
        .max()
        .unwrap_or_default();
    if Settings::opted_in(&service.meta) && group.min_healthy_time < interval {
        causes.push(format!(
            "min_healthy_time is shorter than its check interval of {}, so Nomad may stop an old \
             instance before Consul has probed the new one",
            show(interval)
        ));
    }
    causes
}

fn unrouted_share(service: &ServiceSpec, entries: &[&Entry]) -> Option<String> {
    let share = Settings::parse(&service.meta, |text| Ok(text.to_owned()))
        .ok()?
        .share;
    let stable = entries.iter().find(|entry| entry.role == Role::Stable)?;
    (share != Share::NONE && stable.routed_by.is_empty()).then(|| {
        format!(
            "perch_share is {share}%, and nothing routes by share; add a Fabio route, or point a \
             Traefik router at it with `service={}@file`",
            stable.name
        )
    })
}

/// What goes wrong while instances of `old` and of `new` are registered together.
fn changes(old: &Group, new: &Group, service: &ServiceSpec, prefixes: &Prefixes) -> Vec<String> {
    let mut causes = Vec::new();
    let twin = old
        .services
        .iter()
        .find(|other| other.slot() == service.slot());
    if let Some(twin) = twin.filter(|twin| twin.provider != service.provider) {
        let names = [twin, service].map(stable_name);
        if names[0] != names[1] {
            causes.push(format!(
                "changing the provider and the name that perch keeps in one step empties it in \
                 Consul on all instances at once; first deploy provider = \"consul\" with perch = \
                 \"true\" and perch_name = {:?}, then make the rest of the change",
                service.name
            ));
        }
    }

    if new.canaries > 0 || old.count > 1 || new.count > 1 {
        for other in &old.services {
            for ((old_name, old_tags), (name, tags)) in
                routed(other, prefixes).iter().flat_map(|old| {
                    routed(service, prefixes)
                        .into_iter()
                        .map(move |new| (old, new))
                })
            {
                causes.extend(prefixes.redefinitions((old_name, old_tags), (&name, &tags)));
            }
        }
    }
    causes
}

fn stable_name(service: &ServiceSpec) -> Option<String> {
    let settings = Settings::parse(&service.meta, |text| Ok(text.to_owned()))
        .ok()
        .filter(|_| Settings::opted_in(&service.meta))?;
    Some(
        settings
            .names(&service.name, service.provider)
            .ok()?
            .stable?
            .to_string(),
    )
}

/// The names under which Traefik finds promoted instances, with their raw tags.
fn routed(service: &ServiceSpec, prefixes: &Prefixes) -> Vec<(String, Vec<String>)> {
    let own = stable_name(service).map(|name| {
        let beside_source = service.provider == Provider::Consul && name != service.name;
        (name, prefixes.copy(&service.tags, beside_source))
    });
    let native = (own.is_none() || service.provider == Provider::Consul)
        .then(|| (service.name.clone(), service.tags.clone()));
    own.into_iter().chain(native).collect()
}

//! What in a job would drop requests whatever routes them: its delays, counts and providers.

use std::time::Duration;

use super::Review;
use crate::model::{Group, Job, JobKind, ServiceSpec, Settings};

/// Twice the time that Traefik takes to reload when it watches the catalog.
const SHORTEST_DELAY: Duration = Duration::from_secs(5);

/// `running` has the versions of the job with live allocations. `--surge` keeps instances up.
pub(super) fn find(job: &Job, running: &[Job], surging: bool, review: &mut Review) {
    for group in &job.groups {
        let before: Vec<_> = running
            .iter()
            .filter_map(|running| running.group(&group.name))
            .collect();
        if !before.is_empty() && !surging {
            review.warnings.extend(stops_all(job, group));
        }
        for service in &group.services {
            let about = |cause: String| format!("service {:?}: {cause}", service.name);
            let changes = before
                .iter()
                .filter_map(|old| provider_change(old, service));
            review.errors.extend(changes.map(about));
            review
                .warnings
                .extend(timing(job, group, service).into_iter().map(about));
        }
    }
}

fn stops_all(job: &Job, group: &Group) -> Option<String> {
    let at_once = group.max_parallel == 0 || group.max_parallel >= group.count;
    (at_once && group.canaries == 0 && group.count > 0 && job.kind == JobKind::Service).then(|| {
        format!(
            "group {:?}: an update that replaces its instances would leave none running; add a \
             canary, or deploy with --surge 1",
            group.name
        )
    })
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

fn provider_change(old: &Group, service: &ServiceSpec) -> Option<String> {
    let twin = old
        .services
        .iter()
        .find(|other| other.slot() == service.slot())?;
    (twin.provider != service.provider && stable_name(twin) != stable_name(service)).then(|| {
        format!(
            "changing the provider and the name that perch keeps in one step empties it in Consul \
             on all instances at once; first deploy provider = \"consul\" with perch = \"true\" \
             and perch_name = {:?}, then make the rest of the change",
            service.name
        )
    })
}

pub(super) fn stable_name(service: &ServiceSpec) -> Option<String> {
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

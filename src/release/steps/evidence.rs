//! Gathering one step's evidence, a look at a time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::Serialize;

use super::Steps;
use super::analysis::Scene;
use super::probe::Prober;
use super::scrapes::Scrapes;
use crate::judge::{Comparison, Finding, Sample, Vitals, Watch};
use crate::model::{Instance, Job, Placement, Role, host_port};
use crate::routing::{Catalog, Pool, Routers};

/// One line of a step's table.
#[derive(Clone, Serialize)]
pub(crate) struct Measure {
    pub(crate) service: String,
    pub(crate) source: &'static str,
    pub(crate) canary: Figures,
    pub(crate) stable: Figures,
}

#[derive(Clone, Serialize)]
pub(crate) struct Figures {
    pub(crate) requests: u64,
    pub(crate) error_percent: Option<f64>,
    pub(crate) mean_latency_ms: Option<f64>,
}

impl From<&Sample> for Figures {
    fn from(sample: &Sample) -> Self {
        Self {
            requests: sample.requests,
            error_percent: sample.error_percent(),
            mean_latency_ms: sample.mean_ms(),
        }
    }
}

pub(super) struct Evidence<'a> {
    steps: &'a Steps,
    job: &'a Job,
    watch: Watch,
    /// By stable name. Each service is compared by itself, so that a busy one hides no other.
    services: BTreeMap<String, Service<'a>>,
}

struct Service<'a> {
    probes: Option<(Prober<'a>, Comparison)>,
    scrapes: Option<(Scrapes, Comparison)>,
}

impl<'a> Evidence<'a> {
    /// Traefik's metrics say nothing of canaries that have no `traffic`.
    pub(super) fn new(
        steps: &'a Steps,
        job: &'a Job,
        catalog: &Catalog,
        routers: &Routers,
        judged: &[String],
        traffic: bool,
    ) -> Self {
        let pools = Pool::all(catalog)
            .into_iter()
            .filter(|pool| judged.iter().any(|name| name == pool.name));
        let services = pools.map(|pool| {
            let metered = steps.prometheus.is_some() && steps.traefik_metrics && traffic;
            let service = Service {
                probes: steps
                    .probe
                    .as_ref()
                    .map(|probe| (Prober::new(probe), Comparison::default())),
                scrapes: metered
                    .then(|| (Scrapes::new(routers.meters(&pool)), Comparison::default())),
            };
            (pool.name.to_owned(), service)
        });
        let checks = job
            .groups
            .iter()
            .flat_map(|group| group.perch_services())
            .flat_map(|service| &service.checks);
        let watch = Watch::new(checks.map(|check| check.interval).max().unwrap_or_default());
        Self {
            steps,
            job,
            watch,
            services: services.collect(),
        }
    }

    pub(super) fn health(&mut self, placements: &[Placement], catalog: &Catalog) -> Finding {
        let mut passing = BTreeMap::new();
        for entry in catalog.values().flatten() {
            if let Some(owner) = entry.owner() {
                *passing.entry(owner.alloc).or_insert(true) &= self.job.accepts(entry);
            }
        }
        let expected = |placed: &Placement| {
            self.job
                .group(&placed.group)
                .is_some_and(|group| group.listed(Role::Canary).next().is_some())
        };
        let relevant = |placed: &&Placement| {
            (placed.is_live() || placed.failed)
                && (!placed.canary || placed.version == self.job.version)
        };
        let vitals = placements.iter().filter(relevant).map(|placed| Vitals {
            alloc: placed.id.clone(),
            canary: placed.canary,
            restarts: placed.restarts(),
            failed: placed.failed,
            passing: passing
                .get(&placed.id)
                .copied()
                .or((!expected(placed)).then_some(true)),
        });
        self.watch
            .look(&Vec::from_iter(vitals), Instant::now())
            .about("health")
    }

    /// Adds what has happened since the last look. With probes, this takes a second.
    pub(super) async fn compare(&mut self, catalog: &Catalog) -> Finding {
        let (steps, pools) = (self.steps, Pool::all(catalog));
        let look = async |(name, service): (&String, &mut Service<'_>)| {
            let probes = async {
                let (prober, comparison) = service.probes.as_mut()?;
                let canaries = pools
                    .iter()
                    .filter(|pool| pool.name == name)
                    .flat_map(|pool| &pool.canaries)
                    .flat_map(|canaries| canaries.passing());
                let promoted = catalog
                    .get(name)
                    .into_iter()
                    .flatten()
                    .filter(|entry| entry.has_role(Role::Stable) && entry.is_passing());
                let sampled = prober
                    .sample([&Vec::from_iter(canaries), &Vec::from_iter(promoted)])
                    .await;
                Some(
                    absorb(comparison, sampled.map(|interval| vec![interval]), steps)
                        .about(&format!("probes of {name}")),
                )
            };
            let scrapes = async {
                let (scrapes, comparison) = service.scrapes.as_mut()?;
                let intervals = scrapes.intervals(steps.prometheus.as_ref()?).await;
                Some(
                    absorb(comparison, intervals.map_err(Into::into), steps)
                        .about(&format!("Traefik's metrics of {name}")),
                )
            };
            let (probes, scrapes) = tokio::join!(probes, scrapes);
            probes.max(scrapes)
        };
        join_all(self.services.iter_mut().map(look))
            .await
            .into_iter()
            .flatten()
            .max()
            .unwrap_or(Finding::Pass)
    }

    pub(super) fn measures(&self) -> Vec<Measure> {
        let of_service = |(name, service): (&String, &Service)| {
            let probes = service
                .probes
                .as_ref()
                .map(|(_, comparison)| ("probe", comparison));
            let scrapes = service
                .scrapes
                .as_ref()
                .map(|(_, comparison)| ("prometheus", comparison));
            let measure = |(source, comparison): (_, &Comparison)| Measure {
                service: name.clone(),
                source,
                canary: (&comparison.canary).into(),
                stable: (&comparison.stable).into(),
            };
            Vec::from_iter(probes.into_iter().chain(scrapes).map(measure))
        };
        self.services.iter().flat_map(of_service).collect()
    }
}

fn absorb(
    comparison: &mut Comparison,
    intervals: anyhow::Result<Vec<[Sample; 2]>>,
    steps: &Steps,
) -> Finding {
    intervals
        .iter()
        .flatten()
        .for_each(|[canary, stable]| comparison.add(canary, stable));
    let unseen = intervals
        .err()
        .map(|error| Finding::Lacking(format!("{error:#}")));
    match comparison.finding(steps.min_requests) {
        failed @ Finding::Fail(_) => failed,
        finding => unseen.unwrap_or(finding),
    }
}

/// The variables that follow from the catalog. The names are those of the service `first`.
pub(super) fn scene(catalog: &Catalog, first: &str, window: Duration) -> Scene {
    let pools = Pool::all(catalog);
    let own = pools
        .iter()
        .filter(|pool| pool.name == first)
        .flat_map(|pool| &pool.canaries);
    let canaries: Vec<&Instance> = own
        .flat_map(|canaries| canaries.instances.iter().copied())
        .collect();
    Scene {
        stable_service: first.to_owned(),
        canary_service: canaries
            .first()
            .map(|canary| canary.name.clone())
            .unwrap_or_default(),
        canary_alloc_ids: canaries
            .iter()
            .filter_map(|canary| Some(canary.owner()?.alloc))
            .collect(),
        canary_addresses: canaries
            .iter()
            .map(|canary| host_port(&canary.address, canary.port))
            .collect(),
        window,
        ..Scene::default()
    }
}

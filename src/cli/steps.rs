//! The flags of a gradual rollout, and its table.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use reqwest::header::HeaderValue;

use super::options::{DrainArgs, duration};
use super::output::table;
use crate::clients::prometheus::Prometheus;
use crate::model::{Figures, Share, StepResult};
use crate::plan::rollout::Order;
use crate::plan::rollout::evidence::Timing;
use crate::run::release::{Analysis, Probe, Steps};

#[derive(clap::Args)]
#[command(next_help_heading = "Gradual rollout")]
pub(super) struct StepArgs {
    /// Raise the canaries' share through these percentages, judge each step, and promote or roll
    /// back
    #[arg(long, value_name = "5,25,50", value_parser = shares)]
    steps: Option<Shares>,

    /// The least time at each step
    #[arg(
        long,
        value_name = "TIME",
        default_value = "5m",
        value_parser = duration,
        requires = "steps"
    )]
    step_time: Duration,

    /// How much longer to wait for enough data [default: the step time]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "steps")]
    hold: Option<Duration>,

    /// The requests that each role must have had for a step to pass
    #[arg(
        long,
        value_name = "N",
        default_value_t = 100,
        value_parser = clap::value_parser!(u64).range(1..),
        requires = "steps"
    )]
    min_requests: u64,

    /// Compare the roles by sending GET requests for this path straight to their instances
    #[arg(long, value_name = "PATH", value_parser = path, requires = "steps")]
    probe: Option<String>,

    /// Probes per second, to each role
    #[arg(
        long,
        value_name = "N",
        default_value_t = 20,
        value_parser = clap::value_parser!(u32).range(1..=500),
        requires = "probe"
    )]
    probe_rate: u32,

    /// The Host header of probes
    #[arg(long, value_name = "NAME", requires = "probe")]
    probe_host: Option<HeaderValue>,

    /// Compare the roles by Traefik's metrics in this Prometheus
    #[arg(long, value_name = "URL", requires = "steps")]
    prometheus: Option<String>,

    /// Use Prometheus only for the queries of --analysis
    #[arg(long, requires_all = ["prometheus", "analysis"])]
    no_traefik_metrics: bool,

    /// An HCL file with queries, commands and webhooks
    #[arg(long, value_name = "FILE", requires = "steps")]
    analysis: Option<PathBuf>,

    /// Stop after the last step, at its share
    #[arg(long, requires = "steps")]
    pub(super) no_promote: bool,

    #[command(flatten)]
    drain: DrainArgs,
}

impl StepArgs {
    pub(super) fn steps(&self) -> anyhow::Result<Option<Steps>> {
        let Some(Shares(shares)) = &self.steps else {
            return Ok(None);
        };
        let analysis = self
            .analysis
            .as_deref()
            .map(Analysis::read)
            .transpose()?
            .unwrap_or_default();
        ensure!(
            self.prometheus.is_some() || !analysis.needs_prometheus(),
            "the analysis has a query, which needs --prometheus"
        );
        Ok(Some(Steps {
            shares: shares.clone(),
            timing: Timing {
                step: self.step_time,
                hold: self.hold.unwrap_or(self.step_time),
            },
            min_requests: self.min_requests,
            probe: self.probe.clone().map(|path| Probe {
                path,
                host: self.probe_host.clone(),
                rate: self.probe_rate,
            }),
            prometheus: self
                .prometheus
                .as_deref()
                .map(Prometheus::new)
                .transpose()?,
            traefik_metrics: !self.no_traefik_metrics,
            analysis,
        }))
    }

    pub(super) fn apply(&self, order: &mut Order, steps: Option<&Steps>) {
        (order.schedule, order.drain) = (steps.map(Steps::schedule), self.drain.drain());
    }
}

#[derive(Clone)]
struct Shares(Vec<Share>);

fn shares(text: &str) -> Result<Shares, String> {
    let shares = text
        .split(',')
        .map(str::parse)
        .collect::<Result<Vec<Share>, _>>()?;
    match shares.is_sorted_by(|lower, higher| lower < higher) && shares[0] != Share::NONE {
        true => Ok(Shares(shares)),
        false => Err("the steps must be above 0 and rise, as in 5,25,50".into()),
    }
}

fn path(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        url if url.contains("://") && !url.starts_with('/') => {
            Err("give only the path; probes go to the instances' own addresses")
        }
        path => Ok(format!("/{}", path.trim_start_matches('/'))),
    }
}

/// Each pair of figures is the canaries', then the promoted instances'.
pub(super) fn describe(steps: &[StepResult]) -> String {
    let rows = steps.iter().flat_map(|step| {
        let row = |source: String, [requests, errors, latency]: [String; 3]| {
            [
                format!("{}%", step.share),
                format!("{} s", step.seconds),
                source,
                requests,
                errors,
                latency,
                step.verdict.to_string(),
            ]
        };
        let measured = step.evidence.iter().map(|measure| {
            let both = |show: fn(&Figures) -> Option<String>| {
                [&measure.canary, &measure.stable]
                    .map(|figures| show(figures).unwrap_or_else(|| "-".into()))
                    .join(" / ")
            };
            let figures = [
                both(|figures| Some(figures.requests.to_string())),
                both(|figures| Some(format!("{:.1}%", figures.error_percent?))),
                both(|figures| Some(format!("{:.1} ms", figures.mean_latency_ms?))),
            ];
            row(format!("{} {}", measure.service, measure.source), figures)
        });
        let unmeasured = step
            .evidence
            .is_empty()
            .then(|| row("health".into(), ["-"; 3].map(String::from)));
        Vec::from_iter(measured.chain(unmeasured))
    });
    table(
        [
            "SHARE",
            "TIME",
            "EVIDENCE",
            "REQUESTS (CANARY / STABLE)",
            "ERRORS",
            "MEAN LATENCY",
            "VERDICT",
        ],
        rows,
    )
}

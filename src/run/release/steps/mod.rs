//! The instruments of a gradual rollout. They gather evidence, and `rollout` decides.

mod analysis;
mod evidence;
mod gates;
mod probe;
mod scrapes;
mod trial;
mod webhooks;

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::{Tell, first_contact};
use crate::clients::prometheus::Prometheus;
use crate::model::Share;
use crate::plan::rollout::Schedule;
use crate::plan::rollout::evidence::Timing;
pub(crate) use analysis::Analysis;
pub(crate) use probe::Probe;
pub(super) use trial::Trials;
pub(super) use webhooks::post;

/// For a Prometheus that has just started to scrape Traefik once.
const FIRST_SCRAPE: Duration = Duration::from_secs(15);

pub(crate) struct Steps {
    /// Rising.
    pub(crate) shares: Vec<Share>,
    pub(crate) timing: Timing,
    pub(crate) min_requests: u64,
    pub(crate) probe: Option<Probe>,
    pub(crate) prometheus: Option<Prometheus>,
    /// Whether to compare Traefik's metrics, or to use Prometheus only for the analysis.
    pub(crate) traefik_metrics: bool,
    pub(crate) analysis: Analysis,
}

impl Steps {
    pub(crate) fn schedule(&self) -> Schedule {
        let has_gates = self.analysis.queries.len() + self.analysis.commands.len() > 0;
        let has_metrics = self.prometheus.is_some() && self.traefik_metrics;
        Schedule {
            shares: self.shares.clone(),
            timing: self.timing,
            probes_first: self.probe.is_some(),
            health_only: self.probe.is_none() && !has_metrics && !has_gates,
        }
    }

    /// Fails if Prometheus could never give the evidence that is asked of it.
    pub(super) async fn check(&self, tell: Tell<'_>) -> anyhow::Result<()> {
        let Some(prometheus) = &self.prometheus else {
            return Ok(());
        };
        let start = Instant::now();
        let ask = async || {
            Ok(prometheus
                .query(r#"count({__name__=~"traefik_.+"})"#)
                .await?)
        };
        loop {
            let series = first_contact(tell, ask)
                .await
                .context("nothing was changed")?;
            if !series.is_empty() || !self.traefik_metrics {
                return Ok(());
            }
            ensure!(
                start.elapsed() < FIRST_SCRAPE,
                "nothing was changed, because that Prometheus has no metric of Traefik's; have it \
                 scrape Traefik, or pass --no-traefik-metrics"
            );
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

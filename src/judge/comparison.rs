//! The canaries against the promoted instances, interval by interval.
//!
//! Each test keeps a likelihood ratio of "the canaries are worse" to "they are the same". If they
//! are the same, it reaches `PROOF` with a chance of at most 1 in `PROOF` however often it is
//! looked at (Ville's inequality). Only requests of the same interval are compared, so what hits
//! both roles moves neither ratio.

use super::{Finding, Sample};

const PROOF: f64 = 2000.0;
/// Enough to keep a step from passing, though not to fail it.
const SUSPICION: f64 = 20.0;
/// How many times more often the canaries might fail, or be slow.
const RISKS: [f64; 4] = [2.0, 4.0, 10.0, 50.0];

/// Smaller differences are no harm, however well proven.
const ERROR_POINTS: f64 = 0.5;
const SLOWDOWN: f64 = 2.0;
const SLOWDOWN_MS: f64 = 10.0;

#[derive(Clone, Default)]
pub(crate) struct Comparison {
    pub(crate) canary: Sample,
    pub(crate) stable: Sample,
    errors: Excess,
    slow_requests: Excess,
    /// The logarithm of the ratio for "in most intervals the canaries' mean is much higher". It
    /// sees a slowdown that stays within one of Prometheus's buckets.
    slow_intervals: f64,
    /// Whether `stable` is from before the step.
    fixed: bool,
}

impl Comparison {
    /// For a step at 100%, in which the promoted instances have no requests of their own.
    pub(crate) fn against(earlier: Sample) -> Self {
        Self {
            stable: earlier,
            fixed: true,
            ..Self::default()
        }
    }

    pub(crate) fn add(&mut self, canary: &Sample, stable: &Sample) {
        if self.fixed {
            self.canary.add(canary);
            let mut totals = Self::default();
            totals.add(&self.canary, &self.stable);
            self.errors = totals.errors;
            if canary.requests > 0 {
                self.slow_intervals += f64::ln(if is_slower(canary, &self.stable) {
                    1.8
                } else {
                    0.2
                });
            }
            return;
        }
        let earlier = self.stable.p90();
        self.canary.add(canary);
        self.stable.add(stable);
        if canary.requests == 0 || stable.requests == 0 {
            return;
        }
        let share = canary.requests as f64 / (canary.requests + stable.requests) as f64;
        self.errors.add(share, canary.errors, stable.errors);
        // A bound taken from the interval itself would favour the promoted instances.
        if let Some(bound) = earlier {
            self.slow_requests
                .add(share, canary.slower_than(bound), stable.slower_than(bound));
        }
        self.slow_intervals += f64::ln(if is_slower(canary, stable) { 1.8 } else { 0.2 });
    }

    pub(crate) fn finding(&self, min_requests: u64) -> Finding {
        let Self { canary, stable, .. } = self;
        let [errors, stable_errors] =
            [canary, stable].map(|sample| sample.error_percent().unwrap_or(0.0));
        let [mean, stable_mean] = [canary, stable].map(|sample| sample.mean_ms().unwrap_or(0.0));
        let counts = format!("{} and {} requests", canary.requests, stable.requests);
        let failing = (errors >= stable_errors + ERROR_POINTS).then(|| {
            (
                self.errors.ratio(),
                format!("canaries fail {errors:.1}% against {stable_errors:.1}%, in {counts}"),
            )
        });
        let slow = is_slower(canary, stable).then(|| {
            let ratio = self.slow_requests.ratio().max(self.slow_intervals.exp());
            (
                ratio,
                format!("canaries take {mean:.1} ms against {stable_mean:.1} ms, in {counts}"),
            )
        });
        match failing
            .into_iter()
            .chain(slow)
            .max_by(|a, b| a.0.total_cmp(&b.0))
        {
            Some((ratio, harm)) if ratio >= PROOF => Finding::Fail(harm),
            Some((ratio, harm)) if ratio >= SUSPICION => {
                Finding::Lacking(format!("{harm}, which may be chance"))
            }
            _ if canary.requests.min(stable.requests) < min_requests => Finding::Lacking(format!(
                "canaries and promoted instances have had {counts}, of {min_requests} each"
            )),
            _ if stable_errors >= 50.0 => Finding::Lacking(format!(
                "promoted instances fail {stable_errors:.1}% too, so there is nothing to compare \
                 with"
            )),
            _ => Finding::Pass,
        }
    }
}

fn is_slower(canary: &Sample, stable: &Sample) -> bool {
    let means = canary.mean_ms().zip(stable.mean_ms());
    means.is_some_and(|(canary, stable)| {
        canary >= stable * SLOWDOWN && canary >= stable + SLOWDOWN_MS
    })
}

/// Whether bad events fall on the canaries more often than their share of the requests explains.
/// Holds the logarithm of the likelihood ratio for each of `RISKS`.
#[derive(Clone, Default)]
struct Excess([f64; RISKS.len()]);

impl Excess {
    fn add(&mut self, share: f64, canary: u64, stable: u64) {
        for (log, risk) in self.0.iter_mut().zip(RISKS) {
            *log += canary as f64 * risk.ln()
                - (canary + stable) as f64 * (risk * share + 1.0 - share).ln();
        }
    }

    fn ratio(&self) -> f64 {
        self.0.iter().map(|log| log.exp()).sum::<f64>() / RISKS.len() as f64
    }
}

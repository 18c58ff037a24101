//! Whole rollouts of 5, 25 and 50%, with 1,000 canary requests a step, looked at 20 times a step.

use std::time::Duration;

use fastrand::Rng;

use super::{Comparison, Finding, Sample, Timing, is_final};

const RUNS: u64 = 1000;
const LOOKS: u64 = 20;

#[derive(Clone, Copy)]
struct Version {
    error_rate: f64,
    slowness: f64,
}

const GOOD: Version = Version {
    error_rate: 0.005,
    slowness: 1.0,
};

/// Latencies have a long tail: most are near 20 ms, and one in a hundred is over 200 ms.
fn sample(random: &mut Rng, version: Version, requests: u64) -> Sample {
    let mut sample = Sample {
        requests,
        ..Sample::default()
    };
    let (mut buckets, mut total) = ([0; 4], 0.0);
    for _ in 0..requests {
        let seconds = version.slowness * 0.02 / (1.0 - random.f64()).sqrt();
        sample.errors += u64::from(random.f64() < version.error_rate);
        total += seconds;
        buckets[usize::from(seconds > 0.1)
            + usize::from(seconds > 0.3)
            + usize::from(seconds > 1.2)] += 1;
    }
    // Traefik's default buckets.
    sample.buckets = [100, 300, 1200, u64::MAX]
        .map(Duration::from_millis)
        .into_iter()
        .zip(buckets)
        .collect();
    Sample {
        total_time: Duration::from_secs_f64(total),
        ..sample
    }
}

/// How many seeded rollouts are rolled back, and how many end inconclusive. With `outage`, both
/// roles fail a third of their requests, ten times slower, for a quarter of each step.
fn rollouts(canary: Version, outage: bool) -> (usize, usize) {
    let timing = Timing {
        step: Duration::from_secs(LOOKS),
        hold: Duration::from_secs(LOOKS),
    };
    let rollout = |seed| {
        let mut random = Rng::with_seed(seed);
        let step = |percent: u64| {
            let mut comparison = Comparison::default();
            let mut look = |look| {
                let hit = outage && (5..10).contains(&look);
                let mut of = |version: Version, requests| {
                    let version = if hit {
                        Version {
                            error_rate: 0.33,
                            slowness: 10.0 * version.slowness,
                        }
                    } else {
                        version
                    };
                    sample(&mut random, version, requests)
                };
                comparison.add(
                    &of(canary, 1000 / LOOKS),
                    &of(GOOD, 1000 / LOOKS * (100 - percent) / percent),
                );
                Some(comparison.finding(100))
                    .filter(|finding| is_final(finding, Duration::from_secs(look), timing))
            };
            (1..).find_map(&mut look).unwrap()
        };
        [5, 25, 50]
            .into_iter()
            .map(step)
            .find(|finding| *finding != Finding::Pass)
    };
    let endings: Vec<_> = (0..RUNS).filter_map(rollout).collect();
    let failed = endings
        .iter()
        .filter(|finding| matches!(finding, Finding::Fail(_)))
        .count();
    (failed, endings.len() - failed)
}

// These are the figures in the manual.

#[test]
fn equal_versions_are_rarely_rolled_back() {
    assert_eq!(rollouts(GOOD, false), (1, 1));
}

#[test]
fn an_outage_that_hits_both_is_not_blamed_on_the_release() {
    assert_eq!(rollouts(GOOD, true), (1, 0));
}

#[test]
fn more_errors_and_a_slowdown_are_caught() {
    assert_eq!(
        rollouts(
            Version {
                error_rate: 0.05,
                ..GOOD
            },
            false
        ),
        (1000, 0)
    );
    assert_eq!(
        rollouts(
            Version {
                slowness: 5.0,
                ..GOOD
            },
            false
        ),
        (1000, 0)
    );
}

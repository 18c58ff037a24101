//! Delays between attempts.
//!
//! Only this module uses the `backoff` crate, which is no longer maintained (RUSTSEC-2025-0012).

use std::time::Duration;

use backoff::backoff::Backoff as _;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);

/// Doubling delays, each varied by half either way so that agents do not return in step.
pub(crate) struct Backoff(ExponentialBackoff);

impl Backoff {
    pub(crate) fn new() -> Self {
        Self(
            ExponentialBackoffBuilder::new()
                .with_initial_interval(FIRST)
                .with_multiplier(2.0)
                .with_randomization_factor(0.5)
                .with_max_interval(LONGEST)
                .with_max_elapsed_time(None)
                .build(),
        )
    }

    pub(crate) fn delay(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(LONGEST)
    }

    pub(crate) fn reset(&mut self) {
        self.0.reset();
    }
}

/// `period`, varied by a quarter either way.
pub(crate) fn jittered(period: Duration) -> Duration {
    let mut once = ExponentialBackoffBuilder::new()
        .with_initial_interval(period)
        .with_randomization_factor(0.25)
        .build();
    once.next_backoff().unwrap_or(period)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn delays_grow_to_a_limit_and_differ() {
        let mut backoff = Backoff::new();
        let delays: Vec<_> = (0..30).map(|_| backoff.delay()).collect();
        assert!(delays[0] <= FIRST * 2);
        assert!(
            delays[10..]
                .iter()
                .all(|delay| (LONGEST / 2..LONGEST * 2).contains(delay))
        );
        assert!(delays[10..].iter().collect::<BTreeSet<_>>().len() > 1);
        backoff.reset();
        assert!(backoff.delay() <= FIRST * 2);
    }
}

//! Carries out a plan's writes, and logs each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use metrics::{counter, histogram};
use tracing::{debug, info, warn};

use crate::clients::consul::Consul;
use crate::clients::http::Error;
use crate::plan::reconcile::{Action, Plan, Reason, Write};
use crate::run::retry::Backoff;

/// After writing for this long, the rest of a plan is too old to act on without looking again.
const BATCH: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Writer {
    /// Entries that were written and that plans still ask to write. They wait their turn whether
    /// the write failed or did not stick, and hold up no other entry.
    repeats: BTreeMap<String, Repeat>,
}

struct Repeat {
    backoff: Backoff,
    due: Instant,
    /// Why the last attempt failed.
    failure: Option<Error>,
}

#[derive(Default)]
pub(super) struct Written {
    pub(super) any: bool,
    pub(super) failed: bool,
    /// When there is more to do.
    pub(super) again: Option<Instant>,
}

impl Writer {
    /// A plan that is not `complete` may leave out a failed write only until its answers are in.
    pub(super) async fn apply(
        &mut self,
        consul: &Consul,
        actions: &[Action],
        complete: bool,
    ) -> Written {
        let asked: BTreeSet<_> = actions.iter().map(|action| &action.entry_id).collect();
        self.repeats
            .retain(|id, repeat| asked.contains(id) || (repeat.failure.is_some() && !complete));

        let start = Instant::now();
        let mut written = Written::default();
        for action in actions {
            if start.elapsed() > BATCH {
                written.again = Some(start);
                break;
            }
            let fresh = || Repeat {
                backoff: Backoff::new(),
                due: start,
                failure: None,
            };
            let repeat = self
                .repeats
                .entry(action.entry_id.clone())
                .or_insert_with(fresh);
            let mut again = repeat.due;
            if repeat.due <= start {
                repeat.failure = write(consul, action, repeat.failure.is_some()).await.err();
                let succeeded = repeat.failure.is_none();
                repeat.due = Instant::now() + repeat.backoff.delay();
                written.any |= succeeded;
                written.failed |= !succeeded;
                again = if succeeded { start } else { repeat.due };
            }
            written.again = Some(written.again.map_or(again, |other| other.min(again)));
        }
        written
    }

    /// The failure that keeps the agent from being in sync, if any. A refusal is the matter of one
    /// service, which must hold up no other, for as long as Consul has taken some entry.
    pub(super) fn obstacle(&self, plan: &Plan) -> Option<&Error> {
        let registers = |action: &&Action| matches!(action.write, Write::Register(_));
        let none_in_place = plan.actions.iter().filter(registers).count() >= plan.wanted;
        let mut failures = self.repeats.values().flat_map(|repeat| &repeat.failure);
        failures.find(|error| none_in_place || error.is_transient())
    }
}

async fn write(consul: &Consul, action: &Action, failed_before: bool) -> Result<(), Error> {
    let Action {
        write,
        entry_id,
        name,
        owner,
        reason,
        held_since,
    } = action;
    let (done, result) = match write {
        Write::Register(entry) => ("registered", consul.register_and_vouch(entry).await),
        Write::Deregister => ("deregistered", consul.deregister(entry_id, name).await),
    };
    macro_rules! log {
        ($level:ident, $($rest:tt)*) => {
            $level!(
                allocation = owner.alloc,
                service = name,
                role = %owner.role,
                reason = reason.to_string(),
                $($rest)*
            )
        };
    }
    match &result {
        Ok(()) if *reason == Reason::HoldExpired => log!(warn, "{done}"),
        Ok(()) => log!(info, "{done}"),
        Err(error) if failed_before => {
            log!(debug, cause = error.to_string(), "still not {done}")
        }
        Err(error) => log!(warn, cause = error.to_string(), "not {done}; retrying"),
    }
    if result.is_ok() {
        counter!("perch_writes_total", "kind" => done).increment(1);
        counter!("perch_holds_expired_total").increment((*reason == Reason::HoldExpired).into());
        held_since
            .iter()
            .for_each(|since| histogram!("perch_handoff_seconds").record(since.elapsed()));
    }
    result
}

//! The loop around `rollout`: read, plan, report, and then act or wait.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::mpsc;

use super::lease::Lease;
use super::readers::{Readers, Watches};
use super::steps::Trials;
use super::{Deployable, Notice, Steps, Tell, Traffic};
use crate::clients::nomad::Nomad;
use crate::model::JobRef;
use crate::plan::rollout::{Event, Facts, Order, Outcome, Record, Reply, Rollout, Stop};

/// Before acting again after an action that came to nothing.
const RETRY: Duration = Duration::from_millis(300);

/// Everything with which one job is read and changed.
pub(crate) struct Runner<'a> {
    pub(crate) nomad: Nomad,
    pub(crate) traffic: Traffic,
    pub(crate) job: JobRef,
    /// For an order to deploy.
    pub(crate) deployable: Option<Deployable>,
    /// For an order that has a schedule.
    pub(crate) steps: Option<Steps>,
    pub(crate) tell: Tell<'a>,
}

impl Runner<'_> {
    /// Carries out `order` until it has ended or `stop` comes.
    pub(crate) async fn run(
        &self,
        order: Order,
        stop: impl Future<Output = Stop>,
    ) -> (Outcome, Record) {
        let (mut record, (outbox, mut posts)) = (Record::default(), mpsc::unbounded_channel());
        let drive = async {
            let outbox = outbox;
            let report = |event: &Event| {
                record.add(event);
                (self.tell)(Notice::Event(event, &record));
                if let Some(post) = super::steps::post(&self.job, event, &record) {
                    let _ = outbox.send(post);
                }
            };
            self.drive(order, stop, report).await
        };
        // Beside the loop, so that a slow webhook never keeps traffic on a canary.
        let deliver = async {
            while let Some((post, steps)) = posts.recv().await.zip(self.steps.as_ref()) {
                steps.deliver(&post, self.tell).await;
            }
        };
        let (outcome, ()) = tokio::join!(drive, deliver);
        (outcome, record)
    }

    async fn drive(
        &self,
        order: Order,
        stop: impl Future<Output = Stop>,
        mut report: impl FnMut(&Event),
    ) -> Outcome {
        let mut rollout = Rollout::new(order, Instant::now());
        let (watches, lease) = (Watches::default(), Lease::default());
        let mut readers = Readers::new(self, &watches, &lease);
        let (trials, mut facts) = (Trials::default(), Facts::default());
        let (mut stop, mut gather) = (pin!(stop.fuse()), pin!(trials.gather(self, &watches)));
        loop {
            let plan = rollout.next(&facts, Instant::now());
            trials.set(plan.trial.clone());
            for event in plan.events.iter() {
                report(event);
                if let Event::Ended(outcome) = event {
                    return outcome.clone();
                }
            }
            if let Some(action) = &plan.action {
                let attempt = async {
                    let reply = self.perform(action, &lease).await;
                    if matches!(reply, Reply::Overtaken | Reply::Failed(_)) {
                        tokio::time::sleep(RETRY).await;
                    }
                    reply
                };
                tokio::select! {
                    reply = attempt => rollout.hear(action, reply),
                    stop = &mut stop, if action.may_be_cut_short() => rollout.stop(stop),
                }
                readers.forget(&mut facts, action);
                continue;
            }
            let deadline = async {
                match plan.deadline {
                    Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = readers.refresh(&mut facts, &plan) => {}
                findings = trials.findings() => facts.findings = Some(findings),
                stop = &mut stop => rollout.stop(stop),
                never = &mut gather => match never {},
                () = deadline => {}
            }
        }
    }
}

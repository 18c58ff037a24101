//! Steady requests to each service, none retried, and the account of those that are lost.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use harness::http;
use serde_json::json;

use super::Soak;
use super::service::Service;
use crate::stats::row;

const INTERVAL: Duration = Duration::from_millis(100);
/// Losses that are closer than this are one outage.
const GAP: Duration = Duration::from_secs(2);

/// What the requests to one service got.
pub(super) struct Account<'a> {
    service: &'a Service,
    sent: usize,
    outages: Vec<Outage>,
}

struct Outage {
    first: Instant,
    last: Instant,
    lost: usize,
}

impl Outage {
    fn is_near(&self, other: &Self) -> bool {
        self.first <= other.last + GAP && other.first <= self.last + GAP
    }
}

pub(super) fn send<'a>(soak: &Soak, service: &'a Service) -> Account<'a> {
    let (mut sent, mut outages) = (0, Vec::new());
    let mut open = None::<Outage>;
    while !soak.is_over() {
        let (answer, now) = (service.route.request(), Instant::now());
        sent += 1;
        if let Some(over) = open.take_if(|outage| now > outage.last + GAP) {
            let (lost, time) = (over.lost, over.last - over.first);
            soak.say(format_args!("{}: lost {lost} in {time:.1?}", service.name));
            outages.push(over);
        }
        if let Err(why) = answer {
            let outage = open.get_or_insert_with(|| {
                soak.say(format_args!("{}: losing requests: {why}", service.name));
                keep_evidence(soak, service);
                Outage {
                    first: now,
                    last: now,
                    lost: 0,
                }
            });
            (outage.last, outage.lost) = (now, outage.lost + 1);
        }
        sleep(INTERVAL.saturating_sub(now.elapsed()));
    }
    outages.extend(open);
    Account {
        service,
        sent,
        outages,
    }
}

/// Adds to the service's log what Traefik and Consul have at this moment.
fn keep_evidence(soak: &Soak, service: &Service) {
    let (cluster, name) = (&soak.cluster, &service.name);
    let running = http()
        .get(format!("{}/api/rawdata", cluster.traefik.api))
        .send();
    let running = running
        .and_then(|reply| reply.json::<serde_json::Value>())
        .ok();
    let entries = ["", "-stable", "-canary"].map(|suffix| {
        cluster
            .consul
            .try_get(&format!("health/service/{name}{suffix}"))
            .ok()
    });
    let file = std::fs::read_to_string(&cluster.traefik.file).ok();
    soak.log(
        &format!("{name}-losses"),
        json!({ "traefik": running, "file": file, "consul": entries }),
    );
}

/// One row for each load balancer. An outage that the baseline had too is counted apart.
pub(super) fn report(accounts: &[Account]) {
    let mut balancers = BTreeMap::<_, Vec<_>>::new();
    for account in accounts {
        balancers
            .entry(account.service.balancer())
            .or_default()
            .push(account);
    }
    for (balancer, accounts) in balancers {
        let (own, alone): (Vec<_>, Vec<_>) =
            accounts.into_iter().partition(|own| own.service.has_perch);
        let lost = |side: &[&Account], counts: &dyn Fn(&Outage) -> bool| -> usize {
            let outages = side.iter().flat_map(|account| &account.outages);
            outages
                .filter(|outage| counts(outage))
                .map(|outage| outage.lost)
                .sum()
        };
        let total = |side: &[&Account]| {
            let sent: usize = side.iter().map(|account| account.sent).sum();
            format!("{} of {sent}", lost(side, &|_| true))
        };
        let is_common = |outage: &Outage| {
            alone
                .iter()
                .flat_map(|account| &account.outages)
                .any(|other| outage.is_near(other))
        };
        row(
            &format!("Soak: requests lost through {balancer}"),
            format!(
                "{}, {} of them while the baseline lost too",
                total(&own),
                lost(&own, &is_common)
            ),
            total(&alone),
        );
    }
}

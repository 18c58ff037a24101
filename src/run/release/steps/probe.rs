//! Evidence from perch's own requests, sent straight to the instances of both roles.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::header::{HOST, HeaderMap, HeaderValue};

use crate::clients::http::TlsOptions;
use crate::model::{Instance, host_port};
use crate::plan::rollout::evidence::Sample;
use crate::run::verify::Target;

const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Probe {
    /// Starts with a slash.
    pub(crate) path: String,
    pub(crate) host: Option<HeaderValue>,
    /// Requests per second, to each role.
    pub(crate) rate: u32,
}

pub(super) struct Prober<'a> {
    probe: &'a Probe,
    /// By address, so that connections are kept.
    targets: BTreeMap<String, Target>,
    sent: usize,
}

impl<'a> Prober<'a> {
    pub(super) fn new(probe: &'a Probe) -> Self {
        Self {
            probe,
            targets: BTreeMap::new(),
            sent: 0,
        }
    }

    /// A second of requests in pairs, one to each role, taking the instances in turn.
    pub(super) async fn sample(&mut self, roles: [&[&Instance]; 2]) -> anyhow::Result<[Sample; 2]> {
        let addresses = roles.map(|instances| {
            Vec::from_iter(
                instances
                    .iter()
                    .map(|instance| host_port(&instance.address, instance.port)),
            )
        });
        if addresses.iter().any(Vec::is_empty) {
            return Ok(Default::default());
        }
        for address in addresses.iter().flatten() {
            if !self.targets.contains_key(address) {
                let url = format!("http://{address}{}", self.probe.path).parse()?;
                let headers =
                    HeaderMap::from_iter(self.probe.host.clone().map(|host| (HOST, host)));
                self.targets.insert(
                    address.clone(),
                    Target::new(url, headers, &TlsOptions::default(), TIMEOUT, None)?,
                );
            }
        }

        let (rate, first) = (self.probe.rate, self.sent);
        self.sent += rate as usize;
        let pair =
            async |tick: u32| {
                tokio::time::sleep(Duration::from_secs(1) * tick / rate).await;
                join_all(addresses.iter().map(|role| {
                    self.targets[&role[(first + tick as usize) % role.len()]].request()
                }))
                .await
            };
        let mut samples = <[Sample; 2]>::default();
        for outcomes in join_all((0..rate).map(pair)).await {
            for (sample, outcome) in samples.iter_mut().zip(outcomes) {
                sample.record(outcome.latency, outcome.failure.is_some());
            }
        }
        Ok(samples)
    }
}

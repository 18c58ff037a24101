//! The entry with which `perch controller` shows which namespaces it serves. It is a stored format.

use std::time::Duration;

use crate::model::{Check, Instance, Probe, Registration, digest};

const TTL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(crate) struct Controller {
    /// `*` stands for all. `None` when the list was too long to store.
    pub(crate) namespaces: Option<Vec<String>>,
    pub(crate) is_passing: bool,
}

impl Controller {
    pub(crate) const NAME: &str = "perch-controller";

    /// `place` tells this process from others that use the same Consul agent. `unrouted` has the
    /// tags that keep load balancers from routing it.
    pub(crate) fn registration(
        place: &[&str],
        namespaces: &[String],
        unrouted: Vec<String>,
    ) -> Registration {
        let meta = [
            ("perch-format", "1"),
            ("perch-agent-version", env!("CARGO_PKG_VERSION")),
            ("perch-namespaces", &namespaces.join(",")),
        ];
        let fitting = meta.into_iter().filter(|(_, value)| value.len() <= 512);
        Registration {
            id: format!("{}-{}", Self::NAME, digest(&place)),
            name: Self::NAME.into(),
            tags: unrouted,
            meta: fitting
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            checks: vec![Check::new("in sync with Nomad and Consul", Probe::Ttl, TTL)],
            ..Registration::default()
        }
    }

    pub(crate) fn from_instance(instance: &Instance) -> Option<Self> {
        let list = instance.meta.get("perch-namespaces");
        instance.is_perchs().then(|| Self {
            namespaces: list.map(|list| list.split(',').map(str::to_owned).collect()),
            is_passing: instance.is_passing(),
        })
    }

    pub(crate) fn serves(&self, namespace: &str) -> bool {
        let has = |names: &Vec<String>| names.iter().any(|name| name == "*" || name == namespace);
        self.namespaces.as_ref().is_none_or(has)
    }
}

//! The weighted services that stand in front of a Consul name.

use super::Traefik;
use super::labels::{Kind, Labels, Object, Options};
use crate::routing::Pool;

/// Options that may differ from one instance to the next.
const PER_SERVER: [&str; 2] = ["loadbalancer.server.port", "loadbalancer.server.scheme"];

pub(super) struct Weighted {
    /// `http` or `tcp`.
    pub(super) protocol: String,
    /// Without `@file`.
    pub(super) name: String,
    /// Traefik's own service from the catalog, without `@consulcatalog`.
    pub(super) stable: String,
    pub(super) options: Options,
    /// The routers in the tags that lead here or straight to the stable child.
    pub(super) routers: Vec<(String, Options)>,
}

impl Weighted {
    /// One for each Traefik service in the pool's tags. Where there are several, the others add an
    /// underscore and their own name, and so can never take that of another Consul name.
    pub(super) fn of(pool: &Pool, traefik: &Traefik) -> Vec<Self> {
        if traefik.is_off(&pool.model.tags) {
            return Vec::new();
        }
        // Traefik squeezes runs of dashes when it names a service after Consul's.
        let words: Vec<_> = pool
            .name
            .split('-')
            .filter(|word| !word.is_empty())
            .collect();
        let labels = Labels::effective(&words.join("-"), &pool.model.tags, &traefik.prefix);
        let weighted = |(service, options): (&Object, &Options)| {
            let Object {
                protocol,
                name: stable,
                ..
            } = service;
            let alone = labels
                .of(Kind::Service)
                .filter(|(other, _)| other.protocol == *protocol)
                .count()
                == 1;
            let name = match alone || stable == pool.name {
                true => pool.name.to_owned(),
                false => format!("{}_{stable}", pool.name),
            };
            let targets = [
                stable.clone(),
                format!("{stable}@consulcatalog"),
                format!("{name}@file"),
            ];
            let routers = labels.of(Kind::Router).filter(|(router, options)| {
                router.protocol == *protocol
                    && options
                        .get("service")
                        .map_or(alone, |target| targets.contains(target))
            });
            let routers = routers
                .map(|(router, options)| (router.name.clone(), options.clone()))
                .collect();
            Self {
                protocol: protocol.clone(),
                name,
                stable: stable.clone(),
                options: options.clone(),
                routers,
            }
        };
        let usable = |(service, _): &(&Object, &Options)| {
            ["http", "tcp"].contains(&&*service.protocol) && is_plain(&service.name)
        };
        labels
            .of(Kind::Service)
            .filter(usable)
            .map(weighted)
            .collect()
    }

    /// The canary child has the first of these, unless another weighted service has or could have
    /// it.
    pub(super) fn child_names(&self) -> [String; 2] {
        ['-', '_'].map(|joint| format!("{}{joint}canary", self.name))
    }

    /// Whether a router in the tags points here. One in another provider cannot be seen.
    pub(super) fn is_routed(&self) -> bool {
        let target = format!("{}@file", self.name);
        self.routers
            .iter()
            .any(|(_, options)| options.get("service") == Some(&target))
    }

    /// The value of one of [`PER_SERVER`] for a canary: from its own `servers`, else production's.
    pub(super) fn server_option<'a>(&'a self, servers: &'a str, option: &str) -> Option<&'a str> {
        let key = format!("{}.{}.{option}=", self.protocol, self.stable);
        let own = servers.split(' ').find_map(|word| word.strip_prefix(&key));
        own.or_else(|| Some(self.options.get(&format!("loadbalancer.server.{option}"))?))
    }
}

/// The [`PER_SERVER`] options in `labels`, as words like `http.web.port=8080`.
pub(super) fn servers(labels: &Labels) -> String {
    let words = labels
        .of(Kind::Service)
        .flat_map(|(Object { protocol, name, .. }, options)| {
            PER_SERVER.into_iter().filter_map(move |option| {
                let (value, last) = (options.get(option)?, option.rsplit('.').next()?);
                [protocol, name, value]
                    .iter()
                    .all(|text| is_plain(text))
                    .then(|| format!("{protocol}.{name}.{last}={value}"))
            })
        });
    words.collect::<Vec<_>>().join(" ")
}

/// Whether a name from a tag is fit to be a key in the file.
pub(super) fn is_plain(name: &str) -> bool {
    (1..=200).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

//! From the catalog to the weighted services in Traefik's file.
//!
//! A weighted service whose child is missing answers 404 to everyone. So the canary child is
//! defined in the same file, and only while there is a passing canary to put in it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::services::is_plain;
use super::{Document, Traefik, Version, Weighted, options, preview};
use crate::model::{Instance, Share, StoredSplit, host_port};
use crate::routing::{Catalog, Pool};

/// What the Traefik that reads the file expects.
pub(crate) struct Dialect {
    pub(crate) traefik: Traefik,
    pub(crate) version: Version,
}

pub(crate) struct Rendered {
    pub(crate) document: Document,
    /// A Consul name, and what could not be done for it.
    pub(crate) warnings: BTreeSet<(String, String)>,
    /// By Consul name, for those that have canaries.
    pub(crate) shares: BTreeMap<String, Share>,
}

/// `splits` is by key. Where one is unreadable, the share stays as `previous` has it.
pub(crate) fn render(
    catalog: &Catalog,
    splits: &BTreeMap<String, StoredSplit>,
    dialect: &Dialect,
    previous: &Document,
) -> Rendered {
    let pools = Pool::all(catalog);
    let taken: BTreeSet<_> = pools
        .iter()
        .map(|pool| pool.name.to_ascii_lowercase())
        .collect();
    let mut file = json!({});
    let (mut warnings, mut shares) = (BTreeSet::new(), BTreeMap::new());
    for pool in &pools {
        let mut warn = |cause| warnings.extend([(pool.name.to_owned(), cause)]);
        for service in Weighted::of(pool, &dialect.traefik) {
            let section = &mut file[&service.protocol];
            let mut parent = weighted(&service, "", Share::NONE);
            if let Some(canaries) = &pool.canaries {
                let stored = splits
                    .get(&StoredSplit::key(&canaries.job))
                    .unwrap_or(&StoredSplit::Absent);
                let mut share = stored.share_of(&canaries.candidacy).unwrap_or_else(|why| {
                    warn(why.to_owned());
                    previous.share(&service.protocol, &service.name)
                });
                let passing = canaries
                    .passing()
                    .filter(|_| !stored.withdraws(&canaries.candidacy.deployment));
                if let Some(balancer) =
                    canary_balancer(&service, passing, dialect.version, &mut warn)
                {
                    let child = child_name(&service, pool.name, &taken);
                    parent = weighted(&service, &child, share);
                    inherit(&mut parent, &balancer, &service, share);
                    section["services"][&child] = json!({ "loadBalancer": balancer });
                    if let (Some(header), "http") =
                        (&canaries.candidacy.preview, &*service.protocol)
                    {
                        for (name, production) in
                            service.routers.iter().filter(|(name, _)| is_plain(name))
                        {
                            match preview::router(production, header, &child, dialect.version) {
                                Ok(router) => {
                                    section["routers"][format!("{}_preview_{name}", pool.name)] =
                                        router
                                }
                                Err(why) => warn(format!(
                                    "the router {name:?} gets no preview, because {why}"
                                )),
                            }
                        }
                    }
                } else {
                    share = Share::NONE;
                }
                shares.insert(pool.name.to_owned(), share);
            }
            section["services"][&service.name] = json!({ "weighted": parent });
        }
    }
    Rendered {
        document: Document(file),
        warnings,
        shares,
    }
}

fn child_name(service: &Weighted, pool: &str, taken: &BTreeSet<String>) -> String {
    let [plain, other] = service.child_names();
    if service.name == pool && !taken.contains(&plain.to_ascii_lowercase()) {
        plain
    } else {
        other
    }
}

fn weighted(service: &Weighted, child: &str, share: Share) -> Value {
    let (rest, own) = share.weights();
    // Traefik 2 would look for an unqualified TCP child in the provider of the router.
    let children = [
        (format!("{}@consulcatalog", service.stable), rest),
        (format!("{child}@file"), own),
    ];
    let children = children.into_iter().filter(|&(_, weight)| weight > 0);
    json!({
        "services": children.map(|(name, weight)| json!({
            "name": name,
            "weight": weight,
        })).collect::<Value>(),
    })
}

/// Gives a parent that has two children what it needs to choose between them as they do.
fn inherit(parent: &mut Value, balancer: &Value, service: &Weighted, share: Share) {
    if [Share::NONE, Share::ALL].contains(&share) {
        return;
    }
    if balancer["sticky"]["cookie"].is_object() {
        parent["sticky"] = balancer["sticky"].clone();
        parent["sticky"]["cookie"]["name"] = json!(format!("perch_{}", service.name));
    }
    if balancer["healthCheck"].is_object() {
        parent["healthCheck"] = json!({});
    }
}

fn canary_balancer<'a>(
    service: &Weighted,
    passing: impl Iterator<Item = &'a Instance>,
    version: Version,
    mut warn: impl FnMut(String),
) -> Option<Value> {
    if service.options.contains_key("loadbalancer.server.url") {
        warn("its tags fix the server's URL, so there is no way to reach the canaries".into());
        return None;
    }
    let mut balancer =
        options::load_balancer(&service.protocol, &service.options, version, &mut warn);
    let common = balancer
        .as_object_mut()?
        .remove("server")
        .unwrap_or_else(|| json!({}));
    let mut targets = BTreeSet::new();
    for canary in passing {
        match target(service, canary) {
            Some(target) => targets.extend([target]),
            None => {
                warn("a canary's address, port or scheme is invalid, so it gets no request".into())
            }
        }
    }
    let server = |target| {
        let mut server = common.clone();
        server[if service.protocol == "tcp" {
            "address"
        } else {
            "url"
        }] = json!(target);
        server
    };
    balancer["servers"] = targets.iter().map(server).collect();
    (!targets.is_empty()).then_some(balancer)
}

fn target(service: &Weighted, canary: &Instance) -> Option<String> {
    let servers = canary.candidacy()?.servers;
    let port = match service.server_option(&servers, "port") {
        Some(port) => port.parse().ok()?,
        None => canary.port,
    };
    let address = host_port(&canary.address, port);
    let scheme = service.server_option(&servers, "scheme").unwrap_or("http");
    let url = format!("{scheme}://{address}");
    let in_host = |c: char| c.is_ascii_alphanumeric() || ".:-_".contains(c);
    let valid = port != 0
        && canary.address.chars().all(in_host)
        && is_plain(scheme)
        && url::Url::parse(&url).is_ok();
    valid.then_some(if service.protocol == "tcp" {
        address
    } else {
        url
    })
}

//! `<name>@file`, the weighted service that routers can name themselves.
//!
//! A weighted service whose child is missing answers 404 to everyone. So its canary child is
//! defined in the same file, and only while there is a passing canary to put in it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::labels::{Kind, Labels, Object};
use super::services::is_plain;
use super::{Service, Version, in_catalog, options};
use crate::model::{Instance, Share, host_port};

/// Options that may differ from one instance to the next.
const PER_SERVER: [&str; 2] = ["loadbalancer.server.port", "loadbalancer.server.scheme"];

/// A service over production's and `child`, which is a full name and whether it has a health check.
pub(super) fn parent(
    service: &Service,
    child: Option<(&str, bool)>,
    share: Share,
    version: Version,
) -> Value {
    let share = if child.is_some() { share } else { Share::NONE };
    let ((rest, own), (child, is_checked)) = (share.weights(), child.unwrap_or_default());
    // Traefik 2 would look for an unqualified TCP child in the provider of the router.
    let children = [(in_catalog(&service.name), rest), (child.to_owned(), own)];
    let children = children.into_iter().filter(|&(_, weight)| weight > 0);
    let children = children.map(|(name, weight)| json!({ "name": name, "weight": weight }));
    let mut parent = json!({ "services": Value::from_iter(children) });

    // With two children, it needs what they need to choose between their servers.
    if rest > 0 && own > 0 {
        let stable = options::service(&service.protocol, &service.options, version).definition;
        let stable = &stable["loadBalancer"];
        if stable["sticky"]["cookie"].is_object() {
            parent["sticky"] = stable["sticky"].clone();
            parent["sticky"]["cookie"]["name"] = json!(format!("perch_{}", service.weighted[0]));
        }
        if stable["healthCheck"].is_object() && is_checked {
            parent["healthCheck"] = json!({});
        }
    }
    json!({ "weighted": parent })
}

/// The canary child, with production's options. `None` if it would have no server.
pub(super) fn child<'a>(
    service: &Service,
    passing: impl Iterator<Item = &'a Instance>,
    version: Version,
    warnings: &mut Vec<String>,
) -> Result<Option<Value>, String> {
    let copy = options::service(&service.protocol, &service.options, version);
    warnings.extend(copy.warnings);
    let mut child = copy.refusal.map_or(Ok(copy.definition), Err)?;
    let mut targets = BTreeSet::new();
    for canary in passing {
        match target(service, canary) {
            Some(target) => targets.extend([target]),
            None => warnings.push(
                "a canary's address, port or scheme is invalid, so it gets no request".into(),
            ),
        }
    }
    let balancer = &mut child["loadBalancer"];
    let common = balancer
        .as_object_mut()
        .and_then(|own| own.remove("server"));
    let key = if service.protocol == "tcp" {
        "address"
    } else {
        "url"
    };
    let server = |target| {
        let mut server = common.clone().unwrap_or_default();
        server[key] = json!(target);
        server
    };
    balancer["servers"] = targets.iter().map(server).collect();
    Ok((!targets.is_empty()).then_some(child))
}

fn target(service: &Service, canary: &Instance) -> Option<String> {
    let servers = canary.candidacy()?.servers;
    let option = |option: &str| {
        let key = format!("{}.{}.{option}=", service.protocol, service.name);
        let own = servers.split(' ').find_map(|word| word.strip_prefix(&key));
        let productions = service
            .options
            .get(&format!("loadbalancer.server.{option}"));
        own.or(productions.map(String::as_str))
    };
    let port = option("port").map_or(Ok(canary.port), str::parse).ok()?;
    let address = host_port(&canary.address, port);
    let scheme = option("scheme").unwrap_or("http");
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

/// The [`PER_SERVER`] options in `labels`, as words like `http.web.port=8080`.
pub(super) fn servers(labels: &Labels) -> Vec<String> {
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
    words.collect()
}

//! Routers of the file that stand in for one of production's.
//!
//! It is better to have none than one that lacks a guard, or that takes the requests of another
//! router. So anything that is not understood is an error.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::labels::{Kind, Labels, Object, Options, list};
use super::{Traefik, Version, in_catalog, options, rule};
use crate::model::Header;
use crate::routing::Names;

#[derive(Clone)]
pub(super) struct Shadow {
    /// All of these must hold.
    conditions: Vec<String>,
    old_syntax: bool,
    priority: i64,
    /// Entry points, middlewares, TLS and the like.
    fields: Value,
}

/// Every router in the catalog that has a rule.
pub(super) struct Neighbours(Vec<Neighbour>);

struct Neighbour {
    router: Object,
    options: Options,
    priority: i64,
    hosts: Option<BTreeSet<String>>,
}

impl Neighbours {
    pub(super) fn new(names: &Names, traefik: &Traefik) -> Self {
        let labels = names
            .values()
            .flat_map(|tags| Labels::explicit(tags, &traefik.prefix).0);
        let routers = labels.filter(|(object, _)| object.kind == Kind::Router);
        Self(
            routers
                .filter_map(|(router, options)| Neighbour::new(router, options))
                .collect(),
        )
    }
}

impl Neighbour {
    fn new(router: Object, options: Options) -> Option<Self> {
        Some(Self {
            priority: priority(&router, &options)?,
            hosts: rule::hosts(&options["rule"]),
            router,
            options,
        })
    }

    /// Whether some request could be for either.
    fn overlaps(&self, other: &Self) -> bool {
        let entry_points = |options: &Options| {
            let names = BTreeSet::from_iter(list(options.get("entrypoints")?).map(str::to_owned));
            Some(names).filter(|names| !names.is_empty())
        };
        let apart = |own: &Option<BTreeSet<String>>, theirs: &Option<BTreeSet<String>>| matches!((own, theirs), (Some(own), Some(theirs)) if own.is_disjoint(theirs));
        let (own, theirs) = (&self.options, &other.options);
        // The usual pair of routers, one for each scheme.
        let is_counterpart = || own["rule"] == theirs["rule"] && has_tls(own) != has_tls(theirs);
        self.router.protocol == other.router.protocol
            && !apart(&self.hosts, &other.hosts)
            && !apart(&entry_points(own), &entry_points(theirs))
            && !is_counterpart()
    }
}

impl Shadow {
    /// One that takes the requests of `router`, and no others.
    pub(super) fn above(
        router: &Object,
        options: &Options,
        neighbours: &Neighbours,
        version: Version,
    ) -> Result<Self, String> {
        let rule = options
            .get("rule")
            .ok_or("it relies on Traefik's default rule; give it a rule of its own")?;
        let own = Neighbour::new(router.clone(), options.clone())
            .ok_or("its priority is not a number")?;
        let mut shadow = Self {
            conditions: vec![rule.clone()],
            old_syntax: version < Version::V3 || syntax(options) == Some("v2"),
            // 0 would mean the rule's length.
            priority: if own.priority == -1 {
                1
            } else {
                own.priority.saturating_add(1)
            },
            fields: options::router(&router.protocol, options, version)?,
        };
        for other in &neighbours.0 {
            let is_passed = (own.priority..=shadow.priority).contains(&other.priority);
            if is_passed && other.router != *router && own.overlaps(other) {
                shadow.leave_to(other, &own)?;
            }
        }
        Ok(shadow)
    }

    /// Only for the requests that have `header`, or only for those that lack it.
    pub(super) fn by_header(&self, header: &Header, present: bool) -> Self {
        let matcher = if self.old_syntax { "Headers" } else { "Header" };
        let not = if present { "" } else { "!" };
        // A JSON string is also a Go string, which is what a rule holds.
        let (name, value) = (json!(header.name), json!(header.value));
        let mut shadow = self.clone();
        shadow
            .conditions
            .push(format!("{not}{matcher}({name}, {value})"));
        shadow
    }

    /// As the file has it.
    pub(super) fn leading_to(&self, service: &str) -> Value {
        let mut router = self.fields.clone();
        router["rule"] = match &self.conditions[..] {
            [rule, rest @ ..] if !rest.is_empty() => {
                json!(format!("({rule}) && {}", rest.join(" && ")))
            }
            alone => json!(alone.concat()),
        };
        (router["priority"], router["service"]) = (json!(self.priority), json!(service));
        router
    }

    /// Stays out of the way of a neighbour that production's router does not outrank.
    fn leave_to(&mut self, other: &Neighbour, own: &Neighbour) -> Result<(), String> {
        // Traefik ties TLS options to every host that a rule names, and drops them if two differ.
        let tls = |of: &Neighbour| of.options.get("tls.options").map(|name| in_catalog(name));
        let mixes_tls = tls(own) != tls(other) && own.hosts != other.hosts;
        if mixes_tls || syntax(&own.options) != syntax(&other.options) {
            return Err(format!(
                "an overlay would take requests from the {}; set their priorities at least 2 apart",
                other.router
            ));
        }
        let condition = format!("!({})", other.options["rule"]);
        if !self.conditions.contains(&condition) {
            self.conditions.push(condition);
        }
        Ok(())
    }
}

/// As Traefik works it out. `None` if the tag is invalid.
fn priority(router: &Object, options: &Options) -> Option<i64> {
    let rule = options.get("rule")?;
    let catch_all = router.protocol == "tcp"
        && rule
            .replace([' ', '`', '"'], "")
            .eq_ignore_ascii_case("HostSNI(*)");
    match options.get("priority").map_or(Ok(0), |text| text.parse()) {
        Ok(0) if catch_all => Some(-1),
        Ok(0) => rule.len().try_into().ok(),
        explicit => explicit.ok(),
    }
}

fn syntax(options: &Options) -> Option<&str> {
    options.get("rulesyntax").map(String::as_str)
}

fn has_tls(options: &Options) -> bool {
    options.iter().any(|(option, value)| {
        option.starts_with("tls.") || (option == "tls" && options::boolean(value) == Some(true))
    })
}

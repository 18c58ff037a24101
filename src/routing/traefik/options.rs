//! The options that perch knows how to copy from tags into the file.
//!
//! Traefik rejects the whole file for one unknown field or ill-typed value. So nothing is copied
//! that is not listed here, of the right type, and old enough for the Traefik that reads it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde_json::{Value, json};

use super::in_catalog;
use super::labels::{Options, list};
use super::services::is_plain;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(u8, u8);

impl Version {
    const V2: Self = Self(2, 11);
    pub(super) const V3: Self = Self(3, 0);
    /// For when the version is not known.
    pub(super) const LATEST: Self = Self(u8::MAX, 0);
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut numbers = text
            .trim()
            .trim_start_matches(['v', 'V'])
            .split('.')
            .map(str::parse);
        match (numbers.next(), numbers.next().unwrap_or(Ok(0))) {
            (Some(Ok(2)), Ok(0 | 11)) => Ok(Self::V2),
            (Some(Ok(3)), Ok(minor)) => Ok(Self(3, minor)),
            _ => Err("expected 2.11, or a version of Traefik 3 such as 3.7"),
        }
    }
}

#[derive(Clone, Copy)]
enum Type {
    Text,
    Bool,
    Number,
    Duration,
    /// `true` turns on a section with its defaults.
    Section,
    /// The name of something that the tags' provider resolves.
    Reference,
    List,
    References,
}

/// Paths below `loadBalancer`, as the file spells them.
const HTTP: &[(&str, Type, Version)] = &[
    ("passHostHeader", Type::Bool, Version::V2),
    ("serversTransport", Type::Reference, Version::V2),
    (
        "responseForwarding.flushInterval",
        Type::Duration,
        Version::V2,
    ),
    ("strategy", Type::Text, Version(3, 4)),
    ("server.preservePath", Type::Bool, Version(3, 2)),
    ("sticky", Type::Section, Version::V2),
    ("sticky.cookie", Type::Section, Version::V2),
    ("sticky.cookie.name", Type::Text, Version::V2),
    ("sticky.cookie.secure", Type::Bool, Version::V2),
    ("sticky.cookie.httpOnly", Type::Bool, Version::V2),
    ("sticky.cookie.sameSite", Type::Text, Version::V2),
    ("sticky.cookie.maxAge", Type::Number, Version::V3),
    ("sticky.cookie.path", Type::Text, Version(3, 3)),
    ("sticky.cookie.domain", Type::Text, Version(3, 4)),
    ("healthCheck.scheme", Type::Text, Version::V2),
    ("healthCheck.path", Type::Text, Version::V2),
    ("healthCheck.method", Type::Text, Version::V2),
    ("healthCheck.port", Type::Number, Version::V2),
    ("healthCheck.interval", Type::Duration, Version::V2),
    ("healthCheck.timeout", Type::Duration, Version::V2),
    ("healthCheck.hostname", Type::Text, Version::V2),
    ("healthCheck.followRedirects", Type::Bool, Version::V2),
    ("healthCheck.mode", Type::Text, Version::V3),
    ("healthCheck.status", Type::Number, Version::V3),
    (
        "healthCheck.unhealthyInterval",
        Type::Duration,
        Version(3, 5),
    ),
    (
        "passiveHealthCheck.failureWindow",
        Type::Duration,
        Version(3, 6),
    ),
    (
        "passiveHealthCheck.maxFailedAttempts",
        Type::Number,
        Version(3, 6),
    ),
];

const TCP: &[(&str, Type, Version)] = &[
    ("terminationDelay", Type::Number, Version::V2),
    ("proxyProtocol", Type::Section, Version::V2),
    ("proxyProtocol.version", Type::Number, Version::V2),
    ("serversTransport", Type::Reference, Version::V3),
    ("server.tls", Type::Bool, Version::V3),
    ("healthCheck", Type::Section, Version(3, 6)),
    ("healthCheck.port", Type::Number, Version(3, 6)),
    ("healthCheck.send", Type::Text, Version(3, 6)),
    ("healthCheck.expect", Type::Text, Version(3, 6)),
    ("healthCheck.interval", Type::Duration, Version(3, 6)),
    (
        "healthCheck.unhealthyInterval",
        Type::Duration,
        Version(3, 6),
    ),
    ("healthCheck.timeout", Type::Duration, Version(3, 6)),
];

const ROUTER: &[(&str, Type, Version)] = &[
    ("entryPoints", Type::List, Version::V2),
    ("middlewares", Type::References, Version::V2),
    ("ruleSyntax", Type::Text, Version::V3),
    ("tls", Type::Section, Version::V2),
    ("tls.options", Type::Reference, Version::V2),
    ("tls.certResolver", Type::Text, Version::V2),
    ("observability.accessLogs", Type::Bool, Version(3, 3)),
    ("observability.metrics", Type::Bool, Version(3, 3)),
    ("observability.tracing", Type::Bool, Version(3, 3)),
    ("observability.traceVerbosity", Type::Text, Version(3, 5)),
];
const TCP_ROUTER: &[(&str, Type, Version)] = &[("tls.passthrough", Type::Bool, Version::V2)];

/// Paths beside `loadBalancer`.
const HTTP_SERVICE: &[(&str, Type, Version)] = &[("middlewares", Type::References, Version(3, 7))];

/// A service for the file, without its servers. What applies to each is under `server`.
pub(super) struct ServiceCopy {
    pub(super) definition: Value,
    /// Options that it lacks, and that guard nothing.
    pub(super) warnings: Vec<String>,
    /// Why it may lack a guard, and so must get no request.
    pub(super) refusal: Option<String>,
}

pub(super) fn service(protocol: &str, options: &Options, version: Version) -> ServiceCopy {
    let (balancer, beside) = match protocol {
        "tcp" => (TCP, &[][..]),
        _ => (HTTP, HTTP_SERVICE),
    };
    let mut copy = ServiceCopy {
        definition: json!({ "loadBalancer": {} }),
        warnings: Vec::new(),
        refusal: None,
    };
    for (option, text) in options.iter().filter(|(_, text)| !text.is_empty()) {
        let Some(path) = option.strip_prefix("loadbalancer.") else {
            let missed = set(&mut copy.definition, beside, option, text, version).err();
            copy.refusal = copy.refusal.or(missed.map(|why| why.about(option)));
            continue;
        };
        let section = &mut copy.definition["loadBalancer"];
        match path.strip_prefix("healthcheck.headers.") {
            Some(name) if protocol == "http" && is_plain(name) => {
                section["healthCheck"]["headers"][name] = json!(text);
            }
            _ if ["server.port", "server.scheme", "server.weight"].contains(&path) => {}
            _ => match set(section, balancer, path, text, version) {
                Ok(()) => {}
                Err(why @ Missed::Unknown) => copy.refusal = Some(why.about(option)),
                Err(why) => copy.warnings.push(format!(
                    "{}, so the canaries go without it",
                    why.about(option)
                )),
            },
        }
    }
    copy
}

/// A router for the file, without its rule, priority and service.
pub(super) fn router(protocol: &str, options: &Options, version: Version) -> Result<Value, String> {
    let known = [ROUTER, if protocol == "tcp" { TCP_ROUTER } else { &[] }].concat();
    let mut router = json!({});
    for (option, text) in options {
        let (option, text) = match (option.as_str(), text.as_str()) {
            ("rule" | "priority" | "service", _) => continue,
            // Certificates are shared, and production's router asks for them. "default" is no
            // provider's.
            ("tls.options", "default" | "") => ("tls", "true"),
            (option, _) if option.starts_with("tls.domains[") => ("tls", "true"),
            (option, _) if option.starts_with("observability.") && protocol == "tcp" => continue,
            other => other,
        };
        match set(&mut router, &known, option, text, version) {
            Err(_) if option.starts_with("observability.") => {}
            set => set.map_err(|why| why.about(option))?,
        }
    }
    Ok(router)
}

enum Missed {
    Unknown,
    TooNew(Version),
    Invalid,
}

impl Missed {
    fn about(&self, option: &str) -> String {
        match self {
            Self::Unknown => format!("perch does not know the option {option:?}"),
            Self::TooNew(since) => {
                format!("the option {option:?} needs --traefik-version {since} or later")
            }
            Self::Invalid => format!("the option {option:?} has an invalid value"),
        }
    }
}

fn set(
    section: &mut Value,
    known: &[(&str, Type, Version)],
    option: &str,
    text: &str,
    version: Version,
) -> Result<(), Missed> {
    let mut known = known.iter();
    let listed = known.find(|(path, ..)| path.eq_ignore_ascii_case(option));
    let &(path, kind, since) = listed.ok_or(Missed::Unknown)?;
    if since > version {
        return Err(Missed::TooNew(since));
    }
    let value = convert(kind, text).ok_or(Missed::Invalid)?;
    if !value.is_null() {
        let slot = path
            .split('.')
            .fold(section, |section, key| &mut section[key]);
        // Turning a section on keeps the options that it has.
        if !slot.is_object() {
            *slot = value;
        }
    }
    Ok(())
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

fn convert(kind: Type, text: &str) -> Option<Value> {
    Some(match kind {
        Type::Text => json!(text),
        Type::Reference => json!(in_catalog(text)),
        Type::List | Type::References if list(text).next().is_none() => Value::Null,
        Type::List => list(text).collect(),
        Type::References => list(text).map(in_catalog).collect(),
        Type::Bool => json!(boolean(text)?),
        Type::Number => json!(text.parse::<i32>().ok()?),
        Type::Section if boolean(text)? => json!({}),
        Type::Section => Value::Null,
        Type::Duration => {
            let (sign, text) = text
                .strip_prefix('-')
                .map_or(("", text), |rest| ("-", rest));
            let seconds = text.parse().map(Duration::from_secs);
            let duration = seconds.or_else(|_| humantime::parse_duration(text)).ok()?;
            json!(format!(
                "{sign}{}ms",
                u32::try_from(duration.as_millis()).ok()?
            ))
        }
    })
}

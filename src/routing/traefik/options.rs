//! The load-balancer options that perch knows how to copy from tags into the file.
//!
//! Traefik rejects the whole file for one unknown field or ill-typed value. So nothing is copied
//! that is not listed here, of the right type, and old enough for the Traefik that reads it.

use std::str::FromStr;
use std::time::Duration;

use serde_json::{Value, json};

use super::labels::Options;
use super::services::is_plain;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(u8, u8);

impl Version {
    const V2: Self = Self(2, 11);
    pub(super) const V3: Self = Self(3, 0);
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

/// The `loadBalancer` section for `options`. What applies to each server is under `server`.
pub(super) fn load_balancer(
    protocol: &str,
    options: &Options,
    version: Version,
    mut warn: impl FnMut(String),
) -> Value {
    let known = if protocol == "tcp" { TCP } else { HTTP };
    let mut section = json!({});
    for (option, text) in options.iter().filter(|(_, text)| !text.is_empty()) {
        let path = option.strip_prefix("loadbalancer.").unwrap_or(option);
        let listed = known
            .iter()
            .find(|(known, ..)| known.eq_ignore_ascii_case(path));
        let header = path
            .strip_prefix("healthcheck.headers.")
            .filter(|name| protocol == "http" && is_plain(name));
        match (listed, header) {
            (None, Some(name)) => section["healthCheck"]["headers"][name] = json!(text),
            (None, None) if ["server.port", "server.scheme", "server.weight"].contains(&path) => {}
            (None, None) => warn(format!(
                "perch does not know the option {option:?}, so the canaries go without it"
            )),
            (Some(&(_, _, since @ Version(major, minor))), _) if since > version => warn(format!(
                "the option {option:?} needs --traefik-version {major}.{minor} or later, so the \
                 canaries go without it"
            )),
            (Some(&(path, kind, _)), _) => match convert(kind, text) {
                Some(Value::Null) => {}
                // A section's own switch sorts before its options, so this replaces nothing.
                Some(value) => {
                    *path
                        .split('.')
                        .fold(&mut section, |section, key| &mut section[key]) = value
                }
                None => warn(format!(
                    "the option {option:?} has an invalid value, so the canaries go without it"
                )),
            },
        }
    }
    section
}

/// A name in a tag means the tags' provider unless it says otherwise. In the file it would not.
pub(super) fn qualified(name: &str) -> String {
    match name.contains('@') {
        true => name.to_owned(),
        false => format!("{name}@consulcatalog"),
    }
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
        Type::Reference => json!(qualified(text)),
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

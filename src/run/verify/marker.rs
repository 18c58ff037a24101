//! Where a response says which version served it.

use std::str::FromStr;

use regex::bytes::Regex;
use reqwest::header::{HeaderMap, HeaderName};
use serde_json::Value;

#[derive(Clone, Debug)]
pub(crate) enum Marker {
    Header(HeaderName),
    /// The first group, or else the whole match.
    Body(Regex),
    Json(String),
}

impl Marker {
    pub(super) fn version(&self, headers: &HeaderMap, body: &[u8]) -> Option<String> {
        let text = match self {
            Self::Header(name) => {
                String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned()
            }
            Self::Body(pattern) => {
                let found = pattern.captures(body)?;
                String::from_utf8_lossy(found.get(1).or(found.get(0))?.as_bytes()).into_owned()
            }
            Self::Json(pointer) => {
                let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
                match serde_json::from_slice::<Value>(body)
                    .ok()?
                    .pointer(pointer)?
                {
                    Value::String(text) => text.clone(),
                    Value::Null => return None,
                    other => other.to_string(),
                }
            }
        };
        let text = text.trim();
        (!text.is_empty()).then(|| text.chars().take(200).collect())
    }
}

impl FromStr for Marker {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, rest) = text.split_once(':').unwrap_or_default();
        match kind.trim().to_ascii_lowercase().as_str() {
            "header" => rest
                .trim()
                .parse()
                .map(Self::Header)
                .map_err(|_| format!("{rest:?} is not a header's name")),
            "body" => Regex::new(rest)
                .map(Self::Body)
                .map_err(|error| error.to_string()),
            "json" if rest.trim().starts_with('/') => Ok(Self::Json(rest.trim().to_owned())),
            "json" => Err("a JSON pointer starts with a slash, as in json:/build/version".into()),
            _ => Err("expected header:NAME, body:REGEX or json:POINTER".into()),
        }
    }
}

//! The file's text: JSON, which is also YAML, below a comment.

use std::fmt::{self, Write};

use serde_json::{Value, json};

use super::in_catalog;
use crate::model::Share;

const HEADING: &str = "# Written by perch traefik. Changes are overwritten.\n";

#[derive(Debug, PartialEq)]
pub(crate) struct Document(pub(super) Value);

impl Document {
    pub(crate) fn empty() -> Self {
        Self(json!({}))
    }

    /// `None` if the text is somebody else's.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start_matches('\u{feff}').trim_start();
        if text.is_empty() {
            return Some(Self::empty());
        }
        let body = text.strip_prefix(HEADING.trim_end())?;
        Some(serde_json::from_str(body).map_or_else(|_| Self::empty(), Self))
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::empty()
    }

    /// The canaries' share in the weighted service `name`, over the catalog's `stable`.
    pub(super) fn share(&self, protocol: &str, name: &str, stable: &str) -> Share {
        Self::share_in(&self.0[protocol]["services"][name], stable)
    }

    /// The same, from the file or from Traefik's API.
    pub(super) fn share_in(service: &Value, stable: &str) -> Share {
        let (mut rest, mut own) = (0, 0);
        let children = service["weighted"]["services"].as_array();
        for child in children.into_iter().flatten() {
            let is_stable = child["name"] == in_catalog(stable);
            *(if is_stable { &mut rest } else { &mut own }) +=
                child["weight"].as_u64().unwrap_or(0);
        }
        Share::from_weights(rest, own)
    }
}

impl fmt::Display for Document {
    /// Traefik runs the file as a Go template before it parses it, so no `{{` may appear. YAML
    /// forbids some characters that JSON allows. Both can occur only inside strings.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HEADING)?;
        for c in format!("{:#}\n", self.0).replace("{{", "{\\u007b").chars() {
            match c {
                '\u{7f}'..='\u{ffff}' => write!(f, "\\u{:04x}", u32::from(c))?,
                _ => f.write_char(c)?,
            }
        }
        Ok(())
    }
}

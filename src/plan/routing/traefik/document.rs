//! The file's text: JSON, which is also YAML, below a comment.

use std::fmt::{self, Write};

use serde_json::{Value, json};

use super::{in_catalog, weighted};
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
        let service = &self.0[protocol]["services"][name];
        weighted::share_in(service, |child| child != in_catalog(stable))
    }

    pub(super) fn has_router_like(&self, start: &str) -> bool {
        let sections = ["http", "tcp"].map(|protocol| self.0[protocol]["routers"].as_object());
        let mut routers = sections.into_iter().flatten().flatten();
        routers.any(|(name, _)| name.starts_with(start))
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

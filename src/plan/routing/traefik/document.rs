//! The file's text: JSON, which is also YAML, below a comment.

use std::fmt;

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
        Some(serde_json::from_str(Self::body(text)?).map_or_else(|_| Self::empty(), Self))
    }

    /// What follows the heading. `None` if the text is somebody else's.
    pub(crate) fn body(text: &str) -> Option<&str> {
        match text.trim_start_matches('\u{feff}').trim_start() {
            "" => Some(""),
            text => text.strip_prefix(HEADING.trim_end()),
        }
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
        let json = serde_json::to_string_pretty(&self.0).map_err(|_| fmt::Error)?;
        let json = json.replace("{{", "{\\u007b");
        let is_forbidden = |c| matches!(c, '\u{7f}'..='\u{ffff}');
        let mut written = 0;
        for (at, c) in json.char_indices().filter(|&(_, c)| is_forbidden(c)) {
            write!(f, "{}\\u{:04x}", &json[written..at], u32::from(c))?;
            written = at + c.len_utf8();
        }
        writeln!(f, "{}", &json[written..])
    }
}

//! Traefik, which takes a share from a file of weighted services.

mod changes;
mod document;
mod file;
mod guard;
mod labels;
mod options;
mod preview;
mod running;
mod services;
#[cfg(test)]
mod tests;

use super::{Meters, Pool};
pub(crate) use document::Document;
pub(crate) use file::{Dialect, render};
pub(crate) use labels::Object;
use labels::{Kind, Labels};
pub(crate) use options::Version;
pub(crate) use running::Seen;
use services::Weighted;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Traefik {
    prefix: String,
}

impl Traefik {
    pub(crate) fn new(prefix: &str) -> Self {
        Self {
            prefix: prefix.to_owned(),
        }
    }

    pub(super) fn owns(&self, tag: &str) -> bool {
        labels::is_label(tag, &self.prefix)
    }

    pub(super) fn off(&self) -> String {
        format!("{}.enable=false", self.prefix)
    }

    pub(super) fn rules(&self, tags: &[String]) -> Vec<String> {
        let labels = Labels::explicit(tags, &self.prefix);
        let routers = labels.of(Kind::Router);
        routers
            .filter_map(|(_, options)| options.get("rule").cloned())
            .collect()
    }

    pub(super) fn servers(&self, tags: &[String]) -> String {
        services::servers(&Labels::explicit(tags, &self.prefix))
    }

    pub(super) fn meters(&self, pool: &Pool) -> Meters {
        let mut meters = Meters::default();
        for service in Weighted::of(pool, self) {
            if service.protocol == "http" {
                let children = service.child_names().map(|child| format!("{child}@file"));
                meters.canary.extend(children);
                meters
                    .stable
                    .push(format!("{}@consulcatalog", service.stable));
            }
        }
        meters
    }

    fn is_off(&self, tags: &[String]) -> bool {
        labels::switch(tags, &self.prefix, "enable") == Some(false)
    }
}

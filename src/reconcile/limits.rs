//! Bounds on what one job can make an agent, and Consul, hold. All are far above real use.

use crate::model::{Allocation, BadSetting, ServiceSpec};

const SERVICES: usize = 200;
const TAGS: usize = 500;
const TAG_BYTES: usize = 64 << 10;
const CHECKS: usize = 50;

pub(super) fn check(alloc: &Allocation, service: &ServiceSpec) -> Result<(), BadSetting> {
    let tags = || service.tags.iter().chain(&service.canary_tags);
    let sizes = [
        ("services in its group", alloc.services.len(), SERVICES),
        ("tags and canary_tags", tags().count(), TAGS),
        (
            "bytes of tags and canary_tags",
            tags().map(String::len).sum(),
            TAG_BYTES,
        ),
        ("checks", service.checks.len(), CHECKS),
    ];
    match sizes.into_iter().find(|(_, size, limit)| size > limit) {
        Some((what, size, limit)) => Err(BadSetting(format!(
            "it has {size} {what}, and the limit is {limit}"
        ))),
        None => Ok(()),
    }
}

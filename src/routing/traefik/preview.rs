//! The router that sends requests with `perch_preview_header` to the canaries.

use serde_json::{Value, json};

use super::Version;
use super::labels::Options;
use super::options::{boolean, qualified};
use crate::model::Header;

/// A router like `production`, but for `header` and leading to `service`. It is better to have
/// none than one that lacks a guard of production's, so anything not understood is an error.
pub(super) fn router(
    production: &Options,
    header: &Header,
    service: &str,
    version: Version,
) -> Result<Value, String> {
    let rule = production.get("rule").ok_or("it has no rule of its own")?;
    let old_syntax = version < Version::V3
        || production
            .get("rulesyntax")
            .is_some_and(|syntax| syntax == "v2");
    let matcher = if old_syntax { "Headers" } else { "Header" };
    // A JSON string is also a Go string, which is what a rule holds.
    let mut router = json!({
        "rule": format!("({rule}) && {matcher}({}, {})", json!(header.name), json!(header.value)),
        "service": service,
    });

    // Just above production's, so that a more specific route still wins over both.
    let mut priority = i64::try_from(rule.len()).unwrap_or(0);
    for (option, value) in production {
        let list = || {
            value
                .split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
        };
        let invalid = || format!("its option {option:?} has an invalid value");
        match option.as_str() {
            "rule" | "service" => {}
            "entrypoints" | "middlewares" if list().next().is_none() => {}
            "entrypoints" => router["entryPoints"] = list().collect(),
            "middlewares" => router["middlewares"] = list().map(qualified).collect(),
            "priority" => match value.parse::<i32>().map_err(|_| invalid())? {
                0 => {}
                explicit => priority = explicit.into(),
            },
            "rulesyntax" if version >= Version::V3 => router["ruleSyntax"] = json!(value),
            "tls" if !boolean(value).ok_or_else(invalid)? => {}
            "tls.options" if value != "default" => {
                router["tls"] = json!({ "options": qualified(value) })
            }
            // Certificates are shared, and production's router already asks for them.
            _ if ["tls", "tls.options", "tls.certresolver"].contains(&&**option)
                || option.starts_with("tls.domains[") =>
            {
                router["tls"] = json!({});
            }
            _ if option.starts_with("observability.") => {}
            _ => return Err(format!("perch does not know its option {option:?}")),
        }
    }
    // 0 would mean the rule's length.
    router["priority"] = json!(if priority == -1 { 1 } else { priority + 1 });
    Ok(router)
}

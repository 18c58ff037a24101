//! The body of a registration.

use std::time::Duration;

use serde_json::{Value, json};

use crate::model::{Check, Probe, Registration};

/// Consul removes an entry that is critical for this long, which matters only while perch is down.
const REAP_AFTER: &str = "10m";

pub(super) fn body(entry: &Registration) -> Value {
    let checks = entry.checks.iter().enumerate();
    let checks =
        checks.map(|(position, spec)| check(&Registration::check_id(&entry.id, position), spec));
    json!({
        "ID": entry.id,
        "Name": entry.name,
        "Address": entry.address,
        "Port": entry.port,
        "Tags": entry.tags,
        "Meta": entry.meta,
        "Weights": { "Passing": entry.weights.passing, "Warning": entry.weights.warning },
        "Checks": checks.collect::<Vec<_>>(),
    })
}

fn check(id: &str, check: &Check) -> Value {
    let mut body = match &check.probe {
        Probe::Http {
            url,
            method,
            headers,
            body,
            ..
        } => {
            json!({ "HTTP": url, "Method": method, "Header": headers, "Body": body })
        }
        Probe::Tcp(target) => json!({ "TCP": target }),
        Probe::Grpc {
            target, use_tls, ..
        } => json!({ "GRPC": target, "GRPCUseTLS": use_tls }),
        Probe::Alias(source) => json!({ "AliasService": source }),
        Probe::Ttl => json!({ "TTL": duration(check.interval) }),
    };
    body["CheckID"] = json!(id);
    body["Name"] = json!(check.name);
    body["Status"] = json!(check.initial);
    body["DeregisterCriticalServiceAfter"] = json!(REAP_AFTER);
    if !matches!(check.probe, Probe::Alias(_) | Probe::Ttl) {
        body["Interval"] = json!(duration(check.interval));
        body["Timeout"] = json!(duration(check.timeout));
        body["SuccessBeforePassing"] = json!(check.success_before_passing);
        body["FailuresBeforeCritical"] = json!(check.failures_before_critical);
        // Consul refuses a field that it does not know, so newer ones are sent only when set.
        if check.failures_before_warning != 0 {
            body["FailuresBeforeWarning"] = json!(check.failures_before_warning);
        }
    }
    if let Probe::Http { tls, .. } | Probe::Grpc { tls, .. } = &check.probe {
        body["TLSSkipVerify"] = json!(tls.skip_verify);
        if !tls.server_name.is_empty() {
            body["TLSServerName"] = json!(tls.server_name);
        }
    }
    body
}

fn duration(duration: Duration) -> String {
    format!("{}ms", duration.as_millis())
}

//! The body of a registration, and the checks in it that only perch can pass.

use std::time::Duration;

use serde_json::{Value, json};

use super::Consul;
use crate::http::Error;
use crate::model::{Check, Probe, Registration};

/// Consul removes an entry that is critical for this long, which matters only while perch is down.
const REAP_AFTER: &str = "10m";

/// Consul has no check that never expires. This is ten years.
const FOREVER: &str = "87600h";

impl Consul {
    /// Registers `entry`, and passes its vouched checks. A registration alone leaves a known check
    /// in the state that it had, and Consul keeps only an update across its own restart.
    pub(crate) async fn register_and_vouch(&self, entry: &Registration) -> Result<(), Error> {
        self.register(entry).await?;
        for (id, check) in entry.checks_by_id() {
            if check.probe == Probe::Vouched {
                self.http
                    .put(&["agent", "check", "update", &id])
                    .body(&json!({ "Status": "passing", "Output": "Nomad has it registered" }))
                    .needs(format!("service:write on {:?}", entry.name))
                    .send()
                    .await?;
            }
        }
        Ok(())
    }
}

pub(super) fn body(entry: &Registration) -> Value {
    let checks = entry.checks_by_id().map(|(id, spec)| check(&id, spec));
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
        Probe::Vouched => json!({ "TTL": FOREVER }),
    };
    body["CheckID"] = json!(id);
    body["Name"] = json!(check.name);
    body["Status"] = json!(check.initial);
    body["DeregisterCriticalServiceAfter"] = json!(REAP_AFTER);
    if !matches!(check.probe, Probe::Alias(_) | Probe::Ttl | Probe::Vouched) {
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

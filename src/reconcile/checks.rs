//! From a job's `check` blocks to Consul's checks, aimed only at the allocation's own addresses.

use std::time::Duration;

use url::Url;

use super::Fact;
use crate::model::{
    AddressMode, BadSetting, Check, CheckSpec, Probe, Source, Tls, Variables, host_port,
};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(2);

/// Unknown while a check needs an address that the allocation has not reported yet.
pub(super) fn build(vars: Variables, source: &Source) -> Result<Fact<Vec<Check>>, BadSetting> {
    let mut checks = Vec::new();
    for spec in &vars.service.checks {
        let named = |BadSetting(cause)| BadSetting(format!("check {:?}: {cause}", spec.name));
        let Fact::Known(check) = convert(vars, source, spec).map_err(named)? else {
            return Ok(Fact::Unknown);
        };
        checks.push(check);
    }

    // Consul counts an instance without checks as healthy, and an alias whose target is gone as
    // passing. Either would keep a dead instance in service while perch is down.
    let unprobed = checks
        .iter()
        .all(|check| matches!(check.probe, Probe::Alias(_)));
    if unprobed && source.port != 0 {
        let target = match advertised(vars, source) {
            Some(host) => host_port(host, source.port),
            None => on_host(vars, source, &own_label(vars)?)?,
        };
        checks.push(Check::new(
            "listening",
            Probe::Tcp(target),
            DEFAULT_INTERVAL,
        ));
    } else if checks.is_empty() {
        return Err(BadSetting(
            "it has neither a port nor a check, so Consul could not tell when it is up; add one"
                .into(),
        ));
    }
    Ok(Fact::Known(checks))
}

fn convert(vars: Variables, source: &Source, spec: &CheckSpec) -> Result<Fact<Check>, BadSetting> {
    let kind = vars.expand(&spec.kind)?.to_ascii_lowercase();
    let probe = if kind == "script" {
        Probe::Alias(source.id.clone())
    } else {
        let Fact::Known(target) = target(vars, source, spec)? else {
            return Ok(Fact::Unknown);
        };
        probe(vars, spec, &kind, target)?
    };
    Ok(Fact::Known(Check {
        timeout: spec.timeout,
        success_before_passing: spec.success_before_passing,
        failures_before_warning: spec.failures_before_warning,
        failures_before_critical: spec.failures_before_critical,
        // Nomad's default for a check's name quotes the service's, which only Nomad may be able
        // to expand. The name is just a label.
        ..Check::new(
            &vars
                .expand(&spec.name)
                .unwrap_or_else(|_| spec.name.clone()),
            probe,
            spec.interval,
        )
    }))
}

fn probe(
    vars: Variables,
    spec: &CheckSpec,
    kind: &str,
    target: String,
) -> Result<Probe, BadSetting> {
    let tls = Tls {
        server_name: spec.tls_server_name.clone(),
        skip_verify: spec.tls_skip_verify,
    };
    Ok(match kind {
        "tcp" => Probe::Tcp(target),
        "grpc" => Probe::Grpc {
            target: format!("{target}/{}", vars.expand(&spec.grpc_service)?),
            use_tls: spec.grpc_use_tls,
            tls,
        },
        "http" => Probe::Http {
            url: url(
                &vars.expand(&spec.protocol)?,
                &target,
                &vars.expand(&spec.path)?,
            )?,
            method: vars.expand(&spec.method)?,
            headers: spec
                .headers
                .iter()
                .map(|(name, values)| Ok((vars.expand(name)?, vars.expand_all(values)?)))
                .collect::<Result<_, _>>()?,
            body: spec.body.clone(),
            tls,
        },
        _ => {
            return Err(BadSetting(format!(
                "the type {kind:?} is not one of http, tcp, grpc and script"
            )));
        }
    })
}

fn url(protocol: &str, target: &str, path: &str) -> Result<String, BadSetting> {
    let scheme = match protocol.to_ascii_lowercase().as_str() {
        "" | "http" => "http",
        "https" => "https",
        _ => {
            return Err(BadSetting(format!(
                "the protocol {protocol:?} is neither http nor https"
            )));
        }
    };
    let own = Url::parse(&format!("{scheme}://{target}")).ok();
    let url = own.and_then(|own| {
        own.join(path)
            .ok()
            .filter(|url| url.origin() == own.origin())
    });
    url.map(String::from)
        .ok_or_else(|| BadSetting("its path leads away from the allocation's address".into()))
}

/// The host and port to probe.
fn target(vars: Variables, source: &Source, spec: &CheckSpec) -> Result<Fact<String>, BadSetting> {
    let label = match spec.port_label.as_str() {
        "" => own_label(vars)?,
        label => vars.expand(label)?,
    };
    let inner_port = || {
        vars.port(&label)
            .map_or_else(|| number(&label), |port| Ok(port.inner_port))
    };
    let host = match spec.address_mode {
        AddressMode::Auto | AddressMode::Host => {
            return on_host(vars, source, &label).map(Fact::Known);
        }
        AddressMode::Alloc => vars.alloc.address.as_deref(),
        AddressMode::AllocIpv6 => vars.alloc.address_ipv6.as_deref(),
        // Only the source can tell the driver's address.
        AddressMode::Driver => match (vars.service.address_mode, advertised(vars, source)) {
            (AddressMode::Driver | AddressMode::Auto, Some(host)) if label == own_label(vars)? => {
                return Ok(Fact::Known(host_port(host, source.port)));
            }
            (AddressMode::Driver | AddressMode::Auto, Some(host)) => Some(host),
            _ => {
                return Err(BadSetting(
                    "address_mode = \"driver\" needs the same mode on the service".into(),
                ));
            }
        },
    };
    Ok(match host {
        Some(host) => Fact::Known(host_port(host, inner_port()?)),
        None => Fact::Unknown,
    })
}

fn on_host(vars: Variables, source: &Source, label: &str) -> Result<String, BadSetting> {
    if let Some(port) = vars.port(label) {
        return Ok(host_port(&port.host_ip, port.host_port));
    }
    let host = advertised(vars, source)
        .or_else(|| Some(&vars.alloc.ports.first()?.host_ip))
        .or_else(|| Some(vars.node.attributes.get("unique.network.ip-address")?))
        .ok_or_else(|| {
            BadSetting("the allocation has no address to check; give it a network port".into())
        })?;
    Ok(host_port(host, number(label)?))
}

/// The source's address, if Nomad chose it.
fn advertised<'a>(vars: Variables, source: &'a Source) -> Option<&'a str> {
    (!vars.service.custom_address && !source.address.is_empty()).then_some(&source.address)
}

fn own_label(vars: Variables) -> Result<String, BadSetting> {
    vars.expand(&vars.service.port_label)
}

fn number(label: &str) -> Result<u16, BadSetting> {
    let port = label.parse().ok().filter(|&port| port != 0);
    port.ok_or_else(|| {
        BadSetting(format!(
            "the port {label:?} is neither the label of a network port nor a number"
        ))
    })
}

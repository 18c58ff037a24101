//! The variables that perch can expand. They are the ones that follow from the allocation and its
//! node; a task's own environment is out of sight.

use super::{Allocation, BadSetting, Node, Port, ServiceSpec, host_port, template};

#[derive(Clone, Copy)]
pub(crate) struct Variables<'a> {
    pub(crate) node: &'a Node,
    pub(crate) alloc: &'a Allocation,
    pub(crate) service: &'a ServiceSpec,
}

impl Variables<'_> {
    pub(crate) fn expand(&self, text: &str) -> Result<String, BadSetting> {
        template::expand(text, |name| {
            self.job_meta(name).unwrap_or_else(|| self.plain(name))
        })
    }

    pub(crate) fn expand_all(&self, texts: &[String]) -> Result<Vec<String>, BadSetting> {
        texts.iter().map(|text| self.expand(text)).collect()
    }

    /// The ports that the service can name. The group's come first, as they do in Nomad.
    pub(crate) fn ports(&self) -> impl Iterator<Item = &Port> {
        self.alloc.ports.iter().chain(&self.service.task_ports)
    }

    pub(crate) fn port(&self, label: &str) -> Option<&Port> {
        self.ports().find(|port| port.label == label)
    }

    /// Values of job meta may hold variables themselves, one level deep.
    fn job_meta(&self, name: &str) -> Option<Result<String, BadSetting>> {
        let wanted = name.strip_prefix("NOMAD_META_")?;
        let mut pairs = self.service.job_meta.iter();
        let value = self.service.job_meta.get(wanted).or_else(|| {
            let spelled = |key: &str| [env_name(key), env_name(key).to_uppercase()];
            Some(
                pairs
                    .find(|(key, _)| spelled(key).iter().any(|s| s == wanted))?
                    .1,
            )
        })?;
        Some(template::expand(value, |name| self.plain(name)))
    }

    fn plain(&self, name: &str) -> Result<String, BadSetting> {
        self.identity(name)
            .map(str::to_owned)
            .or_else(|| self.network(name))
            .ok_or_else(|| {
                BadSetting(format!(
                    "${{{name}}} has no value that perch can see; it expands only variables of \
                     the node, the allocation, its ports and the job's meta"
                ))
            })
    }

    fn identity(&self, name: &str) -> Option<&str> {
        let Self {
            node,
            alloc,
            service,
        } = *self;
        Some(match name {
            "NOMAD_ALLOC_ID" => &alloc.id,
            "NOMAD_SHORT_ALLOC_ID" => alloc.id.get(..8)?,
            "NOMAD_ALLOC_NAME" => &alloc.name,
            "NOMAD_ALLOC_INDEX" => alloc.name.strip_suffix(']')?.rsplit_once('[')?.1,
            "NOMAD_JOB_ID" => &alloc.job.id,
            "NOMAD_JOB_NAME" => &alloc.job_name,
            "NOMAD_GROUP_NAME" => &alloc.group,
            "NOMAD_TASK_NAME" => service.task.as_ref()?,
            "NOMAD_NAMESPACE" => &alloc.job.namespace,
            "NOMAD_REGION" | "node.region" => &alloc.region,
            "NOMAD_DC" | "node.datacenter" => &node.datacenter,
            "node.unique.id" => &node.id,
            "node.unique.name" => &node.name,
            "node.class" => &node.class,
            "node.pool" => &node.pool,
            _ => match name.split_once('.')? {
                ("attr" | "meta", _) if node.sketched => "x",
                ("attr", key) => node.attributes.get(key)?,
                ("meta", key) => node.meta.get(key)?,
                _ => return None,
            },
        })
    }

    fn network(&self, name: &str) -> Option<String> {
        let name = name.strip_prefix("NOMAD_")?;
        self.ports().find_map(|port| {
            let Port { label, host_ip, .. } = port;
            let kind = name
                .strip_suffix(&env_name(label))
                .or_else(|| name.strip_suffix(label))?;
            match kind {
                "IP_" | "HOST_IP_" => Some(host_ip.clone()),
                "ADDR_" | "HOST_ADDR_" => Some(host_port(host_ip, port.host_port)),
                "PORT_" | "ALLOC_PORT_" => Some(port.inner_port.to_string()),
                "HOST_PORT_" => Some(port.host_port.to_string()),
                _ => None,
            }
        })
    }
}

/// How Nomad spells a label or key inside a variable's name.
fn env_name(key: &str) -> String {
    key.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_")
}

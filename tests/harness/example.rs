//! The job of `deploy/example.nomad.hcl`, changed no more than a cluster needs.

use crate::cluster::Cluster;
use crate::programs::built;
use crate::repository;

/// Replaces Nomad's own constraint, which asks for a newer Consul.
const OLDER_CONSUL: &str = r#"
    constraint {
      attribute = "${attr.consul.version}"
      operator  = "semver"
      value     = ">= 1.7.0"
    }"#;

impl Cluster {
    /// The example's text. Without containers its task is a process, on the node's own network.
    pub fn example(&self) -> String {
        let text = std::fs::read_to_string(repository("deploy/example.nomad.hcl")).unwrap();
        let group = r#"group "app" {"#;
        let text = replace(&text, group, &format!("{group}{OLDER_CONSUL}"));
        if self.has_containers() {
            return text;
        }
        let command = format!("command = {:?}", built("workload").unwrap());
        let changes = [
            (r#"mode = "bridge""#, ""),
            ("to = 8080", ""),
            (r#""docker""#, r#""raw_exec""#),
            (r#"image = "${var.image}:${var.version}""#, &command),
        ];
        changes
            .iter()
            .fold(text, |text, (old, new)| replace(&text, old, new))
    }
}

fn replace(text: &str, old: &str, new: &str) -> String {
    assert_eq!(text.matches(old).count(), 1, "{old:?} in the example");
    text.replace(old, new)
}

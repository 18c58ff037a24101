//! Starting a cluster, and stopping and starting its parts.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use anyhow::Context;
use serde_json::{Value, json};

use crate::balancers::Traefik;
use crate::config::{Member, local};
use crate::consul::Consul;
use crate::nomad::Nomad;
use crate::ports::Ports;
use crate::programs::{CONSUL, NOMAD, TRAEFIK, built};
use crate::sandbox::{Process, Sandbox, Signal};
use crate::{http, poll, repository, wait_for};

/// The names of the two client nodes, in Nomad and in Consul.
pub const NODES: [&str; 2] = ["a", "b"];

/// Its parts are named `nomad-<member>`, `consul-<member>`, `perch-<node>`, `traefik` and
/// `perch-traefik`, where a
/// member is `server` or one of [`NODES`].
pub struct Cluster {
    pub nomad: Nomad,
    pub consul: Consul,
    pub traefik: Traefik,
    members: [Member; 3],
    parts: Mutex<BTreeMap<String, Part>>,
    // Dropped in this order: the ports are free only when the sandbox is.
    pub sandbox: Sandbox,
    ports: Ports,
}

struct Part {
    command: Command,
    process: Option<Process>,
}

impl Cluster {
    /// A cluster with no perch agent yet.
    pub fn start() -> anyhow::Result<Self> {
        let (nomad, consul) = (NOMAD.locate()?, CONSUL.locate()?);
        let ports = Ports::claim()?;
        let members = ["server", NODES[0], NODES[1]].map(|name| Member::new(name, &ports));
        let [server, clients @ ..] = members;
        let mut cluster = Self {
            nomad: Nomad::new(url(server.nomad_http)),
            consul: Consul::new(url(server.consul_http)),
            traefik: Traefik::default(),
            members,
            parts: Mutex::default(),
            sandbox: Sandbox::new()?,
            ports,
        };
        let sandbox = &cluster.sandbox;
        let launch_agent = |name: String, mut command: Command, flag, extension, config: String| {
            command
                .args(["agent", flag])
                .arg(sandbox.write(&format!("{name}.{extension}"), config));
            cluster.launch(&name, command)
        };
        let launch_consul = |member: &Member| {
            let config = member.consul(sandbox.dir(), &server).to_string();
            launch_agent(
                format!("consul-{}", member.name),
                sandbox.command(&consul),
                "-config-file",
                "json",
                config,
            )
        };

        launch_consul(&server)?;
        launch_agent(
            "nomad-server".into(),
            sandbox.command(&nomad),
            "-config",
            "hcl",
            server.nomad_server(sandbox.dir()),
        )?;
        cluster.ready(
            "consul-server",
            server.consul_http,
            "v1/agent/members",
            |members| members[0].is_object(),
        )?;
        clients.iter().try_for_each(launch_consul)?;
        // A client that arrives before the keyring waits up to 30 s to try again.
        cluster.ready(
            "nomad-server",
            server.nomad_http,
            "v1/operator/keyring/keys",
            |keys| keys[0].is_object(),
        )?;
        for (index, client) in (0..).zip(&clients) {
            // Nomad looks for Consul as it starts, and after that only every 15 s.
            let name = client.name;
            let path = format!("v1/health/node/{name}");
            cluster.ready(
                &format!("consul-{name}"),
                client.consul_http,
                &path,
                |checks| checks[0].is_object(),
            )?;
            let config = client.nomad_client(sandbox.dir(), &server, cluster.ports.dynamic(index));
            launch_agent(
                format!("nomad-{name}"),
                sandbox.confined_command(&nomad),
                "-config",
                "hcl",
                config,
            )?;
        }

        cluster.traefik = cluster.launch_traefik("traefik", TRAEFIK, true)?;
        for name in NODES {
            cluster.ready(
                &format!("nomad-{name}"),
                server.nomad_http,
                "v1/nodes",
                |nodes| {
                    let mut nodes = nodes.as_array().into_iter().flatten();
                    nodes.any(|node| node["Name"] == name && node["Status"] == "ready")
                },
            )?;
        }

        Ok(cluster)
    }

    /// A cluster with agents, for tests that disturb nothing but their own jobs. It lives for as
    /// long as any test holds it.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        shared.upgrade().unwrap_or_else(|| {
            let cluster = Arc::new(Self::with_agents());
            *shared = Arc::downgrade(&cluster);
            cluster
        })
    }

    /// A cluster of the caller's own, whose agents are parts that it can stop and start.
    pub fn with_agents() -> Self {
        let cluster = Self::start().unwrap();
        for node in NODES {
            cluster.launch_perch_agent(node, &[]);
        }
        cluster.await_agents();
        cluster
    }

    pub fn launch_perch_agent(&self, node: &str, args: &[&str]) {
        let mut command = self.perch(node);
        command.args(["agent", "--log-format", "json"]).args(args);
        self.launch(&format!("perch-{node}"), command).unwrap();
    }

    /// Runs the agents the way an operator would: with the system job in `deploy/`.
    pub fn run_agent_job(&self) {
        let variables =
            json!({ "perch": built("perch").unwrap(), "consul_addr": "${meta.consul}" });
        self.nomad.submit(
            &self
                .nomad
                .parse(&repository("deploy/perch-agent.nomad.hcl"), &variables),
        );
        self.await_agents();
    }

    pub fn await_agents(&self) {
        let passing = || {
            self.consul
                .instances("perch-agent")
                .iter()
                .filter(|agent| agent.is_passing())
                .count()
        };
        wait_for("both agents to be in sync", passing, |&count| {
            count == NODES.len()
        });
    }

    /// The `perch` command, pointed at one member's Nomad and Consul agents.
    pub fn perch(&self, member: &str) -> Command {
        self.against(member, built("perch").unwrap())
    }

    pub fn against(&self, member: &str, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.sandbox.command(program);
        command.env("NOMAD_ADDR", self.nomad_on(member).url);
        command.env("CONSUL_HTTP_ADDR", self.consul_on(member).url);
        command
    }

    /// The JSON log of `perch-<node>`.
    pub fn agent_log(&self, node: &str) -> Vec<Value> {
        let log = self.sandbox.log(&format!("perch-{node}"));
        let whole = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        whole
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
            .collect()
    }

    pub fn nomad_on(&self, member: &str) -> Nomad {
        Nomad::new(url(self.member(member).nomad_http))
    }

    pub fn consul_on(&self, member: &str) -> Consul {
        Consul::new(url(self.member(member).consul_http))
    }

    /// A loopback port that is this cluster's to use.
    pub fn port(&self) -> u16 {
        self.ports.next()
    }

    /// Starts `command` as the part `name`, in place of any earlier one.
    pub fn launch(&self, name: &str, command: Command) -> anyhow::Result<()> {
        self.parts().insert(
            name.to_owned(),
            Part {
                command,
                process: None,
            },
        );
        self.restart(name)
    }

    /// Kills the part if it runs, and starts it again.
    pub fn restart(&self, name: &str) -> anyhow::Result<()> {
        let mut parts = self.parts();
        let part = parts.get_mut(name).context("no such part")?;
        part.process = None;
        part.process = Some(self.sandbox.spawn(name, &mut part.command)?);
        Ok(())
    }

    pub fn kill(&self, name: &str) {
        self.parts().get_mut(name).unwrap().process = None;
    }

    pub fn with_process<T>(&self, name: &str, act: impl FnOnce(&mut Process) -> T) -> T {
        act(self
            .parts()
            .get_mut(name)
            .unwrap()
            .process
            .as_mut()
            .unwrap())
    }

    pub fn signal(&self, name: &str, signal: Signal) {
        self.with_process(name, |process| process.signal(signal));
    }

    /// Waits for the part to answer `path` with something that satisfies `accept`.
    pub(crate) fn ready(
        &self,
        part: &str,
        port: u16,
        path: &str,
        accept: impl Fn(&Value) -> bool,
    ) -> anyhow::Result<Value> {
        let answer = || {
            http()
                .get(format!("{}/{path}", url(port)))
                .send()?
                .json::<Value>()
        };
        let ended = || self.with_process(part, |process| !matches!(process.0.try_wait(), Ok(None)));
        let up = poll(|| match answer() {
            Ok(json) if accept(&json) => Ok(Some(json)),
            _ => ended().then_some(None).ok_or(()),
        });
        up.ok()
            .flatten()
            .with_context(|| format!("{part} did not start:\n{}", self.sandbox.log(part)))
    }

    fn member(&self, name: &str) -> &Member {
        self.members
            .iter()
            .find(|member| member.name == name)
            .unwrap()
    }

    fn parts(&self) -> MutexGuard<'_, BTreeMap<String, Part>> {
        self.parts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Prints the end of each part's log, since the files go with the cluster.
    pub fn print_logs(&self, containing: &str) {
        for name in self.parts().keys() {
            let log = self.sandbox.log(name);
            let lines: Vec<_> = log
                .lines()
                .filter(|line| line.contains(containing))
                .collect();
            let tail = if name.starts_with("perch") { 30 } else { 6 };
            eprintln!(
                "--- {name}\n{}",
                lines[lines.len().saturating_sub(tail)..].join("\n")
            );
        }
    }
}

pub(crate) fn url(port: u16) -> String {
    format!("http://{}", local(port))
}

//! More allocations than a small machine can run: a loopback server multiplies Nomad's real
//! replies for one, and the agent writes to a real Consul.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::routing::get;
use futures_util::{StreamExt, stream};
use harness::cluster::Cluster;
use harness::job::Job;
use harness::wait_until;
use serde_json::json;
use tokio::sync::watch;

use crate::stats::{Usage, row, spin};

struct Replay {
    /// The real allocation's ID, and Nomad's replies about it.
    id: String,
    allocation: String,
    services: String,
    checks: String,
    node: String,
    count: usize,
    /// Rises by one for each allocation that is stopped, from the first on.
    index: watch::Sender<usize>,
}

impl Replay {
    fn listing(&self, stopped: usize) -> String {
        let copy = |n: usize| {
            let allocation = self
                .allocation
                .replace(&self.id, &format!("{n:08x}{}", &self.id[8..]));
            if n < stopped {
                allocation.replace(
                    "\"ClientStatus\":\"running\"",
                    "\"ClientStatus\":\"complete\"",
                )
            } else {
                allocation
            }
        };
        format!("[{}]", Vec::from_iter((0..self.count).map(copy)).join(","))
    }
}

pub fn thousand() {
    for (count, template) in [(100, 0), (1000, 0), (1000, 100_000)] {
        let (cluster, name) = (Cluster::start().unwrap(), "web");
        cluster.kill_traefik();
        let job = Job::new(name).on("a").group(|group| {
            group["Tasks"][0]["Templates"] = json!([{
                "EmbeddedTmpl": "x\n".repeat(template / 2 + 1),
                "DestPath": "local/x",
            }]);
        });
        cluster.nomad.deploy(&job);
        let (id, node) = (
            cluster.nomad.live(name).remove(0).id,
            cluster.nomad.node_id("a"),
        );
        let get = |path: String| cluster.nomad.get(&path).to_string();
        let replay = Arc::new(Replay {
            // Consul would spend the machine on a thousand checks a second.
            allocation: get(format!("allocation/{id}"))
                .replace("\"Interval\":1000000000,", "\"Interval\":3600000000000,"),
            services: get(format!("allocation/{id}/services")),
            checks: get(format!("client/allocation/{id}/checks")),
            node: get(format!("node/{node}")),
            index: watch::Sender::new(1),
            count,
            id,
        });
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let address = listener.local_addr().unwrap().to_string();
        runtime.spawn(axum::serve(listener, app().with_state(replay.clone())).into_future());

        let logged = |message: &str| {
            cluster
                .agent_log("a")
                .iter()
                .filter(|line| line["message"] == message)
                .count()
        };
        let writes = || logged("registered") + logged("deregistered");
        cluster.launch_perch_agent("a", &["--nomad-addr", &address, "--node-id", &node]);
        wait_until("the first sync", || logged("in sync") == 1);
        std::thread::sleep(Duration::from_secs(1));

        let usage = Usage::of(&cluster, "perch-a");
        let (cpu, before) = (usage.cpu(), writes());
        replay.index.send_replace(2);
        let size = cluster.sandbox.log("perch-a").len();
        spin(Instant::now(), || {
            cluster.sandbox.log("perch-a").len() > size
        });
        std::thread::sleep(Duration::from_secs(1));
        let label = format!(
            "{count} replayed instances{}",
            if template > 0 {
                ", each with a 100 KB template"
            } else {
                ""
            }
        );
        row(
            &format!("Agent's peak memory, {label}"),
            usage.peak_memory(),
            "",
        );
        row(
            "The same: one change",
            format!(
                "{} written, {} ms of CPU",
                writes() - before,
                (usage.cpu() - cpu).as_millis()
            ),
            "",
        );
    }
}

fn app() -> axum::Router<Arc<Replay>> {
    type Shared = State<Arc<Replay>>;
    let listing = async |State(replay): Shared, RawQuery(query): RawQuery| {
        let seen = query
            .unwrap_or_default()
            .split('&')
            .find_map(|pair| pair.strip_prefix("index=")?.parse().ok())
            .unwrap_or(0);
        let index = *replay
            .index
            .subscribe()
            .wait_for(|&index| index > seen)
            .await
            .unwrap();
        (
            [("X-Nomad-Index", index.to_string())],
            replay.listing(index - 1),
        )
    };
    let services =
        async |State(replay): Shared, Path(id): Path<String>| match id.ends_with(&replay.id[8..]) {
            true => (
                StatusCode::OK,
                [("X-Nomad-KnownLeader", "true")],
                replay.services.replace(&replay.id, &id),
            ),
            false => (
                StatusCode::NOT_FOUND,
                [("X-Nomad-KnownLeader", "true")],
                "allocation not found".into(),
            ),
        };
    let heartbeat = async || {
        Body::from_stream(stream::iter([Ok::<_, Infallible>("{}\n")]).chain(stream::pending()))
    };
    axum::Router::new()
        .route(
            "/v1/node/{id}",
            get(async |State(replay): Shared| replay.node.clone()),
        )
        .route("/v1/node/{id}/allocations", get(listing))
        .route("/v1/allocation/{id}/services", get(services))
        .route(
            "/v1/client/allocation/{id}/checks",
            get(async |State(replay): Shared| replay.checks.clone()),
        )
        .route("/v1/event/stream", get(heartbeat))
}

//! A canary release on a real local cluster, with the jobs in `deploy/`.

use anyhow::ensure;
use clap::Parser;
use harness::balancers::Traefik;
use harness::cluster::Cluster;
use harness::load::Route;
use harness::programs::built;
use harness::{repository, wait_for};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

/// Release a canary on a local Nomad, Consul and Traefik, and count what happens to the requests
#[derive(Parser)]
#[command(name = "cargo demo", bin_name = "cargo demo")]
struct Args {
    /// Keep the cluster up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    step("Starting Nomad, Consul and Traefik on loopback, and the perch agent on both nodes");
    let cluster = Cluster::start()?;
    cluster.run_agent_job();
    let (nomad, web) = (&cluster.nomad, Route::new(&cluster.traefik.web, "web"));
    let workload = built("workload")?;
    let job = |version| {
        let variables = json!({ "command": workload, "version": version });
        nomad.parse(&repository("deploy/example.nomad.hcl"), &variables)
    };

    step("Deploying v1");
    nomad.deploy(&job("v1"));
    web.await_only("v1");
    show_names(&cluster);

    step("Deploying v2 as a canary");
    let load = web.load();
    nomad.deploy_canaries(&job("v2"));
    Route::new(&cluster.traefik.web, "web-canary").await_only("v2");
    show_names(&cluster);

    let Traefik { web: url, api, .. } = &cluster.traefik;
    for percent in ["10", "50"] {
        step(&format!("Giving the canary {percent}%"));
        perch(&cluster, &["split", "web", percent, "--traefik-api", api])?;
        // The steady load takes turns in Traefik's rotation too, so the count is not exact.
        perch(
            &cluster,
            &[
                "verify",
                url,
                "--host",
                &web.host,
                "--rate",
                "1000",
                "--requests",
                "3000",
                "--expect",
                &format!("v2={percent}"),
            ],
        )?;
    }

    step("Promoting under load");
    nomad.promote("web");
    nomad.await_success("web");
    nomad.await_stopped("web");
    wait_for(
        "the canary name to empty",
        || cluster.consul.instances("web-canary"),
        Vec::is_empty,
    );
    show_names(&cluster);

    step("Requests through Traefik, none retried");
    let tally = load.finish();
    for (version, count) in &tally.versions {
        println!("  {version:<7}{count:>6}");
    }
    println!("  failed {:>6}", tally.failed());
    ensure!(tally.failed() == 0, "requests failed: {:?}", tally.failures);

    step("Releasing v3, which passes its health check and fails one request in five");
    let load = web.load();
    let variables = [
        format!("command={}", workload.display()),
        "version=v3".into(),
        "env={ FAIL_PERCENT = 20 }".into(),
    ];
    let mut deploy = cluster.perch("server");
    deploy
        .arg("deploy")
        .arg(repository("deploy/example.nomad.hcl"))
        .args(variables.iter().flat_map(|variable| ["--var", variable]));
    let steps = [
        "--steps",
        "10,50",
        "--step-time",
        "10s",
        "--probe",
        "/",
        "--drain",
        "1s",
    ];
    println!(
        "$ perch deploy deploy/example.nomad.hcl --var version=v3 {}",
        steps.join(" ")
    );
    ensure!(
        deploy.args(steps).status()?.code() == Some(1),
        "the bad release was not rolled back"
    );
    let tally = load.finish();
    println!(
        "  meanwhile v2 answered {} of {} requests",
        tally.count("v2"),
        tally.total()
    );
    ensure!(
        tally.count("v2") == tally.total(),
        "the bad release got traffic: {tally:?}"
    );

    if args.keep {
        keep(&cluster)?;
    }
    Ok(())
}

fn perch(cluster: &Cluster, args: &[&str]) -> anyhow::Result<()> {
    println!("$ perch {}", args.join(" "));
    ensure!(
        cluster.perch("server").args(args).status()?.success(),
        "perch {} failed",
        args[0]
    );
    Ok(())
}

fn step(title: &str) {
    println!("==> {title}");
}

fn show_names(cluster: &Cluster) {
    for name in ["web", "web-canary"] {
        let instances = cluster.consul.instances(name);
        if instances.is_empty() {
            println!("  {name:<11} none");
        }
        for instance in instances {
            let health = if instance.is_passing() {
                "passing"
            } else {
                "critical"
            };
            let (version, node) = (&instance.meta["version"], &instance.node);
            println!(
                "  {name:<11} {version}  node {node}  {}:{}  {health}",
                instance.address, instance.port
            );
        }
    }
}

fn keep(cluster: &Cluster) -> anyhow::Result<()> {
    let (perch, nomad) = (built("perch")?, harness::programs::NOMAD.locate()?);
    let [perch, nomad] = [&perch, &nomad].map(|binary| binary.parent().unwrap_or(binary).display());
    step("The cluster stays up. To play with it:");
    println!(
        "  export NOMAD_ADDR={} CONSUL_HTTP_ADDR={}",
        cluster.nomad.url, cluster.consul.url
    );
    println!("  export PATH=\"{perch}:{nomad}:$PATH\"");
    println!(
        "  perch deploy deploy/example.nomad.hcl --var command=\"{perch}/workload\" --var \
         version=v4"
    );
    println!("  curl -H 'Host: web.example.test' {}", cluster.traefik.web);
    println!(
        "  Traefik's dashboard is at {}/dashboard/",
        cluster.traefik.api
    );
    println!("  Logs are in {}", cluster.sandbox.dir().display());
    tokio::runtime::Runtime::new()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        step("Ctrl-C removes everything");
        interrupt.recv().await;
        Ok(())
    })
}

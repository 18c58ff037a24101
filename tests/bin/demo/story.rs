//! What the demo does to the example job, under load from its first step to its last.

use std::collections::BTreeSet;

use anyhow::ensure;
use harness::balancers::Traefik;
use harness::cluster::Cluster;
use harness::docker::IMAGE;
use harness::load::{Load, Route};
use harness::programs::NOMAD;
use harness::wait_for;
use serde_json::json;

/// In the sandbox, which is where the commands run.
pub const JOB_FILE: &str = "web.nomad.hcl";

const POLICY: [&str; 2] = [r#"perch_steps = "10,50""#, r#"perch_probe = "/""#];

/// `page` is the address for the controller to listen on.
pub fn tell(cluster: &Cluster, page: &str) -> anyhow::Result<()> {
    let (example, web) = (cluster.example(), Route::new(&cluster.traefik.web, "web"));
    let (added, original): (Vec<_>, Vec<_>) = example.lines().partition(|line| {
        let key = line.trim_start();
        key.starts_with("perch") || key.starts_with("canary_tags")
    });

    step("v1 is live, and its job knows nothing of perch");
    let file = cluster.sandbox.write(JOB_FILE, original.join("\n"));
    let variables = json!({ "image": IMAGE, "version": "v1" });
    cluster
        .nomad
        .deploy(&cluster.nomad.parse(&file, &variables));
    web.await_only("v1");
    let load = web.load();
    show_names(cluster, &["web"]);

    step("Adopting it");
    for line in added {
        println!("  + {}", line.split(" #").next().unwrap_or(line).trim());
    }
    cluster.sandbox.write(JOB_FILE, &example);
    adopt(cluster)?;
    release(cluster, &web, &load)?;
    release_a_bad_version(cluster, page)?;

    step("Requests through Traefik from start to end, none retried");
    let tally = load.finish();
    for version in ["v1", "v2", "v3"] {
        println!("  {version:<7}{:>6}", tally.count(version));
    }
    println!("  failed {:>6}", tally.failed());
    ensure!(tally.failed() == 0, "requests failed: {:?}", tally.failures);
    ensure!(tally.count("v3") == 0, "the bad release got traffic");
    Ok(())
}

fn adopt(cluster: &Cluster) -> anyhow::Result<()> {
    let allocations = || {
        let all = cluster.nomad.allocations("web");
        BTreeSet::from_iter(all.into_iter().map(|alloc| alloc.id))
    };
    let before = allocations();
    perch(cluster, &format!("deploy {JOB_FILE} --var version=v1"), 0)?;
    ensure!(allocations() == before, "the update was not in place");
    println!("  the same {} allocations run on", before.len());
    Ok(())
}

fn release(cluster: &Cluster, web: &Route, load: &Load) -> anyhow::Result<()> {
    step("Deploying v2 as a canary");
    perch(cluster, &format!("deploy {JOB_FILE} --var version=v2"), 0)?;
    show_names(cluster, &["web-stable", "web-canary"]);
    load.run_for(300);
    ensure!(load.so_far().count("v2") == 0, "the canary got traffic");
    println!(
        "  the canary has had none of {} requests",
        load.so_far().total()
    );

    let (Traefik { web: url, api, .. }, host) = (&cluster.traefik, &web.host);
    for percent in [10, 50] {
        step(&format!("Giving the canary {percent}%"));
        perch(
            cluster,
            &format!("split web {percent} --traefik-api {api}"),
            0,
        )?;
        // The steady load takes turns in Traefik's rotation too, so the count is not exact.
        let test = format!("--rate 1000 --requests 3000 --expect v2={percent}");
        perch(cluster, &format!("verify {url} --host {host} {test}"), 0)?;
    }

    step("Promoting");
    perch(cluster, "promote web", 0)?;
    cluster.nomad.await_stopped("web");
    wait_for(
        "the canary name to empty",
        || cluster.consul.instances("web-canary"),
        Vec::is_empty,
    );
    show_names(cluster, &["web-stable", "web-canary"]);
    Ok(())
}

fn release_a_bad_version(cluster: &Cluster, page: &str) -> anyhow::Result<()> {
    step("Starting the controller, and giving the job a policy");
    cluster.launch_controller("perch-controller", &["--listen", page, "--drain", "1s"]);
    POLICY.iter().for_each(|line| println!("  + {line}"));
    let policy = format!("meta {{\n        {}", POLICY.join("\n        "));
    let job = cluster.example().replacen("meta {", &policy, 1);
    cluster.sandbox.write(JOB_FILE, job);

    step(
        "Submitting v3 with Nomad alone. It passes its health check and fails one request in five",
    );
    let args = format!("job run -detach -var version=v3 -var env={{FAIL_PERCENT=20}} {JOB_FILE}");
    println!("$ nomad {args}");
    let mut nomad = cluster.against("server", NOMAD.locate()?);
    nomad.env("NOMAD_VAR_image", IMAGE).args(args.split(' '));
    let submitted = nomad.output()?;
    let said = String::from_utf8_lossy(&submitted.stderr);
    ensure!(submitted.status.success(), "nomad failed: {said}");
    perch(cluster, "wait web", 1)?;

    let task = || cluster.nomad.get("job/web")["TaskGroups"][0]["Tasks"][0].take();
    wait_for("the revert", task, |task| task["Env"]["VERSION"] == "v2");
    println!("  the job in Nomad is v2 again");
    Ok(())
}

/// Shows and runs a command, which must exit with `code`.
fn perch(cluster: &Cluster, args: &str, code: i32) -> anyhow::Result<()> {
    println!("$ perch {args}");
    let mut command = cluster.perch("server");
    command.env("NOMAD_VAR_image", IMAGE).args(args.split(' '));
    let status = command.status()?;
    ensure!(
        status.code() == Some(code),
        "perch ended with {status}, not {code}"
    );
    Ok(())
}

pub fn step(title: &str) {
    println!("==> {title}");
}

fn show_names(cluster: &Cluster, names: &[&str]) {
    for name in names {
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

//! What Traefik's metrics and an analysis file can tell about a step.

use harness::job::{Job, service};
use harness::load::Load;
use serde_json::{Value, json};

use crate::run::Run;
use crate::stage::Stage;

/// Deploys `job` and puts it under load. Returns the URL of a Prometheus that sees that.
fn serving(stage: &Stage, job: &Job) -> (String, Load) {
    let prometheus = stage.launch_prometheus().unwrap();
    stage.nomad.deploy(job);
    stage.route().await_only("v1");
    (prometheus, stage.route().load())
}

/// With a proxy in the environment that refuses every connection.
fn deploy(stage: &Stage, job: &Job, prometheus: &str, args: &[&str]) -> Run {
    Run::of(
        stage
            .perch("server")
            .args(["deploy", &stage.file(job), "--json", "--timeout", "3m"])
            .args(["--traefik-api", &stage.traefik.api, "--drain", "1s"])
            .args(["--prometheus", prometheus, "--hold", "1m"])
            .args(["--min-requests", "40"])
            .args(args)
            .env("HTTP_PROXY", format!("http://127.0.0.1:{}", stage.port()))
            .env("NO_PROXY", ""),
    )
}

fn with_service(job: Job, name: &str, tags: &[&str]) -> Job {
    let mut added = service(name);
    added["Tags"] = json!(tags);
    job.group(|group| group["Services"].as_array_mut().unwrap().push(added))
}

#[test]
fn a_step_at_100_percent_is_judged_and_services_without_metrics_are_left_out() {
    let stage = Stage::shared("metered");
    let job = stage.job().shutdown_delay(1);
    let job = with_service(
        job,
        "metered-fabio",
        &["urlprefix-metered-fabio.example.test/"],
    );
    let tcp = [
        "traefik.tcp.routers.metered-tcp.rule=HostSNI(`metered-tcp.example.test`)",
        "traefik.tcp.routers.metered-tcp.tls.passthrough=true",
    ];
    let job = with_service(job, "metered-tcp", &tcp);
    let (prometheus, _load) = serving(&stage, &job);

    // With no earlier step, the comparison is with what Prometheus has from before.
    let bad = job.version("bad").env("FAIL_PERCENT", "50");
    deploy(
        &stage,
        &bad,
        &prometheus,
        &["--steps", "100", "--step-time", "1m"],
    )
    .exits(1)
    .prints("against the promoted instances before this step: canaries fail")
    .result("failed");

    let args = ["--steps", "50,100", "--step-time", "3s", "--no-promote"];
    let json = deploy(&stage, &job.version("v2"), &prometheus, &args)
        .exits(0)
        .warns("Traefik routes no HTTP requests to metered-fabio, metered-tcp")
        .result("ready");
    let [half, all] = [0, 1].map(|step| &json["steps"][step]["evidence"]);
    assert_eq!(all.as_array().map(Vec::len), Some(1), "{all}");
    assert_eq!(all[0]["stable"], half[0]["stable"]);
}

#[test]
fn the_manuals_query_sees_a_canarys_errors_and_webhooks_use_no_proxy() {
    let manual = std::fs::read_to_string(harness::repository("docs/steps.md")).unwrap();
    let example = manual.split("```hcl\n").nth(1).unwrap();
    let query = example.split("command ").next().unwrap();
    for (name, through_file) in [("queried", false), ("queried-file", true)] {
        let stage = Stage::shared(name);
        let job = stage.job().shutdown_delay(1);
        let job = if through_file { job.by_share() } else { job };
        let (prometheus, _load) = serving(&stage, &job);
        let url = Value::from(format!("{}/no-such-hook", stage.traefik.api));
        let analysis = format!("{query}webhook {{ url = {url} }}");
        let analysis = stage.sandbox.write(&format!("{name}.hcl"), analysis);
        let args = [
            "--steps=50",
            "--step-time=8s",
            "--no-traefik-metrics",
            "--analysis",
            analysis.to_str().unwrap(),
        ];
        let bad = job.version("bad").env("FAIL_PERCENT", "100");
        deploy(&stage, &bad, &prometheus, &args)
            .exits(1)
            .prints("is above the max of 10")
            .warns("it answered 404")
            .result("failed");
    }
}

//! What is registered for each kind of service.

use harness::consul::Instance;
use harness::job::{SECOND, router, service};
use harness::load::Route;
use harness::wait_for;
use serde_json::json;

use crate::stage::Stage;

#[test]
fn the_consul_provider_keeps_its_name_and_gains_two() {
    let stage = Stage::shared("native");
    let job = stage
        .job()
        .provider("consul")
        .tag("blue")
        .tag(&format!("perch:{}", router("native-stable")));
    stage.nomad.deploy(&job.clone().on("a"));
    let old = stage.live();
    let new = stage.nomad.deploy_canaries(&job.version("v2").on("b"));

    assert_eq!(
        stage.await_entries("native-stable", &old)[0].tags,
        ["blue", &router("native-stable")]
    );
    let mut tags = stage.await_entries("native-canary", &new).remove(0).tags;
    tags.retain(|tag| !tag.starts_with("traefik.http.services.native-canary_"));
    assert_eq!(tags, ["blue"]);
    let native = stage.consul.instances("native");
    assert_eq!(native.len(), 2);
    assert!(
        native
            .iter()
            .all(|instance| instance.id.starts_with("_nomad-task-"))
    );

    let route = Route::new(&stage.traefik.web, "native-stable");
    route.await_only("v1");
    let load = route.load();
    stage.promote();
    stage.await_rollout();
    stage.await_entries("native-stable", &new);
    stage.await_entries("native-canary", &[]);
    load.assert_lossless(&["v1", "v2"]);
}

#[test]
fn group_and_task_services_sit_side_by_side_and_others_are_left_alone() {
    let stage = Stage::shared("several");
    let job = stage.job().group(|group| {
        let (mut of_task, mut unmanaged) = (service("several-task"), service("several-unmanaged"));
        of_task["Name"] = json!("several-${COLOUR}");
        of_task["Meta"]["perch_canary_name"] = json!("several-next");
        unmanaged["Meta"] = json!({ "perch_name": "several-unmanaged" });
        group["Tasks"][0]["Services"] = json!([of_task]);
        group["Tasks"][0]["Env"]["COLOUR"] = json!("task");
        group["Services"].as_array_mut().unwrap().push(unmanaged);
    });
    stage.nomad.deploy(&job.clone().on("a"));
    let old = stage.live();
    let new = stage.nomad.deploy_canaries(&job.version("v2").on("b"));
    stage.await_exactly(1, 1);
    stage.await_entries("several-task", &old);
    stage.await_entries("several-next", &new);

    let route = Route::new(&stage.traefik.web, "several-task");
    route.await_only("v1");
    let load = route.load();
    stage.promote();
    stage.await_rollout();
    stage.await_entries("several-task", &new);
    stage.await_entries("several-next", &[]);
    load.assert_lossless(&["v1", "v2"]);
    assert_eq!(stage.consul.instances("several-unmanaged"), []);
}

#[test]
fn perch_instances_registers_only_those_instances() {
    let stage = Stage::shared("only");
    let modes = ["promoted", "canary", "all"];
    let job = stage.job().group(|group| {
        let block = |mode| {
            let mut block = service(&format!("only-{mode}"));
            block["Meta"]["perch_instances"] = json!(mode);
            block
        };
        group["Services"] = json!(modes.map(block));
    });
    stage.nomad.deploy(&job);
    let old = stage.live();
    let new = stage.nomad.deploy_canaries(&job.version("v2"));
    stage.await_entries("only-promoted", &old);
    stage.await_entries("only-canary", &new);
    stage.await_entries("only-all", &stage.live());

    let recording = stage.consul.record("only-promoted");
    stage.promote();
    stage.await_entries("only-promoted", &new);
    stage.await_entries("only-canary", &[]);
    assert_eq!(
        stage.await_entries("only-all", &new)[0].meta["perch-role"],
        "stable"
    );
    assert!(
        recording
            .finish()
            .iter()
            .flatten()
            .all(Instance::is_passing)
    );
}

#[test]
fn variables_expand_to_what_nomad_makes_of_them() {
    let variables = "\
        NOMAD_ALLOC_ID NOMAD_SHORT_ALLOC_ID NOMAD_ALLOC_NAME NOMAD_ALLOC_INDEX NOMAD_JOB_ID \
        NOMAD_JOB_NAME NOMAD_GROUP_NAME NOMAD_TASK_NAME NOMAD_NAMESPACE NOMAD_REGION NOMAD_DC \
        NOMAD_META_rack_id NOMAD_META_RACK_ID NOMAD_IP_http NOMAD_PORT_http NOMAD_ADDR_http \
        NOMAD_HOST_IP_http NOMAD_HOST_PORT_http NOMAD_HOST_ADDR_http NOMAD_ALLOC_PORT_http \
        NOMAD_PORT_side_door NOMAD_HOST_PORT_side_door node.unique.id node.unique.name \
        node.datacenter node.region node.class node.pool attr.kernel.name meta.consul";
    let text: String = variables
        .split_whitespace()
        .map(|name| format!("${{{name}}}|"))
        .collect();
    let stage = Stage::shared("expanded");
    // Nomad expands the tag, and perch the meta value.
    let job = stage.job().tag(&text).meta("all", &text).group(|group| {
        group["Meta"] = json!({ "rack-id": "${node.unique.name}7", "probe": "health" });
        group["Networks"][0]["DynamicPorts"] =
            json!([{ "Label": "http" }, { "Label": "side-door", "To": 9 }]);
        group["Services"][0]["Checks"][0]["Path"] = json!("/${NOMAD_META_probe}");
        group["Tasks"][0]["Services"] = group["Services"].take();
    });
    stage.nomad.deploy(&job);
    let (entries, _) = stage.await_exactly(1, 0);
    assert_eq!(entries[0].meta["all"], entries[0].tags[1]);
    assert!(!entries[0].tags[1].contains('$'));
    // Only the agent that runs a check is sure to have its latest output.
    let (consul, check) = (
        stage.consul_on(&entries[0].node),
        format!("{}:1", entries[0].id),
    );
    let output = || consul.get("agent/checks")[&check]["Output"].to_string();
    wait_for("a probe of the expanded path", output, |output| {
        output.contains(&format!(":{}/health:", entries[0].port))
    });
}

#[test]
fn meta_says_whose_the_entry_is_and_canary_meta_applies_until_promotion() {
    let stage = Stage::shared("described");
    let job = stage
        .job()
        .meta("track", "live")
        .service(|service| service["CanaryMeta"] = json!({ "track": "next" }));
    stage.nomad.deploy(&job);
    let canary = stage.nomad.deploy_canaries(&job.version("v2")).remove(0);
    let entry = stage.await_exactly(1, 1).1.remove(0);
    assert!(
        entry
            .id
            .starts_with(&format!("perch-{}-canary-", canary.id))
    );
    assert!(!entry.meta.contains_key("perch") && !entry.meta.contains_key("perch_grace"));
    for (key, value) in [
        ("track", "next"),
        ("perch-format", "1"),
        ("perch-role", "canary"),
        ("perch-namespace", "default"),
        ("perch-job", "described"),
        ("perch-group", "app"),
        ("perch-version", "1"),
        ("perch-node", &stage.nomad.node_id(&canary.node)),
    ] {
        assert_eq!(entry.meta[key], value, "{key}");
    }
    stage.promote();
    assert_eq!(stage.await_exactly(1, 0).0[0].meta["track"], "live");
}

#[test]
fn an_ipv6_instance_is_checked_and_routed() {
    let stage = Stage::shared("six");
    stage.nomad.deploy(&stage.job().group(|group| {
        group["Networks"][0]["DynamicPorts"][0]["HostNetwork"] = json!("v6");
        let tcp =
            json!({ "Name": "tcp", "Type": "tcp", "Interval": SECOND, "Timeout": 5 * SECOND });
        group["Services"][0]["Checks"]
            .as_array_mut()
            .unwrap()
            .push(tcp);
    }));
    let (entries, _) = stage.await_exactly(1, 0);
    assert_eq!((&*entries[0].address, entries[0].checks.len()), ("::1", 2));
    stage.route().await_only("v1");
}

#[test]
fn a_script_check_is_followed() {
    let stage = Stage::shared("scripted");
    let verdict = stage.sandbox.write("scripted-is-well", "");
    stage
        .nomad
        .submit(&stage.job().provider("consul").service(|service| {
            service["Checks"] = json!([{
                "Name": "script", "Type": "script", "TaskName": "server", "Command": "/bin/sh",
                "Args": [
                    "-c",
                    "test -e \"$0\" || exit 2",
                    verdict,
                ], "Interval": SECOND, "Timeout": 5 * SECOND,
            }]);
        }));
    let look = || stage.consul.instances("scripted-stable");
    wait_for("a passing script", look, |now| {
        now.iter().any(Instance::is_passing)
    });
    std::fs::remove_file(verdict).unwrap();
    let failing = wait_for("a failing script", look, |now| {
        now[0].checks["script"] == "critical"
    });
    assert_eq!(failing[0].checks["listening"], "passing");
}

#[test]
fn a_grpc_check_is_run_by_consul() {
    let stage = Stage::shared("grpc");
    stage
        .nomad
        .submit(&stage.job().on("a").provider("consul").service(|service| {
            service["Checks"] = json!([{
                "Type": "grpc",
                "GRPCService": "cart",
                "Interval": SECOND,
                "Timeout": SECOND,
            }]);
        }));
    let entries = wait_for(
        "the entry",
        || stage.consul.instances("grpc-stable"),
        |now| !now.is_empty(),
    );
    // The workload speaks no gRPC, and only a real probe can find that out.
    let look = || stage.consul_on("a").get("agent/checks")[format!("{}:1", entries[0].id)].take();
    let check = wait_for("a probe", look, |check| check["Output"] != "");
    assert_eq!([&check["Type"], &check["Status"]], ["grpc", "critical"]);
}

#[test]
fn allocations_without_a_deployment_or_a_network_are_read_like_any_other() {
    let stage = Stage::shared("undeployed");
    let job = stage.job().on("a").add_group("bare", "").on("a");
    let mut job = job
        .env("NOMAD_ADDR_http", "127.0.0.1:0")
        .group(|group| (group["Networks"], group["Services"]) = (json!([]), json!([])));
    // Large enough that the listing is parsed in several pieces.
    job.0["TaskGroups"][0]["Tasks"][0]["Templates"] =
        json!([{ "EmbeddedTmpl": "x\n".repeat(200_000), "DestPath": "local/x" }]);
    job.0["Type"] = json!("batch");
    job.0["TaskGroups"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|group| group["Update"] = json!(null));
    stage.nomad.submit(&job);
    let live = wait_for("both allocations", || stage.live(), |live| live.len() == 2);
    stage.await_entries(
        "undeployed",
        &live
            .into_iter()
            .filter(|alloc| alloc.group == "app")
            .collect::<Vec<_>>(),
    );
}

#[test]
fn a_job_id_with_awkward_characters_is_followed() {
    let stage = Stage::shared("awkward");
    let mut job = stage.job();
    job.0["ID"] = json!("awkward:a&b?c#d%");
    stage.nomad.post("jobs", json!({ "Job": job.0 }));
    let entries = wait_for(
        "the entry",
        || stage.consul.instances("awkward"),
        |now| now.iter().any(Instance::is_passing),
    );
    assert_eq!(entries[0].meta["perch-job"], job.id());
    stage.nomad.stop("awkward:a&b%3Fc%23d%25");
    stage.await_entries("awkward", &[]);
    let removal = |lines: &Vec<serde_json::Value>| {
        lines.iter().any(|line| {
            line["service"] == "awkward" && line["reason"] == "Nomad is stopping the allocation"
        })
    };
    wait_for(
        "a drain before the end",
        || stage.logged("deregistered"),
        removal,
    );
}

//! What entries hold, and how they follow changes to the job.

use super::world::*;
use crate::model::{AddressMode, Probe, Scope, ServiceSpec};
use crate::reconcile::{Reason, Write};

fn probes(agent: &Agent) -> Vec<String> {
    let Write::Register(entry) = &agent.done.last().unwrap().write else {
        panic!("not a registration")
    };
    let show = |probe: &Probe| match probe {
        Probe::Http { url: text, .. }
        | Probe::Tcp(text)
        | Probe::Grpc { target: text, .. }
        | Probe::Alias(text) => text.clone(),
        Probe::Ttl => "ttl".into(),
    };
    entry
        .checks
        .iter()
        .map(|check| show(&check.probe))
        .collect()
}

/// If this has to change, `perch-format` has to as well, and the old format needs a migration.
#[test]
fn format_1_is_what_it_was() {
    let (world, ..) = single(|spec| set(spec, "team", "cart"));
    let entry = world.named("web")[0];
    let meta: Vec<_> = entry
        .meta
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    assert_eq!(entry.id, "perch-x-stable-web-27e316d7");
    assert_eq!(entry.checks[0].id, "perch-x-stable-web-27e316d7:1");
    assert_eq!(
        meta.join(" "),
        "perch-alloc=x perch-checks=77d15041 perch-format=1 perch-group=app \
         perch-instances=separate perch-job=shop perch-namespace=default perch-node=a \
         perch-role=stable perch-service=web perch-slot=27e316d7 perch-version=0 team=cart"
    );
}

#[test]
fn meta_is_interpolated_and_cannot_pose_as_perchs_own() {
    let (world, _, plan) = single(|spec| {
        spec.job_meta
            .insert("rack-id".into(), "${node.unique.name}1".into());
        set(
            spec,
            "where",
            "${NOMAD_META_RACK_ID} ${NOMAD_ADDR_http} ${NOMAD_PORT_http}",
        );
        set(spec, "perch-role", "canary");
    });
    let meta = &world.named("web")[0].meta;
    assert_eq!(meta["where"], "a1 127.0.0.1:20000 8080");
    assert_eq!(meta["perch-role"], "stable");
    assert!(only_problem(&plan).contains("perch's own"));
}

#[test]
fn what_consul_or_the_allocation_cannot_take_is_a_bad_setting() {
    type Edit = fn(&mut ServiceSpec);
    let cases: [(Edit, &str); 11] = [
        (
            |spec| spec.tags = vec![String::new(); 501],
            "the limit is 500",
        ),
        (
            |spec| spec.canary_tags = vec!["x".repeat(70_000)],
            "70000 bytes",
        ),
        (
            |spec| spec.checks = vec![spec.checks[0].clone(); 51],
            "51 checks",
        ),
        (
            |spec| set(spec, "db", "${DATABASE_URL}"),
            "${DATABASE_URL} has no value",
        ),
        (|spec| set(spec, "a.b", "c"), "meta key \"a.b\""),
        (|spec| set(spec, "long", &"x".repeat(513)), "512 bytes"),
        (
            |spec| (0..41).for_each(|n| set(spec, &format!("k{n}"), "")),
            "41 keys",
        ),
        (
            |spec| spec.checks[0].path = "//elsewhere.test/".into(),
            "leads away",
        ),
        (
            |spec| spec.checks[0].path = "http://127.0.0.1:1/".into(),
            "leads away",
        ),
        (
            |spec| spec.checks[0].port_label = "admin".into(),
            "the port \"admin\"",
        ),
        (|spec| spec.name = "w".repeat(57), "64 characters"),
    ];
    for (edit, cause) in cases {
        let (world, _, plan) = single(edit);
        assert!(
            only_problem(&plan).contains(cause),
            "{cause}: {:?}",
            plan.problems
        );
        assert!(world.entries().is_empty());
    }
}

#[test]
fn checks_ignore_an_address_that_the_job_chose() {
    for (checks, expected) in [(1, "http://127.0.0.1:20000/health"), (0, "127.0.0.1:20000")] {
        let (mut world, mut agent, _) = single(|_| {});
        world.update("x", |spec| {
            spec.custom_address = true;
            spec.checks.truncate(checks);
        });
        world.get("x").sources[0].address = "elsewhere.test".into();
        agent.settle(&mut world);
        assert_eq!(world.named("web")[0].address, "elsewhere.test");
        assert_eq!(probes(&agent), [expected]);
    }
}

#[test]
fn a_check_inside_the_network_namespace_waits_for_its_address() {
    let (mut world, mut agent, plan) =
        single(|spec| spec.checks[0].address_mode = AddressMode::AllocIpv6);
    assert!(plan.problems.is_empty() && world.entries().is_empty());
    world.modify("x", |alloc| alloc.address_ipv6 = Some("::1".into()));
    agent.settle(&mut world);
    assert_eq!(probes(&agent), ["http://[::1]:8080/health"]);
}

#[test]
fn a_script_check_is_an_alias_with_a_tcp_check_behind_it() {
    let (_, agent, _) = single(|spec| spec.checks[0].kind = "script".into());
    assert_eq!(
        probes(&agent),
        ["_nomad-task-x-group-app-web-http", "127.0.0.1:20000"]
    );
}

#[test]
fn a_name_that_only_nomad_can_expand_is_taken_from_the_source() {
    let (world, ..) = single(|spec| spec.name = "web-${COLOUR}".into());
    assert_eq!(world.entries(), ["web-colour/x"]);
}

#[test]
fn an_update_in_place_never_leaves_the_instance_unlisted_or_critical() {
    type Edit = fn(&mut ServiceSpec);
    let cases: [(Edit, &str); 4] = [
        (|spec| set(spec, "perch_name", "www"), "www/x"),
        (|spec| spec.name = "www".into(), "www/x"),
        (|spec| spec.checks[0].path = "/ready".into(), "web/x"),
        (|spec| spec.checks.push(spec.checks[0].clone()), "web/x"),
    ];
    for (edit, expected) in cases {
        let (mut world, mut agent, _) = single(|_| {});
        world.update("x", edit);
        world.get("x").health = crate::model::Health::Critical; // Nomad's new checks start pending.
        agent.settle(&mut world);
        assert_eq!(world.entries().len(), 1);
        world.get("x").register_sources();
        agent.settle(&mut world);
        assert_eq!(world.entries(), [expected]);
        assert!(matches!(agent.done[1].write, Write::Register(_)));
    }
}

#[test]
fn a_canary_yields_a_name_that_promoted_instances_hold_on_any_node() {
    let (mut world, mut a, mut b) = canary_release(&service("web"));
    world.place("other", "c", 0, false, service("web-canary"));
    Agent::on("c").settle(&mut world);
    assert!(only_problem(&b.settle(&mut world)).contains("service \"web-canary\""));
    assert_eq!(b.last_reason(), Reason::NameTaken);
    a.settle(&mut world);
    assert_eq!(world.entries(), ["web-canary/other", "web/old"]);
}

#[test]
fn a_name_outside_the_namespaces_prefix_is_refused() {
    let (mut world, mut agent) = (World::new(), Agent::on("a"));
    agent.config.scope = Scope(vec!["default=shop-".parse().unwrap()]);
    world.place("x", "a", 0, false, service("web"));
    world.place("y", "a", 0, false, service("shop-web"));
    assert!(only_problem(&agent.settle(&mut world)).contains("must start with \"shop-\""));
    assert_eq!(world.entries(), ["shop-web/y"]);
}

#[test]
fn a_group_with_too_many_services_is_refused() {
    let (mut world, mut agent, _) = single(|_| {});
    world.modify("x", |alloc| alloc.services = vec![service("web"); 201]);
    assert!(only_problem(&agent.settle(&mut world)).contains("201 services"));
}

#[test]
fn a_new_consul_token_registers_the_entries_again() {
    let (mut world, mut agent, _) = single(|_| {});
    agent.view.credential = Some("digest".into());
    agent.settle(&mut world);
    assert_eq!(
        (agent.done.len(), world.entries()),
        (2, vec!["web/x".into()])
    );
}

#[test]
fn a_source_may_go_and_return_just_after_an_update_but_not_for_long() {
    let (mut world, mut agent, _) = single(|_| {});
    world.update("x", |spec| spec.tags.push("new".into()));
    agent.settle(&mut world);
    world.get("x").sources.clear();
    agent.settle(&mut world);
    assert_eq!(world.entries(), ["web/x"]);
    world.now += 3 * SECOND;
    agent.settle(&mut world);
    assert_eq!(agent.last_reason(), Reason::Withdrawn);
}

//! Whole pools, from the tags of a job to what the load balancers are given.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::traefik::{Dialect, Document, Inputs, Memories, Traefik, render};
use super::*;
use crate::model::{
    Candidacy, CheckState, Health, Instance, Instances, JobRef, Keeper, Owner, Role, Share,
};

const RULE: &str = "traefik.http.routers.web.rule=Host(`a`)";
const MARK: &str = "traefik.consulcatalog.canary=true";

fn list(tags: &[&str]) -> Vec<String> {
    tags.iter().map(|&tag| tag.into()).collect()
}

/// The service `web` with the Consul provider, and a `perch traefik` that has announced itself.
struct Scene {
    catalog: Catalog,
    memories: Memories,
    now: Instant,
}

impl Scene {
    fn new() -> Self {
        let keeper = Instance {
            tags: Traefik::new("traefik").keeper_tags("keeper"),
            ..Instance::default()
        };
        Self {
            catalog: Catalog::from([(Keeper::NAME.into(), vec![keeper])]),
            memories: Memories::new(),
            now: Instant::now(),
        }
    }

    /// Registers Nomad's entry and perch's. The allocation's ID is also its port.
    fn place(&mut self, port: u16, version: u64, role: Role, tags: &[&str]) -> &mut Instance {
        let owner = Owner {
            role,
            alloc: port.to_string(),
            job: JobRef {
                namespace: "default".into(),
                id: "shop".into(),
            },
            group: "app".into(),
            version,
            node: "a".into(),
            service: "web".into(),
            slot: "slot".into(),
            instances: Instances::Separate,
        };
        let mut add = |id: String, name: String, tags, meta| {
            let address = "host".into();
            let entry = Instance {
                id,
                name,
                address,
                port,
                tags,
                meta,
                ..Instance::default()
            };
            self.catalog
                .entry(entry.name.clone())
                .or_default()
                .push(entry);
        };
        add(
            format!("_nomad-task-{port}-web"),
            "web".into(),
            list(tags),
            Default::default(),
        );
        let (name, off) = (format!("web-{role}"), list(&["traefik.enable=false"]));
        add(format!("perch-{port}"), name.clone(), off, owner.to_meta());
        self.catalog.get_mut(&name).unwrap().last_mut().unwrap()
    }

    /// Adds a canary at 50%, as its agent would, whose version has `next_tags`.
    fn canary(&mut self, own: &[&str], next_tags: &[&str]) -> Vec<String> {
        let share: Share = "50".parse().unwrap();
        let owner = self.place(9, 9, Role::Canary, &[MARK]).owner().unwrap();
        let applicant = Applicant {
            name: "web-canary",
            port: 9,
            deployment: "d",
            next_tags: &list(next_tags),
            share,
            shut: false,
            passing: 1,
        };
        let mut tags = list(own);
        let pool = Pool::replaced_by(&owner, &self.catalog, "web-stable").unwrap();
        Routers::default().equip(&applicant, &pool, &mut tags);
        let candidacy = Candidacy::from_meta(&BTreeMap::from(
            [
                ("deployment", "d"),
                ("stable-name", "web-stable"),
                ("share", "50"),
            ]
            .map(|(key, value)| (format!("perch-{key}"), value.to_owned())),
        ));
        let entry = &mut self.catalog.get_mut("web-canary").unwrap()[0];
        entry.meta.extend(candidacy.unwrap().to_meta());
        entry.tags.clone_from(&tags);
        tags
    }

    fn remove(&mut self, port: u16) {
        let names = self.catalog.values_mut();
        names.for_each(|entries| entries.retain(|entry| entry.port != port));
    }

    /// The HTTP part of the file, `seconds` later.
    fn after(&mut self, seconds: u64) -> Value {
        self.now += Duration::from_secs(seconds);
        let names = self.catalog.iter().map(|(name, entries)| {
            (
                name.clone(),
                entries
                    .iter()
                    .flat_map(|entry| entry.tags.clone())
                    .collect(),
            )
        });
        let inputs = Inputs {
            catalog: &self.catalog,
            names: &names.collect(),
            splits: &BTreeMap::new(),
            previous: &Document::empty(),
            memories: &self.memories,
            now: self.now,
        };
        let dialect = Dialect {
            traefik: Traefik::new("traefik"),
            version: "3.7".parse().unwrap(),
            keeper: "keeper".into(),
        };
        let rendered = render(inputs, &dialect);
        self.memories = rendered.memories;
        let text = rendered.document.to_string();
        serde_json::from_str::<Value>(text.split_once('\n').unwrap().1).unwrap()["http"].take()
    }

    /// Each router of the file with its priority, without the pool's name.
    fn routers_after(&mut self, seconds: u64) -> Vec<String> {
        let file = self.after(seconds);
        let routers = file["routers"].as_object().into_iter().flatten();
        let show = |(name, router): (&String, &Value)| {
            format!(
                "{} {}",
                name.trim_start_matches("web-stable_"),
                router["priority"]
            )
        };
        routers.map(show).collect()
    }
}

#[test]
fn a_twin_has_productions_guards_known_or_not_and_the_canarys_own_way_in() {
    let option = |option: &str| format!("traefik.http.services.shop.{option}");
    let old = [
        "shield=on",
        "loadbalancer.server.port=1",
        "loadbalancer.healthcheck.path=/old",
    ]
    .map(option);
    let new = [
        "loadbalancer.server.scheme=https",
        "loadbalancer.sticky=true",
    ]
    .map(option);
    let mut scene = Scene::new();
    scene.place(
        1,
        0,
        Role::Stable,
        &[RULE, "traefik.enable=true", &old[0], &old[1], &old[2]],
    );
    let tags = scene.canary(&["traefik.enable=false"], &[&new[0], &new[1]]);
    let twin = tags
        .iter()
        .filter_map(|tag| tag.strip_prefix("traefik.http.services.web-canary_shop."));
    assert_eq!(
        Vec::from_iter(twin),
        [
            "loadbalancer.server.port=9",
            "loadbalancer.server.scheme=https",
            "shield=on"
        ]
    );
    assert_eq!(tags[0], "traefik.enable=true");
}

#[test]
fn shutting_leaves_a_canary_its_own_routes_and_two_services_that_lead_nowhere() {
    let own = [
        "traefik.http.routers.next.rule=Host(`b`)",
        "urlprefix-b/ weight=0.5",
    ];
    let mut scene = Scene::new();
    scene.place(1, 0, Role::Stable, &[RULE, "urlprefix-a/"]);
    let mut tags = scene.canary(&own, &[RULE]);
    assert!(tags.contains(&"urlprefix-a/ weight=0.5".into()));
    Routers::default().shut("web-canary", &list(&own), &mut tags);
    let names = tags[2..].iter().map(|tag| tag.split('.').nth(3).unwrap());
    let names = Vec::from_iter(names.map(|name| name.replace(|c: char| c.is_ascii_hexdigit(), "")));
    assert_eq!(tags[..2], own);
    assert_eq!(names, ["nxt", "w-nry", "w-nry_", "w-nry__shut"]);
}

#[test]
fn an_overlay_ends_when_productions_tags_change_before_the_canarys_entry_does() {
    let mut scene = Scene::new();
    scene.place(1, 0, Role::Stable, &[RULE]);
    scene.canary(&[], &[RULE]);
    assert_eq!(
        scene.routers_after(0),
        ["reserve_web 8", "share_web 10", "standby_web 8"]
    );
    scene.catalog.get_mut("web").unwrap()[0]
        .tags
        .push("traefik.http.routers.web.middlewares=a@file".into());
    assert_eq!(scene.routers_after(0), ["fallback_web 8"]);
}

#[test]
fn promoted_canaries_keep_their_share_only_at_100_with_one_for_every_instance() {
    for (share, swaps, kept) in [
        ("100", "1", true),
        ("100", "", false),
        ("100", "2", false),
        ("99", "1", false),
    ] {
        let mut scene = Scene::new();
        scene.place(1, 0, Role::Stable, &[RULE]);
        scene.canary(&[], &[RULE]);
        let meta = &mut scene.catalog.get_mut("web-canary").unwrap()[0].meta;
        meta.insert("perch-share".into(), share.into());
        meta.insert(Candidacy::SWAPS_KEY.into(), swaps.into());
        scene.catalog.get_mut("web").unwrap().pop();
        scene.place(9, 10, Role::Stable, &[RULE]);
        let is_kept = |scene: &mut Scene| {
            let file = scene.after(0);
            let child = &file["services"]["web"]["weighted"]["services"][0]["name"];
            let overlay = &file["routers"]["web-stable_share_web"];
            [child != "web@consulcatalog", overlay.is_object()]
        };
        assert_eq!(is_kept(&mut scene), [kept; 2], "{share} {swaps}");
        scene.remove(1);
        assert_eq!(is_kept(&mut scene), [kept; 2], "{share} {swaps}");

        let newer = scene.place(11, 11, Role::Canary, &[MARK]);
        let meta = [
            ("deployment", "e"),
            ("stable-name", "web-stable"),
            ("share", "0"),
        ];
        newer
            .meta
            .extend(meta.map(|(key, value)| (format!("perch-{key}"), value.into())));
        assert_eq!(is_kept(&mut scene), [false; 2], "{share} {swaps}");
    }
}

#[test]
fn an_overlay_leaves_to_its_neighbours_what_they_would_have_won() {
    let neighbour = |name: &str, options: &[&str]| {
        let tag = |option: &&str| format!("traefik.http.routers.{name}.{option}");
        let entry = Instance {
            tags: options.iter().map(tag).collect(),
            ..Instance::default()
        };
        (name.to_owned(), vec![entry])
    };
    let mut scene = Scene::new();
    scene.place(
        1,
        0,
        Role::Stable,
        &[RULE, "traefik.http.routers.web.entrypoints=web"],
    );
    scene.catalog.extend([
        neighbour("tied", &["rule=Path(`/x`)"]),
        neighbour("higher", &["rule=Path(`/long`)"]),
        neighbour("lower", &["rule=Path(`/y`)", "priority=8"]),
        neighbour("other-host", &["rule=Host(`bb`)"]),
        neighbour("other-door", &["rule=Path(`/z`)", "entrypoints=admin"]),
    ]);
    scene.canary(&[], &[RULE]);
    let rule = &scene.after(0)["routers"]["web-stable_share_web"]["rule"];
    assert_eq!(rule, "(Host(`a`)) && !(Path(`/x`))");

    scene.catalog.extend([neighbour(
        "strict",
        &["rule=Path(`/t`)", "tls.options=mtls@file"],
    )]);
    assert_eq!(scene.routers_after(0), ["reserve_web 8", "standby_web 8"]);
}

#[test]
fn a_cover_comes_with_a_warning_rises_while_versions_differ_and_lingers() {
    let mut scene = Scene::new();
    scene.place(
        1,
        0,
        Role::Stable,
        &[RULE, "traefik.http.routers.web.priority=50"],
    );
    assert!(scene.routers_after(0).is_empty());
    scene.place(2, 1, Role::Stable, &[RULE]);
    let critical = CheckState {
        id: "c".into(),
        health: Health::Critical,
        output: String::new(),
    };
    scene.catalog.get_mut("web").unwrap()[1]
        .checks
        .push(critical);
    assert_eq!(scene.routers_after(0), ["fallback_web 49"]);

    scene.catalog.get_mut("web").unwrap()[1].checks.clear();
    assert_eq!(
        scene.routers_after(600),
        ["cover0_web 52", "cover1_web 51", "fallback_web 8"]
    );
    assert_eq!(
        scene.after(0)["services"]["web-stable_cover1_web_0"]["loadBalancer"]["servers"],
        json!([{ "url": "http://host:1" }, { "url": "http://host:2" }])
    );
    scene.remove(1);
    assert_eq!(scene.routers_after(0), ["cover0_web 10", "fallback_web 8"]);
    assert_eq!(scene.routers_after(19).len(), 2);
    assert!(scene.routers_after(1).is_empty());
}

#[test]
fn a_cover_has_the_newest_tls_options_and_copies_of_middlewares_and_plugins() {
    let mut scene = Scene::new();
    scene.place(
        1,
        0,
        Role::Stable,
        &[RULE, "traefik.http.routers.web.tls=true"],
    );
    let new = [
        RULE,
        "traefik.http.routers.web.tls.options=mtls@file",
        "traefik.http.routers.web.middlewares=loop,novel,theirs@file",
        "traefik.http.services.web.middlewares=gate",
        "traefik.http.middlewares.loop.chain.middlewares=loop",
        "traefik.http.middlewares.novel.shield.on=true",
        "traefik.http.middlewares.gate.plugin.myGate.Rules[1].key=b",
    ];
    scene.place(2, 1, Role::Stable, &new);
    let file = scene.after(0);
    assert_eq!(
        file["routers"]["web-stable_cover1_web"]["tls"],
        json!({ "options": "mtls@file" })
    );
    assert_eq!(
        file["routers"]["web-stable_cover0_web"]["middlewares"],
        json!([
            "web-stable_cover0_loop@file",
            "novel@consulcatalog",
            "theirs@file",
            "web-stable_cover0_gate@file"
        ])
    );
    assert_eq!(
        file["middlewares"],
        json!({
            "web-stable_cover0_loop": { "chain": { "middlewares": ["web-stable_cover0_loop@file"] } },
            "web-stable_cover0_gate": { "plugin": { "myGate": { "Rules": [{}, { "key": "b" }] } } },
        })
    );
}

#[test]
fn the_standby_outlasts_the_canaries_entries_and_needs_only_nomads_check_to_pass() {
    let mut scene = Scene::new();
    let critical = CheckState {
        id: "c".into(),
        health: Health::Critical,
        output: String::new(),
    };
    scene
        .place(1, 0, Role::Stable, &[RULE])
        .checks
        .push(critical);
    scene.canary(&[], &[RULE]);
    assert!(scene.routers_after(0).contains(&"standby_web 8".into()));
    scene.remove(9);
    assert_eq!(scene.routers_after(600), ["reserve_web 8"]);
    assert!(scene.routers_after(20).is_empty());
}

#[test]
fn the_standby_comes_with_nomads_entry_of_a_canary_however_late_perchs_is() {
    let mut scene = Scene::new();
    scene.place(1, 0, Role::Stable, &[RULE]);
    assert!(scene.routers_after(0).is_empty());
    scene.place(9, 1, Role::Canary, &[MARK]);
    scene.catalog.remove("web-canary");
    assert_eq!(scene.routers_after(0), ["reserve_web 8"]);
}

#[test]
fn instances_with_routes_of_their_own_never_serve_each_others() {
    let own = [
        "traefik.http.routers.w0.rule=Host(`0`)",
        "traefik.http.routers.w1.rule=Host(`1`)",
    ];
    let mut scene = Scene::new();
    scene.place(1, 0, Role::Stable, &own[..1]);
    scene.place(2, 0, Role::Stable, &own[1..]);
    assert!(scene.routers_after(0).is_empty());
    scene.remove(1);
    assert!(scene.routers_after(60).is_empty());
    scene.place(3, 1, Role::Stable, &own[..1]);
    assert!(scene.routers_after(1).is_empty());
}

#[test]
fn a_source_that_nomad_has_removed_keeps_its_routes_while_perch_holds_the_instance() {
    let mut scene = Scene::new();
    scene.place(1, 0, Role::Stable, &[RULE]);
    scene.canary(&[], &[RULE]);
    let canarys = scene.catalog["web"][1..].to_vec();
    let mut fresh = Catalog::from([("web".into(), canarys.clone())]);
    Pool::hold_sources(&scene.catalog, &mut fresh);
    scene.catalog.extend(fresh);
    assert!(scene.routers_after(0).contains(&"standby_web 8".into()));

    let mut fresh = Catalog::from([
        ("web".into(), canarys.clone()),
        ("web-stable".into(), vec![]),
    ]);
    Pool::hold_sources(&scene.catalog, &mut fresh);
    assert_eq!(fresh["web"], canarys);
}

#[test]
fn the_advised_canary_tags_keep_what_is_the_canarys_own_and_need_no_more_advice() {
    const OWN: &str = "traefik.http.routers.next.rule=Host(`b`)";
    const OWN_SERVICE: &str = "traefik.http.services.next.loadbalancer.server.port=1";
    let advise =
        |tags: &[&str], own: &[String]| Routers::default().canary_tags("web", &list(tags), own);
    for (tags, own, expected) in [
        (&["x"][..], &[][..], None),
        (&[RULE], &[], Some(&[MARK][..])),
        (&[RULE], &["canary"], Some(&["canary", MARK])),
        (&[RULE], &["traefik.enable=false"], Some(&[MARK])),
        (&[RULE], &[RULE, OWN], Some(&[OWN, MARK])),
        (&[RULE], &[OWN, OWN_SERVICE], None),
        (&["urlprefix-a/"], &[], Some(&[MARK])),
        (&["urlprefix-a/"], &["canary"], None),
        (
            &["urlprefix-a/"],
            &["urlprefix-A/", "urlprefix-b/"],
            Some(&["urlprefix-b/"]),
        ),
    ] {
        let advice = advise(tags, &list(own));
        assert_eq!(advice, expected.map(list), "{tags:?} {own:?}");
        assert_eq!(advice.and_then(|advice| advise(tags, &advice)), None);
    }
}

#[test]
fn only_tags_that_look_like_routes_are_taken_for_a_strangers() {
    for (tag, prefix) in [
        ("inner-urlprefix-host/ strip=/a", Some("inner-urlprefix-")),
        ("perch:inner-/api", Some("inner-")),
        ("tcpprefix-:5432 proto=tcp", Some("tcpprefix-")),
        ("inner.tcp.routers.a.rule=HostSNI(`*`)", Some("inner")),
        ("perch:urlprefix-/a", None),
        ("metrics-path=/metrics", None),
        ("team:cart", None),
        ("http://a-/", None),
    ] {
        let found = Routers::default().strangers(&list(&[tag]));
        let expected = prefix.map(|prefix| format!("{prefix:?}"));
        assert_eq!(found.len(), expected.iter().len(), "{tag}");
        assert!(
            found
                .iter()
                .zip(expected)
                .all(|(found, prefix)| found.contains(&prefix)),
            "{tag}"
        );
    }
}

#[test]
fn a_cover_has_the_new_options_while_the_promoted_canary_still_has_its_name() {
    let old = [
        RULE,
        "traefik.http.services.web.loadbalancer.passhostheader=false",
    ];
    let new = [
        RULE,
        "traefik.http.services.web.loadbalancer.sticky.cookie.name=seat",
    ];
    let mut scene = Scene::new();
    scene.place(1, 1, Role::Stable, &old);
    scene.canary(&[], &new);
    scene.after(0);
    let nomads = scene.catalog.get_mut("web").unwrap();
    nomads.retain(|entry| entry.port != 9);
    scene.place(9, 9, Role::Stable, &new);

    let services = scene.after(1)["services"].take();
    let balancer = &services["web-stable_cover0_web_0"]["loadBalancer"];
    assert_eq!(balancer["sticky"]["cookie"]["name"], "seat", "{services:#}");
    assert_eq!(services["web"], services["web-stable_cover0_web"]);
}

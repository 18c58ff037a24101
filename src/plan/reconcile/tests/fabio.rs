//! Fabio's weights.

use super::world::*;
use crate::model::{Health, ServiceSpec, Split, StoredSplit};
use crate::plan::reconcile::Question;

fn routed() -> ServiceSpec {
    let tags = [
        "urlprefix-web.test/ strip=/a weight=0.9",
        "urlprefix-old.test/ redirect=301,https://web.test",
    ];
    ServiceSpec {
        tags: strings(&tags),
        ..service("web")
    }
}

fn split(world: &mut World, deployment: &str, share: &str) {
    world.split = StoredSplit::Valid(Split::new(deployment, share.parse().unwrap()));
}

fn routes(world: &World) -> &[String] {
    &world.named("web-canary")[0].tags[1..]
}

#[test]
fn a_canary_gets_the_promoted_routes_with_its_part_of_the_share() {
    let (mut world, _, mut b) = canary_release(&routed());
    assert!(routes(&world).is_empty());
    world.place("second", "c", 1, true, routed());
    Agent::on("c").settle(&mut world);
    for (share, weight) in [("10", "0.05"), ("0.01", "0.00005"), ("100", "1")] {
        split(&mut world, "d1", share);
        b.settle(&mut world);
        assert_eq!(
            routes(&world),
            [format!("urlprefix-web.test/ strip=/a weight={weight}")]
        );
    }

    split(&mut world, "d1", "10");
    world.get("second").health = Health::Critical;
    world.probe();
    b.settle(&mut world);
    assert!(routes(&world)[0].ends_with("weight=0.1"));

    split(&mut world, "d0", "10");
    b.settle(&mut world);
    assert!(routes(&world).is_empty());
}

#[test]
fn an_unreadable_split_leaves_the_weight_as_it_is() {
    let (mut world, _, mut b) = canary_release(&routed());
    split(&mut world, "d1", "10");
    b.settle(&mut world);
    world.split = StoredSplit::parse("key", b"10");
    assert!(only_problem(&Agent::on("b").settle(&mut world)).contains("malformed"));
    assert!(routes(&world)[0].ends_with("weight=0.1"));
}

#[test]
fn constant_reweighting_leaves_the_checks_time_to_run_but_never_delays_zero() {
    let (mut world, _, mut b) = canary_release(&routed());
    let mut written_at = Vec::new();
    for second in 1..=35 {
        split(&mut world, "d1", &second.to_string());
        let before = b.done.len();
        b.settle(&mut world);
        written_at.extend((b.done.len() > before).then_some(second));
        world.now += SECOND;
    }
    assert_eq!(written_at, (1..=10).chain(20..=29).collect::<Vec<_>>());
    split(&mut world, "d1", "0");
    b.settle(&mut world);
    assert!(routes(&world).is_empty());
}

#[test]
fn a_tag_that_would_freeze_fabio_is_left_out() {
    for tag in [
        "traefik.http.routers.web.rule=Host(\"web.test\")",
        "urlprefix-/b weight=heavy",
        "urlprefix-/b weight=NaN",
        "urlprefix-/b[",
        "urlprefix-/b\tc",
        "urlprefix-/b redirect=301,http://%",
        "urlprefix-",
    ] {
        let (world, _, plan) = single(|spec| spec.tags = strings(&["urlprefix-/a", tag]));
        assert!(only_problem(&plan).contains("freeze"), "{tag}");
        assert_eq!(world.named("web")[0].tags, ["urlprefix-/a"]);
    }
    let (_, _, plan) = single(|spec| spec.tags = strings(&["quotes are \"fine\" without Fabio"]));
    assert!(plan.problems.is_empty());
}

#[test]
fn grace_keeps_the_name_and_its_own_routes_but_not_the_weight_even_across_a_restart() {
    let own = "urlprefix-next.test/ weight=0.5";
    let spec = ServiceSpec {
        canary_tags: strings(&[own]),
        ..routed()
    };
    let (mut world, _, mut b) = canary_release(&spec);
    split(&mut world, "d1", "100");
    b.settle(&mut world);
    world.promote(&["new"]);
    b.fails = |question| matches!(question, Question::Peers(_));
    for _ in 0..2 {
        b.settle(&mut world);
        world.now += SECOND;
    }
    assert!(routes(&world)[0].ends_with("weight=1"));

    let mut b = Agent::on("b");
    for _ in 0..3 {
        b.settle(&mut world);
        world.now += SECOND;
    }
    assert_eq!(world.named("web-canary")[0].tags, [own]);
    assert_eq!(world.entries(), ["web-canary/new", "web/new", "web/old"]);
    assert_eq!(b.done.len(), 1);
}

//! A piece that is kept must be what would have been made anew. `Scene` compares the two.

use fastrand::Rng;

use super::*;

const TAGS: [&[&str]; 3] = [
    &[RULE],
    &[RULE, "traefik.http.routers.web.priority=50"],
    &[RULE, "traefik.http.routers.web.service=web-stable@file"],
];

#[test]
fn no_change_in_the_catalog_or_in_time_goes_unnoticed() {
    for seed in 0..150 {
        let (mut scene, mut rng) = (Scene::new(), Rng::with_seed(seed));
        scene.place(1, 0, Role::Stable, TAGS[0]);
        for _ in 0..12 {
            change(&mut scene, &mut rng);
            for _ in 0..rng.usize(1..=3) {
                scene.after([0, 4, 30][rng.usize(..3)]);
            }
        }
    }
}

#[test]
fn a_pool_at_rest_keeps_its_piece_while_others_change() {
    let mut scene = Scene::new();
    scene.place(1, 0, Role::Stable, &[RULE]);
    scene.after(0);
    let before = scene.pieces["web-stable"].clone();
    toggle(&mut scene, "other", &[RULE]);
    scene.after(600);
    assert!(std::sync::Arc::ptr_eq(&before, &scene.pieces["web-stable"]));
}

fn change(scene: &mut Scene, rng: &mut Rng) {
    let tags = TAGS[rng.usize(..TAGS.len())];
    let has = |port| scene.catalog["web"].iter().any(|entry| entry.port == port);
    match rng.u8(..7) {
        0 if has(2) => scene.remove(2),
        0 => drop(scene.place(2, rng.u64(..2), Role::Stable, tags)),
        1 | 2 if !has(9) => drop(scene.canary(&[], tags)),
        1 => scene.remove(9),
        2 | 3 => {
            let key = StoredSplit::key(&scene.catalog["web-stable"][0].owner().unwrap().job);
            let share = json!({ "format": 1, "deployment": "d", "share": rng.u8(..3) * 10 });
            let value = if rng.u8(..4) == 0 { json!(0) } else { share };
            let split = StoredSplit::parse(&key, value.to_string().as_bytes());
            scene.splits.insert(key, split);
        }
        4 => {
            let mut entries = Vec::from_iter(scene.catalog.values_mut().flatten());
            let chosen = rng.usize(..entries.len());
            let checks = &mut entries[chosen].checks;
            if checks.pop().is_none() {
                checks.push(CheckState {
                    id: "c".into(),
                    health: Health::Critical,
                    output: String::new(),
                });
            }
        }
        5 => toggle(scene, "other", &["traefik.http.routers.b.rule=Path(`/a`)"]),
        _ => {
            let tags = Traefik::new("traefik").keeper_tags("keeper");
            toggle(
                scene,
                Keeper::NAME,
                &Vec::from_iter(tags.iter().map(|tag| &**tag)),
            );
        }
    }
}

/// Registers a service that is none of a pool's, or removes it.
fn toggle(scene: &mut Scene, name: &str, tags: &[&str]) {
    if scene.catalog.remove(name).is_none() {
        let entry = Instance {
            tags: list(tags),
            ..Instance::default()
        };
        scene.catalog.insert(name.into(), vec![entry]);
    }
}

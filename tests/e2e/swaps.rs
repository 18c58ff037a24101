//! A canary for every instance, promoted at 100%.

use harness::job::Job;
use harness::load::Route;
use harness::sandbox::Signal;
use harness::wait_until;

use crate::stage::Stage;

const STABLE_NAMES: [&str; 3] = ["web-stable", "own", "file"];

#[test]
fn the_old_instances_get_no_request_from_a_share_of_100_on() {
    let stage = Stage::private("web");
    // An overlay with each provider, and `@file`.
    let job = |version: &str, edit: &dyn Fn(Job) -> Job| {
        let group = |job: Job| edit(job.shutdown_delay(60).on("b"));
        let job = group(stage.job().ordinary().count(2).canaries(2));
        let job = group(job.add_group("own", "own"));
        group(job.add_group("file", "file").by_share()).version(version)
    };
    let routes = ["web", "own", "file"].map(|name| Route::new(&stage.traefik.web, name));
    let await_stable = |counts: [usize; 3]| {
        wait_until("the promoted instances' entries", || {
            STABLE_NAMES.map(|name| stage.consul.instances(name).len()) == counts
        });
        stage.await_traefik_reload();
    };
    let failing = job("v1", &|job| job.on("a").env("FAIL_PERCENT", "100"));
    stage.nomad.deploy(&failing);
    stage.deploy(&job("v2", &|job| job), &[]).exits(0);
    await_stable([2, 1, 1]);
    for route in &routes {
        assert_eq!(route.request().unwrap_err(), "500 Internal Server Error");
    }

    stage.split("100");
    routes.iter().for_each(|route| route.await_only("v2"));
    let loads = routes.each_ref().map(|route| route.load_at(30));
    // With their agent stopped, the old instances stay in Traefik for as long as the test likes.
    stage.signal("perch-a", Signal::SIGSTOP);
    stage.promote();
    stage.nomad.await_success("web");
    let in_place = job("v2", &|job| job.update("MaxParallel", 2).canaries(1));
    stage.nomad.deploy(&in_place);
    await_stable([4, 2, 2]);
    loads.iter().for_each(|load| load.run_for(10));
    stage.signal("perch-a", Signal::SIGCONT);
    await_stable([2, 1, 1]);

    let canaries = stage.nomad.deploy_canaries(&in_place.version("v3"));
    wait_until("the next release to end the swap", || {
        let entries = ["web-canary", "own-canary", "file-canary"];
        let entries = entries.map(|name| stage.consul.allocations(name));
        let is_new = |id: &String| canaries.iter().any(|canary| canary.id == *id);
        entries
            .iter()
            .all(|ids| matches!(&ids[..], [id] if is_new(id)))
    });
    for load in loads {
        load.run_for(10);
        load.assert_lossless(&["v2"]);
    }
}

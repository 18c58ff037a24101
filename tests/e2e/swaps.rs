//! A canary for every instance, promoted at 100%.

use harness::job::Job;
use harness::load::Route;
use harness::wait_until;

use crate::stage::Stage;

#[test]
fn the_old_instances_get_no_request_from_a_share_of_100_on() {
    let stage = Stage::shared("swap").beside_nomad();
    let failing = |job: Job| job.env("FAIL_PERCENT", "100");
    let job = |edit: &dyn Fn(Job) -> Job| {
        let overlaid = edit(stage.job().ordinary().count(2).canaries(2));
        edit(overlaid.add_group("file", "swap-file").by_share())
    };
    let routes = ["swap", "swap-file"].map(|name| Route::new(&stage.traefik.web, name));
    let delayed = |job: Job| job.shutdown_delay(20);
    stage.nomad.deploy(&job(&|job| failing(delayed(job))));
    stage.deploy(&job(&delayed).version("v2"), &[]).exits(0);
    stage.await_traefik_reload();
    for route in &routes {
        assert_eq!(route.request().unwrap_err(), "500 Internal Server Error");
    }

    stage.split("100");
    routes.iter().for_each(|route| route.await_only("v2"));
    let loads = routes.each_ref().map(|route| route.load_at(50));
    stage.promote();
    stage.nomad.await_success("swap");
    let narrowed = job(&|job| delayed(job).update("MaxParallel", 2).canaries(1));
    stage.nomad.submit(&narrowed.version("v2"));
    wait_until("the canary entries to go", || {
        let names = ["swap-canary", "swap-file-canary"].into_iter();
        names
            .map(|name| stage.consul.instances(name))
            .all(|entries| entries.is_empty())
    });
    for load in loads {
        load.run_for(20);
        load.assert_lossless(&["v2"]);
    }
}

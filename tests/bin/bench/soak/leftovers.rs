//! What must be gone once the last release has ended.

use harness::cluster::Cluster;

use super::service::Service;

/// Fails with the first thing that is not.
pub(super) fn look(cluster: &Cluster, services: &[Service]) -> Result<(), String> {
    let Cluster {
        consul,
        nomad,
        traefik,
        ..
    } = cluster;
    for Service { name, .. } in services {
        let live = nomad.live(name);
        if live.iter().any(|alloc| alloc.canary) {
            return Err(format!("a canary of {name}"));
        }
        let is_stale = |id: &String| !live.iter().any(|alloc| alloc.id == *id);
        for stable in [name.clone(), format!("{name}-stable")] {
            if consul.allocations(&stable).iter().any(is_stale) {
                return Err(format!("an entry in {stable}"));
            }
        }
        if !consul.instances(&format!("{name}-canary")).is_empty() {
            return Err(format!("an entry in {name}-canary"));
        }
    }
    if consul.try_get("session/list")?[0].is_object() {
        return Err("a session".into());
    }
    let file = std::fs::read_to_string(&traefik.file).unwrap();
    match file.contains("\"routers\"") {
        true => Err("a router in Traefik's file".into()),
        false => Ok(()),
    }
}

//! What the controller keeps of every job that has a record, for its page.

use std::collections::BTreeMap;

use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec;

use crate::model::{JobRef, Release};
use crate::plan::control::Dossier;

#[derive(Default)]
pub(crate) struct Shelf {
    /// Every namespace has been listed.
    pub(crate) is_open: bool,
    folders: BTreeMap<JobRef, Folder>,
}

struct Folder {
    /// With the newest record alone.
    front: Dossier,
    /// The others, as deflated JSON. They are much alike and seldom looked at, and would otherwise
    /// be most of the controller's memory.
    earlier: Box<[u8]>,
}

impl Shelf {
    pub(crate) fn put(&mut self, job: &JobRef, dossier: &Dossier) {
        let Some(earlier) = dossier.releases.get(1..) else {
            return drop(self.folders.remove(job));
        };
        let json = serde_json::to_vec(earlier).unwrap_or_default();
        let folder = Folder {
            front: front(dossier),
            earlier: compress_to_vec(&json, 1)[..].into(),
        };
        self.folders.insert(job.clone(), folder);
    }

    /// Leaves all but the newest record as they are.
    pub(super) fn put_front(&mut self, job: &JobRef, dossier: &Dossier) {
        if let Some(folder) = self.folders.get_mut(job) {
            folder.front = front(dossier);
        }
    }

    /// Each with its newest record alone.
    pub(crate) fn dossiers(&self) -> impl Iterator<Item = (&JobRef, &Dossier)> {
        self.folders
            .iter()
            .map(|(job, folder)| (job, &folder.front))
    }

    /// With the newest record alone.
    pub(crate) fn dossier(&self, job: &JobRef) -> Option<&Dossier> {
        Some(&self.folders.get(job)?.front)
    }

    /// Newest first.
    pub(crate) fn releases(&self, job: &JobRef) -> Option<Vec<Release>> {
        let folder = self.folders.get(job)?;
        let json = decompress_to_vec(&folder.earlier).unwrap_or_default();
        let earlier = serde_json::from_slice(&json).unwrap_or_default();
        Some([folder.front.releases.clone(), earlier].concat())
    }
}

/// With the newest record alone, and without the progress of a deployment that has ended.
pub(super) fn front(dossier: &Dossier) -> Dossier {
    let mut deployment = dossier.deployment.clone();
    if let Some(ended) = deployment.as_mut().filter(|own| !own.is_active()) {
        ended.groups = BTreeMap::new();
    }
    Dossier {
        deployment,
        releases: dossier.releases.iter().take(1).cloned().collect(),
        driver: dossier.driver.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::board::tests::Scene;

    #[test]
    fn it_gives_back_every_record_and_keeps_them_small() {
        let Scene {
            job, mut dossier, ..
        } = Scene::stepping("web");
        dossier.releases = vec![dossier.releases[0].clone(); 10];
        dossier.releases[9].job_version -= 1;
        let mut shelf = Shelf::default();
        shelf.put(&job, &dossier);
        dossier.releases[0].job_version += 1;
        shelf.put_front(&job, &front(&dossier));
        assert_eq!(shelf.releases(&job).unwrap(), dossier.releases);
        let one = serde_json::to_vec(&dossier.releases[0]).unwrap();
        assert!(shelf.folders[&job].earlier.len() < 2 * one.len());

        shelf.put(&job, &Dossier::default());
        assert_eq!(shelf.releases(&job), None);
    }
}

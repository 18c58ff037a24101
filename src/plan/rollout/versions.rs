//! Which of a job's versions are good. Versions that run the same thing stand or fall together, so
//! scaling a bad one does not make it good.
//!
//! `versions` and `releases` are both newest first.

use crate::model::{Ending, Job, Release};

/// The newest good version before `job` that runs something else.
pub(super) fn last_good<'a>(
    versions: &'a [Job],
    job: &Job,
    releases: &[Release],
) -> Option<&'a Job> {
    before(versions, job).find(|other| other.digest != job.digest && is_good(other, releases))
}

/// A good version before `job` that ran the same thing.
pub(super) fn passed_as<'a>(
    versions: &'a [Job],
    job: &Job,
    releases: &[Release],
) -> Option<&'a Job> {
    before(versions, job).find(|other| other.digest == job.digest && is_good(other, releases))
}

/// The good version to which `job` has returned from something else, if it has.
pub(super) fn returned_to<'a>(
    versions: &'a [Job],
    job: &Job,
    releases: &[Release],
) -> Option<&'a Job> {
    let left = before(versions, job).find(|other| other.digest != job.digest)?;
    before(versions, left).find(|other| other.digest == job.digest && is_good(other, releases))
}

fn before<'a>(versions: &'a [Job], job: &Job) -> impl Iterator<Item = &'a Job> + use<'a> {
    let version = job.version;
    versions.iter().filter(move |other| other.version < version)
}

/// Nomad calls a version stable before its bake is over, so the last word of the records counts too.
fn is_good(version: &Job, releases: &[Release]) -> bool {
    let verdict = |release: &Release| match release.rejects.as_ref() == Some(&version.digest) {
        true => Some(false),
        false => (release.digest == version.digest && release.result == Some(Ending::Complete))
            .then_some(true),
    };
    version.stable && !version.stopped && releases.iter().find_map(verdict).unwrap_or(true)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::model::{Deployment, JobRef};

    /// A letter for each version from 0 on, which is a capital if Nomad calls it stable. Gives the
    /// last good version, the one that the last has passed as, and the one it has returned to.
    fn judge(history: &str, rejected: &str) -> [Option<u64>; 3] {
        let version = |(version, letter): (u64, char)| Job {
            version,
            digest: letter.to_lowercase().to_string(),
            stable: letter.is_uppercase(),
            ..Job::default()
        };
        let mut versions = Vec::from_iter((0..).zip(history.chars()).map(version));
        versions.reverse();
        let job = JobRef {
            namespace: "default".into(),
            id: "web".into(),
        };
        let mut release = Release::new(&job, &Deployment::default(), SystemTime::UNIX_EPOCH.into());
        release.rejects = Some(rejected.into());
        let releases = [release];
        [last_good, passed_as, returned_to]
            .map(|find| Some(find(&versions, &versions[0], &releases)?.version))
    }

    #[test]
    fn a_version_is_judged_by_what_it_runs() {
        for (history, rejected, expected) in [
            ("A", "", [None, None, None]),
            ("Ab", "", [Some(0), None, None]),
            ("ABBB", "", [Some(0), Some(2), None]),
            ("Abc", "", [Some(0), None, None]),
            ("ABa", "", [Some(1), Some(0), Some(0)]),
            ("ABAc", "b", [Some(2), None, None]),
            ("ABc", "b", [Some(0), None, None]),
            ("ABAb", "b", [Some(2), None, None]),
        ] {
            assert_eq!(judge(history, rejected), expected, "{history}");
        }
    }
}

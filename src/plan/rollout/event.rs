//! What a run reports. Progress, the result and webhooks are all made from these.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::model::{Ending, JobRef, Share, Shortfall, Steer, StepResult, counted};

#[derive(Clone)]
pub(crate) enum Event {
    Submitted {
        job: JobRef,
        version: u64,
    },
    /// The same job is being deployed already.
    Attached {
        version: u64,
    },
    /// What the events that follow are about.
    Following {
        version: u64,
        deployment: Option<String>,
    },
    /// A line for each group.
    Progress(BTreeMap<String, String>),
    Waiting(String),
    Canaries(Vec<Canary>),
    Failures(Vec<Failure>),
    Steered {
        deployment: String,
        steer: Steer,
    },
    /// Seen in Nomad, whoever did it.
    Promoted,
    /// An earlier run has passed the steps up to this one.
    Resuming(Share),
    StepBegan(Share),
    /// The figures of the present step, and at last its verdict.
    Step(StepResult),
    /// The share that this run held is 0%: at once if Consul has confirmed it, and else when the
    /// session runs out.
    LeaseEnded {
        confirmed: bool,
    },
    /// The canaries are to get no more requests, and the deployment is to be failed.
    BackingOut,
    /// perch's entries for the canaries are gone. With `all_routes`, so is every way to them.
    Withdrew {
        all_routes: bool,
        drain: Option<Duration>,
    },
    NomadDeregistered,
    ScalingBack {
        version: u64,
    },
    /// The last stable version has been submitted again, to undo a surge.
    Restored {
        version: u64,
    },
    Reverted(Revert),
    /// The job stays as it is until someone reverts it to this version.
    WayBack {
        version: u64,
    },
    /// Of interest only while the run lasts.
    Warning(String),
    Caveat(Caveat),
    Unfinished(Unfinished),
    Ended(Outcome),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub(crate) ending: Ending,
    pub(crate) reason: Option<String>,
    pub(crate) shortfalls: Vec<Shortfall>,
}

impl Outcome {
    pub(super) fn good(ending: Ending) -> Self {
        Self {
            ending,
            reason: None,
            shortfalls: Vec::new(),
        }
    }

    pub(super) fn bad(ending: Ending, reason: impl Into<String>) -> Self {
        Self {
            reason: Some(reason.into()),
            ..Self::good(ending)
        }
    }

    pub(super) fn error(reason: impl Into<String>) -> Self {
        Self::bad(Ending::Error, reason)
    }

    pub(super) fn unplaced(shortfalls: Vec<Shortfall>) -> Self {
        let count = shortfalls.iter().map(|group| group.allocations).sum();
        let reason = format!("Nomad cannot place {}", counted(count, "allocation"));
        Self {
            shortfalls,
            ..Self::bad(Ending::Unplaced, reason)
        }
    }
}

/// A warning that belongs to the result, since it limits what the result means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Caveat {
    HealthOnly,
    NoRoutedCanary,
    Overload {
        group: String,
        share: Share,
        times: u64,
        canaries: u64,
    },
    StepsSkipped,
    NoNodeFits {
        group: String,
    },
    Undrained(String),
    StillRunning {
        instances: u64,
        version: u64,
    },
    CountStaysRaised,
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HealthOnly => f.write_str(
                "the steps are judged by health checks alone, so a version that fails requests \
                 but passes its checks is promoted; add --probe, --prometheus or --analysis",
            ),
            Self::NoRoutedCanary => f.write_str(
                "no canary has a service that is routed by share, so the steps move no traffic \
                 and compare no requests",
            ),
            Self::Overload {
                group,
                share,
                times,
                canaries,
            } => write!(
                f,
                "at {share}%, a canary of group {group:?} takes {times} times the load that an \
                 instance has now; set canary = {canaries}, or use lower steps"
            ),
            Self::StepsSkipped => {
                f.write_str("someone promoted the deployment before all its steps had passed")
            }
            Self::NoNodeFits { group } => write!(
                f,
                "group {group:?} runs nowhere, because its constraints rule out every node"
            ),
            Self::Undrained(why) => write!(f, "cannot drain the canaries: {why}"),
            Self::StillRunning { instances, version } => write!(
                f,
                "Nomad leaves {} of version {version} running",
                counted(*instances, "instance")
            ),
            Self::CountStaysRaised => f.write_str(
                "the job has no stable version to go back to, so its count stays raised until \
                 the next deploy",
            ),
        }
    }
}

impl Serialize for Caveat {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What a run that ended early has left for the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unfinished {
    /// Nothing was sent to Nomad.
    Submission,
    /// The job was sent, and Nomad's reply has not come.
    Reply,
    Following,
    Steps,
    Abort,
}

#[derive(Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Canary {
    pub(crate) alloc_id: String,
    pub(crate) group: String,
    pub(crate) node: String,
    /// That under which its first service is registered, or else that of its first port.
    pub(crate) address: Option<String>,
    pub(crate) healthy: bool,
}

#[derive(Clone, Serialize)]
pub(crate) struct Failure {
    pub(crate) alloc_id: String,
    pub(crate) group: String,
    pub(crate) node: String,
    pub(crate) checks: Vec<String>,
    pub(crate) tasks: Vec<FailedTask>,
}

#[derive(Clone, Serialize)]
pub(crate) struct FailedTask {
    pub(crate) name: String,
    pub(crate) events: Vec<String>,
    pub(crate) stderr: Vec<String>,
}

/// The version with which the job went back to an earlier one.
#[derive(Clone, Serialize)]
pub(crate) struct Revert {
    pub(crate) job_version: u64,
    pub(crate) deployment_id: Option<String>,
    pub(crate) awaits_promotion: bool,
}

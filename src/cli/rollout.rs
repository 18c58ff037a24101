//! What `deploy`, `wait`, `promote` and `abort` share: their flags, their bounds, and their report.

use std::cell::RefCell;
use std::fmt::Write;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::connection::NomadArgs;
use super::daemon::stop_signal;
use super::options::{Format, TrafficArgs, duration};
use super::output::{Report, note, table};
use crate::model::{Ending, JobRef, short};
use crate::nomad::Nomad;
use crate::release::{Record, Release, Steps, Tell};
use crate::rollout::{Rules, Verdict};

#[derive(clap::Args)]
pub(super) struct RolloutArgs {
    /// Give up after this long, leaving the deployment as it is [default: 30m, plus the time of any
    /// steps]
    #[arg(long, value_parser = duration)]
    timeout: Option<Duration>,

    /// Fail the deployment when Nomad has had no room for this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    placement_timeout: Duration,

    /// Fail the deployment when one instance has had this many failed starts, restarts included
    #[arg(
        long,
        value_name = "N",
        default_value_t = 3,
        value_parser = clap::value_parser!(u64).range(1..)
    )]
    max_failures: u64,

    /// Exit with 10 rather than 0 when canaries await promotion
    #[arg(long)]
    detailed_exit_code: bool,

    #[command(flatten)]
    pub(super) format: Format,
    #[command(flatten)]
    pub(super) nomad: NomadArgs,
    #[command(flatten)]
    traffic: TrafficArgs,
}

impl RolloutArgs {
    pub(super) fn timeout(&self, steps: Option<&Steps>) -> Duration {
        let of_steps = |steps: &Steps| {
            (steps.timing.step + steps.timing.hold) * (1 + steps.shares.len() as u32)
        };
        self.timeout
            .unwrap_or(Duration::from_secs(30 * 60) + steps.map(of_steps).unwrap_or_default())
    }

    pub(super) fn release<'a>(
        &self,
        nomad: Nomad,
        job: JobRef,
        tell: Tell<'a>,
    ) -> anyhow::Result<Release<'a>> {
        let rules = Rules {
            promote: false,
            catalog: true,
            placement_timeout: self.placement_timeout,
            max_failures: self.max_failures,
        };
        Ok(Release {
            nomad,
            traffic: self.traffic.connect()?,
            job,
            rules,
            steps: None,
            tell,
            record: RefCell::default(),
        })
    }

    /// Runs `work` until it ends, the time is up, or a signal comes.
    pub(super) async fn report(
        &self,
        release: &Release<'_>,
        start: Instant,
        work: impl Future<Output = anyhow::Result<Verdict>>,
    ) -> anyhow::Result<Report> {
        let (stop, timeout) = (stop_signal()?, self.timeout(release.steps.as_ref()));
        let failed = |error: anyhow::Error| Verdict::bad(Ending::Error, format!("{error:#}"));
        let timed_out = || {
            let record = release.record.borrow();
            let what = record.waiting_for.as_deref().unwrap_or("Nomad");
            let time = humantime::format_duration(timeout);
            Verdict::bad(
                Ending::Timeout,
                format!("still waiting for {what} after {time}"),
            )
        };
        let (verdict, cut_short) = tokio::select! {
            verdict = work => (verdict.unwrap_or_else(failed), false),
            () = tokio::time::sleep_until(start + timeout) => (timed_out(), true),
            () = stop => (Verdict::bad(Ending::Error, "interrupted"), true),
        };
        (release.tell)(crate::release::Notice::Done);

        let (job, record) = (&release.job, release.record.borrow());
        let command = |verb: &str, deployment: Option<&String>| {
            command(verb, job, release.nomad.region(), deployment)
        };
        let mut text = describe(job, &verdict, &record)?;
        let deployment = record.deployment_id.as_ref();
        if verdict.ending == Ending::Ready {
            writeln!(
                text,
                "to promote: {}\nto abort:   {}",
                command("promote", deployment),
                command("abort", deployment)
            )?;
        } else if cut_short && release.steps.is_some() {
            text +=
                "the share falls to 0% within a minute; to resume, run the same command again\n";
        } else if cut_short {
            let verb = if release.rules.promote {
                "promote"
            } else {
                "wait"
            };
            writeln!(
                text,
                "the deployment was left as it is; to resume: {}",
                command(verb, deployment)
            )?;
        }
        if let Some(id) = deployment.filter(|_| record.paused) {
            writeln!(
                text,
                "it is paused; once the instances pass in Consul: nomad deployment resume {}",
                short(id)
            )?;
        }
        if let Some(revert) = &record.revert {
            writeln!(
                text,
                "the job was reverted to its last stable version, as version {}",
                revert.job_version
            )?;
            if revert.awaits_promotion {
                writeln!(
                    text,
                    "the revert has canaries of its own, and awaits promotion: {}",
                    command("promote", revert.deployment_id.as_ref())
                )?;
            }
        }
        if self.format.json || verdict.ending == Ending::Error {
            note(std::mem::take(&mut text).trim_end());
        }

        let mut fields = json!(*record);
        (fields["job"], fields["namespace"]) = (json!(job.id), json!(job.namespace));
        if let Some(reason) = &verdict.reason {
            fields["reason"] = json!(reason);
        }
        if !verdict.shortfalls.is_empty() {
            fields["unplaced"] = json!(verdict.shortfalls);
        }
        Ok(Report::new(verdict.ending, text, fields).detailed(self.detailed_exit_code))
    }
}

fn describe(job: &JobRef, verdict: &Verdict, record: &Record) -> Result<String, std::fmt::Error> {
    let version = record.job_version.map_or_else(
        || job.to_string(),
        |version| format!("version {version} of {job}"),
    );
    let mut text = match (&verdict.reason, verdict.ending) {
        (Some(reason), ending) => format!("{ending}: {reason}\n"),
        (None, Ending::Ready) => format!("ready: the canaries of {version} await promotion\n"),
        (None, ending) => format!("{ending}: {version}\n"),
    };
    if !record.steps.is_empty() {
        text += &super::steps::describe(&record.steps);
    }
    if verdict.ending == Ending::Ready {
        let rows = record.canaries.iter().map(|canary| {
            let health = if canary.healthy {
                "healthy"
            } else {
                "not healthy"
            };
            [
                short(&canary.alloc_id),
                &canary.group,
                &canary.node,
                canary.address.as_deref().unwrap_or("-"),
                health,
            ]
            .map(str::to_owned)
        });
        text += &table(["CANARY", "GROUP", "NODE", "ADDRESS", "HEALTH"], rows);
    }
    verdict
        .shortfalls
        .iter()
        .try_for_each(|shortfall| writeln!(text, "{shortfall}"))?;
    if verdict.ending == Ending::Unplaced
        && record.job_version.is_some()
        && record.deployment_id.is_none()
    {
        text += "there is no deployment to fail, so Nomad places them once there is room, \
                 unless the job is stopped\n";
    }
    for failure in &record.failures {
        writeln!(
            text,
            "allocation {} of group {:?} on node {}",
            short(&failure.alloc_id),
            failure.group,
            failure.node
        )?;
        let mut section = |title: String, lines: &[String]| match lines {
            [] => Ok(()),
            _ => writeln!(text, "  {title}\n    {}", lines.join("\n    ")),
        };
        section("failing checks".into(), &failure.checks)?;
        for task in &failure.tasks {
            section(format!("events of task {:?}", task.name), &task.events)?;
            section(format!("stderr of task {:?}", task.name), &task.stderr)?;
        }
    }
    Ok(text)
}

/// A command line that a shell reads back as meant, whatever the job is called.
fn command(verb: &str, job: &JobRef, region: Option<&str>, deployment: Option<&String>) -> String {
    let mut words = vec!["perch", verb];
    let dashed = job.id.starts_with('-');
    words.extend((!dashed).then_some(&*job.id));
    words.extend(
        (job.namespace != "default")
            .then_some(["--namespace", &job.namespace])
            .into_iter()
            .flatten(),
    );
    words.extend(region.into_iter().flat_map(|region| ["--region", region]));
    words.extend(deployment.into_iter().flat_map(|id| ["--deployment", id]));
    words.extend(dashed.then_some(["--", &job.id]).into_iter().flatten());
    shlex::try_join(words).unwrap_or_default()
}

//! What `deploy`, `wait`, `promote` and `abort` share: their flags, their bounds, and their report.

use std::fmt::Write;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::connection::NomadArgs;
use super::daemon::stop_signal;
use super::options::{Format, TrafficArgs, duration};
use super::output::{Report, note, table};
use crate::clients::nomad::Nomad;
use crate::model::{Ending, JobRef, short};
use crate::plan::rollout::{Drain, Goal, Order, Outcome, Record, Rules, Stop, Unfinished};
use crate::run::release::{Runner, Steps, Tell};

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

    pub(super) fn runner<'a>(
        &self,
        nomad: Nomad,
        job: JobRef,
        tell: Tell<'a>,
    ) -> anyhow::Result<Runner<'a>> {
        Ok(Runner {
            nomad,
            traffic: self.traffic.connect()?,
            job,
            deployable: None,
            steps: None,
            tell,
        })
    }

    /// An order that neither promotes nor has steps.
    pub(super) fn order(&self, runner: &Runner, goal: Goal, deployment: Option<String>) -> Order {
        Order {
            job: runner.job.clone(),
            goal,
            deployment,
            rules: Rules {
                promote: false,
                catalog: true,
                placement_timeout: self.placement_timeout,
                max_failures: self.max_failures,
            },
            schedule: None,
            drain: Drain::default(),
        }
    }

    /// Runs `order` until it ends, the time is up, or a signal comes.
    pub(super) async fn run(
        &self,
        runner: &Runner<'_>,
        order: Order,
        start: Instant,
    ) -> anyhow::Result<Report> {
        let (signal, timeout) = (stop_signal()?, self.timeout(runner.steps.as_ref()));
        let stop = async {
            tokio::select! {
                () = signal => Stop::Signal,
                () = tokio::time::sleep_until(start + timeout) => Stop::TimeUp(timeout),
            }
        };
        let (job, promotes) = (&runner.job, order.rules.promote);
        let (outcome, record) = runner.run(order, stop).await;

        let commands = Commands {
            job,
            region: runner.nomad.region(),
        };
        let mut text = describe(job, &outcome, &record)?;
        text += &advise(&commands, &outcome, &record, promotes)?;
        if self.format.json || outcome.ending == Ending::Error {
            note(std::mem::take(&mut text).trim_end());
        }
        let mut fields = json!(record);
        (fields["job"], fields["namespace"]) = (json!(job.id), json!(job.namespace));
        if let Some(reason) = &outcome.reason {
            fields["reason"] = json!(reason);
        }
        if !outcome.shortfalls.is_empty() {
            fields["unplaced"] = json!(outcome.shortfalls);
        }
        Ok(Report::new(outcome.ending, text, fields).detailed(self.detailed_exit_code))
    }
}

fn describe(job: &JobRef, outcome: &Outcome, record: &Record) -> Result<String, std::fmt::Error> {
    let version = record.job_version.map_or_else(
        || job.to_string(),
        |version| format!("version {version} of {job}"),
    );
    let mut text = match (&outcome.reason, outcome.ending) {
        (Some(reason), ending) => format!("{ending}: {reason}\n"),
        (None, Ending::Ready) => format!("ready: the canaries of {version} await promotion\n"),
        (None, ending) => format!("{ending}: {version}\n"),
    };
    record
        .warnings
        .iter()
        .try_for_each(|caveat| writeln!(text, "warning: {caveat}"))?;
    if !record.steps.is_empty() {
        text += &super::steps::describe(&record.steps);
    }
    if outcome.ending == Ending::Ready {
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
    outcome
        .shortfalls
        .iter()
        .try_for_each(|shortfall| writeln!(text, "{shortfall}"))?;
    if outcome.ending == Ending::Unplaced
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

/// What is left to do, and the commands that do it.
fn advise(
    commands: &Commands,
    outcome: &Outcome,
    record: &Record,
    promotes: bool,
) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    let perch = |verb| commands.perch(verb, record.deployment_id.as_deref());
    if outcome.ending == Ending::Ready {
        writeln!(
            text,
            "to promote: {}\nto abort:   {}",
            perch("promote"),
            perch("abort")
        )?;
    } else if !record.promoted && !record.backed_out {
        text += match record.lease_ended {
            Some(true) => "the share is set to 0%\n",
            Some(false) => "the share falls to 0% within a minute\n",
            None => "",
        };
    }
    match record.unfinished {
        Some(Unfinished::Submission) => text += "nothing was submitted\n",
        Some(Unfinished::Reply) => {
            text += "Nomad may have taken the job; to carry on, run the same command again\n"
        }
        Some(Unfinished::Steps) => text += "to resume, run the same command again\n",
        Some(Unfinished::Following) => {
            let resume = perch(if promotes { "promote" } else { "wait" });
            writeln!(
                text,
                "the deployment was left as it is; to resume: {resume}"
            )?;
        }
        Some(Unfinished::Abort) => writeln!(
            text,
            "the abort is not finished; to finish it: {}",
            perch("abort")
        )?,
        None => {}
    }
    if let Some(id) = record.deployment_id.as_ref().filter(|_| record.paused) {
        let resume = commands.nomad(["deployment", "resume"], &[short(id)]);
        writeln!(
            text,
            "it is paused; once the instances pass in Consul, the same command resumes it, as does: {resume}"
        )?;
    }
    if let Some(revert) = &record.revert {
        let version = revert.job_version;
        writeln!(
            text,
            "the job was reverted to its last stable version, as version {version}"
        )?;
        if revert.awaits_promotion {
            let promote = commands.perch("promote", revert.deployment_id.as_deref());
            writeln!(
                text,
                "the revert has canaries of its own, and awaits promotion: {promote}"
            )?;
        }
    }
    if let Some(version) = record.stable_version {
        let revert = commands.nomad(
            ["job", "revert"],
            &["-detach", "--", &commands.job.id, &version.to_string()],
        );
        writeln!(
            text,
            "to go back: {revert} && {}",
            commands.perch("promote", None)
        )?;
    }
    Ok(text)
}

/// Command lines that a shell reads back as meant, whatever the job is called.
struct Commands<'a> {
    job: &'a JobRef,
    region: Option<&'a str>,
}

impl Commands<'_> {
    fn perch(&self, verb: &str, deployment: Option<&str>) -> String {
        let (id, mut words) = (&*self.job.id, vec!["perch", verb]);
        let is_dashed = id.starts_with('-');
        words.extend((!is_dashed).then_some(id));
        words.extend(self.place(["--namespace", "--region"]));
        words.extend(deployment.into_iter().flat_map(|id| ["--deployment", id]));
        words.extend(is_dashed.then_some(["--", id]).into_iter().flatten());
        shlex::try_join(words).unwrap_or_default()
    }

    fn nomad(&self, command: [&str; 2], args: &[&str]) -> String {
        let words = ["nomad"]
            .into_iter()
            .chain(command)
            .chain(self.place(["-namespace", "-region"]));
        shlex::try_join(words.chain(args.iter().copied())).unwrap_or_default()
    }

    fn place(&self, flags: [&'static str; 2]) -> impl Iterator<Item = &str> {
        let namespace = Some(&*self.job.namespace).filter(|&name| name != "default");
        let given = flags.into_iter().zip([namespace, self.region]);
        given
            .filter_map(|(flag, value)| Some([flag, value?]))
            .flatten()
    }
}

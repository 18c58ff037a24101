//! `perch split`

use std::fmt::Write;
use std::time::Duration;

use anyhow::{bail, ensure};
use serde_json::json;

use super::connection::NomadArgs;
use super::options::{Format, Target, TrafficArgs, duration};
use super::output::{Report, warn};
use crate::http::Index;
use crate::model::{Deployment, Ending, Share, Split, short};
use crate::release::{Service, Traffic};
use crate::routing::{Intrusion, Route, RouterKind};

/// Set the share of requests that a job's canaries take
///
/// The share belongs to the present deployment, and never carries over to the next.
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,

    /// From 0 to 100, with up to two decimals
    #[arg(allow_negative_numbers = true)]
    percent: Share,

    /// Set it even if nothing seems to route by share
    #[arg(long)]
    force: bool,

    /// How long to wait for the load balancer to apply it
    #[arg(long, default_value = "30s", value_parser = duration)]
    timeout: Duration,

    #[command(flatten)]
    pub(super) format: Format,
    #[command(flatten)]
    nomad: NomadArgs,
    #[command(flatten)]
    traffic: TrafficArgs,
}

impl Args {
    pub(super) async fn run(self) -> anyhow::Result<Report> {
        let (nomad, traffic, job, share) = (
            self.nomad.connect()?,
            self.traffic.connect()?,
            self.target.job(),
            self.percent,
        );
        let Some(deployment) = nomad.latest_deployment(&job).await? else {
            ensure!(
                nomad.has_job(&job).await?,
                "Nomad has no {job}; check the name and --namespace"
            );
            bail!(
                "{job} has no canary deployment; deploy a new version with `canary = 1` in its \
                 update block"
            );
        };
        let Deployment {
            id,
            job_version,
            description,
            ..
        } = &deployment;
        let mut fields = json!({
            "job": job.id,
            "namespace": job.namespace,
            "job_version": job_version,
            "deployment_id": id,
        });
        if let Some(meant) = self
            .target
            .deployment
            .filter(|meant| !id.starts_with(meant))
        {
            let reason = format!(
                "the deployment of {job} is now {}, not {}",
                short(id),
                short(&meant)
            );
            fields["reason"] = json!(reason);
            return Ok(Report::new(
                Ending::Superseded,
                format!("superseded: {reason}"),
                fields,
            ));
        }
        ensure!(
            deployment.is_in_canary(),
            "{job} has no canary deployment; its latest, {}, has no canary to promote \
             ({description})",
            short(id)
        );

        let (allocs, _) = nomad.placements(&job, Index::default()).await?;
        let mut observation = traffic.observe_consul(&allocs).await?;
        match traffic.ask_traefik(&mut observation).await {
            // Taking traffic off must work whatever else is broken.
            Err(error) if share != Share::NONE => return Err(error.into()),
            _ => {}
        }
        let services = observation.services();
        if !self.force && share != Share::NONE {
            Traffic::require_routing(&job, &services)?;
        }

        let split = Split::new(id, share);
        let before = traffic.set(&job, &split).await?.map(|before| before.share);
        let before = before
            .or(services
                .iter()
                .filter_map(|service| service.starting_share)
                .max())
            .unwrap_or_default();
        let (mut ending, mut text) = match before == share {
            true => (
                Ending::Unchanged,
                format!("{job}: the canaries' share was {share}% already\n"),
            ),
            false => (
                Ending::Complete,
                format!("{job}: the canaries' share went from {before}% to {share}%\n"),
            ),
        };
        for Service {
            name,
            routed_by,
            passing_canaries,
            reading,
            ..
        } in &services
        {
            reading.doubts.iter().for_each(warn);
            if let Some((Intrusion::MayBreak(_), sentence)) = reading.intrusion() {
                warn(format_args!("{name}: {sentence}"));
            }
            if share != Share::NONE {
                reading
                    .routes
                    .iter()
                    .filter_map(Route::why_unsplit)
                    .for_each(warn);
            }
            match passing_canaries {
                _ if routed_by.is_empty() => writeln!(text, "  {name}: not routed by share")?,
                0 => warn(format_args!(
                    "no canary of {name} is passing, so promoted instances take everything for now"
                )),
                count => writeln!(
                    text,
                    "  {name}: through {}; passing canaries: {count}",
                    RouterKind::list(routed_by)
                )?,
            }
        }

        let mut lacking = "no answer".to_owned();
        if tokio::time::timeout(
            self.timeout,
            traffic.confirm(&mut observation, &split, &mut lacking),
        )
        .await
        .is_err()
        {
            ending = Ending::Timeout;
            writeln!(
                text,
                "timeout: the share is stored but not applied: {lacking}"
            )?;
            fields["reason"] = json!(lacking);
        } else if let Some(intrusion) = observation.services().iter().find_map(Service::intrusion) {
            let reason = format!("the share is stored, but does not hold for {intrusion}");
            if self.force {
                warn(reason);
            } else {
                ending = Ending::Failed;
                writeln!(text, "failed: {reason}")?;
                fields["reason"] = json!(reason);
            }
        } else if services
            .iter()
            .any(|service| service.routed_by.contains(&RouterKind::Traefik))
        {
            text += match traffic.traefik {
                Some(_) => "Traefik has applied it\n",
                None => "pass --traefik-api to wait until Traefik has applied it\n",
            };
        }
        (
            fields["previous_share"],
            fields["share"],
            fields["services"],
        ) = (json!(before), json!(share), json!(services));
        Ok(Report::new(ending, text, fields))
    }
}

//! Gathering what `check` needs to know about a job's surroundings.

use super::submit::validation;
use super::{Tell, Traffic, first_contact};
use crate::clients::http::Index;
use crate::clients::nomad::{JobBody, Nomad};
use crate::model::{Job, JobRef, Policy};
use crate::plan::diagnose::{self, Intent, Review, Surroundings};

/// Asks Consul only about a job that uses perch.
pub(crate) async fn review(
    nomad: &Nomad,
    traffic: &Traffic,
    reference: &JobRef,
    body: &JobBody,
    intent: Intent,
    tell: Tell<'_>,
) -> anyhow::Result<Review> {
    let job = body.job();
    let look = async || {
        let (placements, _) = nomad.placements(reference, Index::default()).await?;
        let is_running = |job: &Job| {
            placements
                .iter()
                .any(|placed| placed.is_live() && placed.version == job.version)
        };
        let versions = nomad.versions(reference).await?;
        let running = versions
            .iter()
            .map(|body| body.unsurged().job().clone())
            .filter(is_running)
            .collect();
        let consul = &traffic.consul;
        let (agents, keepers, names) = match job.uses_perch() {
            true => (
                Some(consul.agents().await?),
                consul.keepers().await?,
                consul.names(Index::default()).await?.0,
            ),
            false => Default::default(),
        };
        anyhow::Ok(Surroundings {
            running,
            agents,
            keepers,
            controllers: match Policy::is_in(job) {
                true => consul.controllers().await?,
                false => Vec::new(),
            },
            names,
            canary_names: consul.catalog(diagnose::canary_names(job)).await?,
            prefixes: traffic.prefixes.clone(),
        })
    };
    let mut review = diagnose::review(reference, job, &first_contact(tell, look).await?, intent);
    let nomads = first_contact(tell, async || validation(nomad, reference, body).await).await?;
    review.errors.extend(nomads.errors);
    review.warnings.extend(nomads.warnings);
    Ok(review)
}

//! Reads releases from Nomad and Consul, for `list`, `history` and `status`.

use std::time::SystemTime;

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::clients::consul::Consul;
use crate::clients::http::{Error, Index, PARALLEL};
use crate::clients::nomad::Nomad;
use crate::model::{Deployment, JobRef, Release, Seats};
use crate::plan::board::{self, Sight, Standing, State};

const UNREAD: &str = "cannot read the records of releases";

pub(crate) struct Archive {
    pub(crate) nomad: Nomad,
    pub(crate) consul: Consul,
}

pub(crate) struct History {
    pub(crate) standing: Option<Standing>,
    /// Newest first.
    pub(crate) releases: Vec<Release>,
    /// Why the records are as they were stored, if Nomad did not answer.
    pub(crate) warning: Option<String>,
}

impl Archive {
    pub(crate) async fn history(&self, job: &JobRef) -> anyhow::Result<History> {
        let seats = self.seats(&job.namespace).await.context(UNREAD)?;
        let releases = self.releases(job).await.context(UNREAD)?;
        match self.compile(job, releases.clone(), None, seats).await {
            Ok(history) => Ok(history),
            Err(error) => Ok(History {
                standing: None,
                releases,
                warning: Some(format!("the records may be out of date: {error}")),
            }),
        }
    }

    /// The same, but a job of which nothing at all is known is an error.
    pub(crate) async fn history_of_known(&self, job: &JobRef) -> anyhow::Result<History> {
        let history = self.history(job).await?;
        ensure!(
            !history.releases.is_empty() || self.nomad.has_job(job).await?,
            "Nomad has no {job}, and Consul no record of it; check the name and --namespace"
        );
        Ok(history)
    }

    /// Those that are under way or need a person, trouble first, and a sentence if Consul's side
    /// is missing.
    pub(crate) async fn under_way(
        &self,
        namespace: &str,
    ) -> anyhow::Result<(Vec<Standing>, Option<String>)> {
        let latest = self.nomad.latest_deployments(namespace).await?;
        let (seats, mut warning) = match self.seats(namespace).await {
            Ok(seats) => (Some(seats), None),
            Err(error) => (None, Some(error)),
        };
        let reads = latest.iter().map(async |(job, deployment)| {
            let read = match &seats {
                Some(_) => self.releases(job).await,
                None => Ok(Vec::new()),
            };
            let (mut releases, error) = match read {
                Ok(releases) => (releases, None),
                Err(error) => (Vec::new(), Some(error)),
            };
            releases.truncate(1);
            let own = seats.clone().unwrap_or_default();
            let history = self.compile(job, releases, Some(deployment), own).await?;
            Ok::<_, Error>((history.standing, error))
        });
        let read: Vec<_> = stream::iter(reads).buffered(PARALLEL).try_collect().await?;
        let mut standings = Vec::new();
        for (standing, error) in read {
            standings.extend(standing.filter(|own| own.state != State::Over));
            warning = warning.or(error);
        }
        board::rank(&mut standings);
        let explain = |error| format!("showing Nomad's side only: {UNREAD}: {error}");
        Ok((standings, warning.map(explain)))
    }

    /// `latest` and `seats` were read before `releases`, and are read again if a record is open:
    /// a runner that came or went in between must not make its release look abandoned.
    async fn compile(
        &self,
        job: &JobRef,
        releases: Vec<Release>,
        latest: Option<&Deployment>,
        mut seats: Seats,
    ) -> Result<History, Error> {
        let is_open = releases.iter().any(|release| !release.is_over());
        let deployments = match latest {
            Some(latest) if !is_open => vec![latest.clone()],
            _ => self.nomad.deployments(job, Index::default()).await?.0,
        };
        if is_open {
            seats.extend(self.seats(&job.namespace).await?);
        }
        let now = SystemTime::now().into();
        let dossier = board::compile(job, releases, &deployments, &seats, now);
        let mut has_moved_on = false;
        if let Some(newest) = dossier
            .releases
            .first()
            .filter(|own| board::is_rejected(own))
        {
            let live = self.nomad.job(job).await?;
            has_moved_on = live.is_none_or(|own| own.stopped || own.version != newest.job_version);
        }
        let sight = Sight {
            job,
            dossier: &dossier,
            has_moved_on,
            region: self.nomad.region(),
            now,
        };
        Ok(History {
            standing: sight.standing(),
            releases: dossier.releases,
            warning: None,
        })
    }

    async fn releases(&self, job: &JobRef) -> Result<Vec<Release>, Error> {
        Ok(self.consul.releases(job, Index::default()).await?.0)
    }

    async fn seats(&self, namespace: &str) -> Result<Seats, Error> {
        Ok(self.consul.seats(namespace, Index::default()).await?.0)
    }
}

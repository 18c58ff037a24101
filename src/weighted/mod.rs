//! The loop of `perch traefik`: from Consul to the file of weighted services.

mod out;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, gauge};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::consul::{Consul, Survey};
use crate::http::Error;
use crate::model::{Share, StoredSplit};
use crate::monitor::{self, Monitor};
use crate::routing::Catalog;
use crate::routing::traefik::{self, Dialect};
use crate::watch::{Backend, Task, follow, jittered};
pub(crate) use out::Out;

/// A change to an entry's meta alone does not show in its checks.
const RESYNC: Duration = Duration::from_secs(600);
/// How soon a file that someone removed or edited is put right.
const RECHECK: Duration = Duration::from_secs(5);

const BLIND: &str = "Consul shows no perch entry at all, so the file stays as it is; if perch is \
                     in use, the token needs node:read and service:read";

/// Runs until it is dropped. The file changes only after complete and successful reads.
pub(crate) async fn keep(consul: Consul, dialect: Dialect, out: Out, monitor: Monitor) {
    info!(version = env!("CARGO_PKG_VERSION"), file = %out.path().display(), "starting");
    let outages = monitor.outages.clone();
    let (survey_sender, mut surveys) = watch::channel(None);
    let (splits_sender, mut splits) = watch::channel(None);
    let (line, client) = (
        outages.line(Backend::Consul, "watch Consul's catalog"),
        consul.clone(),
    );
    let _surveying = Task::spawn(async move {
        follow(
            line,
            |index| client.survey(index),
            |read| drop(survey_sender.send_replace(read.ok().map(Arc::new))),
        )
        .await;
    });
    let (line, client) = (
        outages.line(Backend::Consul, "watch the shares in Consul"),
        consul.clone(),
    );
    let _following = Task::spawn(async move {
        follow(
            line,
            |index| client.splits(index),
            |read| drop(splits_sender.send_replace(read.ok().map(Arc::new))),
        )
        .await;
    });

    let mut line = outages.line(Backend::Consul, "update the file");
    let mut keeper = Keeper {
        consul,
        dialect,
        out,
        monitor,
        catalog: Catalog::new(),
        surveyed: None,
        resync: Instant::now(),
        text: None,
        warnings: BTreeSet::new(),
        shares: BTreeMap::new(),
    };
    let mut news = true;
    loop {
        let inputs = match (
            surveys.borrow_and_update().clone(),
            splits.borrow_and_update().clone(),
        ) {
            (Some(survey), Some(splits)) if news => Some((survey, splits)),
            _ => None,
        };
        let result = match inputs {
            Some((survey, splits)) => keeper.update(survey, &splits).await,
            None => keeper.write(),
        };
        if let Err(error) = result {
            line.down(&format_args!("{error:#}"));
            line.wait().await;
            news = true;
            continue;
        }
        line.up();
        if keeper.text.is_some() {
            outages.stamp(&[Backend::Consul]);
        }
        news = tokio::select! {
            _ = surveys.changed() => true,
            _ = splits.changed() => true,
            () = tokio::time::sleep(RECHECK) => false,
        };
    }
}

struct Keeper {
    consul: Consul,
    dialect: Dialect,
    out: Out,
    monitor: Monitor,
    catalog: Catalog,
    /// The survey that `catalog` is at least as new as.
    surveyed: Option<Arc<Survey>>,
    resync: Instant,
    /// What the file should hold.
    text: Option<String>,
    warnings: BTreeSet<(String, String)>,
    shares: BTreeMap<String, Share>,
}

impl Keeper {
    async fn update(
        &mut self,
        survey: Arc<Survey>,
        splits: &BTreeMap<String, StoredSplit>,
    ) -> anyhow::Result<()> {
        let previous = self.out.read()?;
        anyhow::ensure!(
            survey.has_agents || !survey.names.is_empty() || previous.is_empty(),
            BLIND
        );
        self.refresh(survey).await?;

        let rendered = traefik::render(&self.catalog, splits, &self.dialect, &previous);
        self.text = Some(rendered.document.to_string());
        self.write()?;
        for (service, cause) in rendered.warnings.difference(&self.warnings) {
            warn!(service, cause, "bad service");
        }
        for (service, share) in rendered
            .shares
            .iter()
            .filter(|&(name, share)| self.shares.get(name) != Some(share))
        {
            info!(service, percent = %share, "the canaries' share changed");
        }
        let bad: BTreeSet<_> = rendered
            .warnings
            .iter()
            .map(|(service, _)| service)
            .collect();
        gauge!("perch_bad_services").set(bad.len() as f64);
        monitor::set_shares(&mut self.shares.keys().cloned().collect(), &rendered.shares);
        let warnings: Vec<_> = rendered
            .warnings
            .iter()
            .map(|(service, cause)| format!("service {service:?}: {cause}"))
            .collect();
        self.monitor.publish(json!({
            "file": self.out.path().display().to_string(),
            "bad_services": warnings,
            "shares": rendered.shares,
        }));
        (self.warnings, self.shares) = (rendered.warnings, rendered.shares);
        Ok(())
    }

    /// Reads the names that differ from the last survey.
    async fn refresh(&mut self, survey: Arc<Survey>) -> Result<(), Error> {
        if Instant::now() >= self.resync {
            (self.surveyed, self.resync) = (None, Instant::now() + jittered(RESYNC));
        }
        let before = |name: &String| self.surveyed.as_ref()?.names.get(name);
        let changed = survey
            .names
            .iter()
            .filter(|&(name, seen)| before(name) != Some(seen));
        let fresh = self
            .consul
            .catalog(changed.map(|(name, _)| name.clone()).collect())
            .await?;
        self.catalog.extend(fresh);
        self.catalog
            .retain(|name, _| survey.names.contains_key(name));
        self.surveyed = Some(survey);
        Ok(())
    }

    fn write(&self) -> anyhow::Result<()> {
        if let Some(text) = &self.text
            && self.out.replace(text)?
        {
            counter!("perch_writes_total", "kind" => "file").increment(1);
            info!(bytes = text.len(), "wrote the file");
        }
        Ok(())
    }
}

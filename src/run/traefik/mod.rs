//! The loop of `perch traefik`: from Consul to the file of weighted services.

mod mirror;
mod out;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{counter, gauge};
use serde_json::json;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::clients::consul::{Consul, Survey};
use crate::model::{Keeper, Registration, Share, StoredSplit};
use crate::plan::routing::traefik::{self, Dialect, Inputs, Memories, Provider};
use crate::plan::routing::{CatalogTags, Pool};
use crate::run::monitor::{self, Monitor};
use crate::run::presence;
use crate::run::retry::{Backend, Task};
pub(crate) use mirror::Latest;
use mirror::Mirror;
pub(crate) use out::Out;

/// How soon a file that someone removed or edited is put right.
const RECHECK: Duration = Duration::from_secs(5);

/// How long a process that starts in the midst of a promotion leaves the file as it found it.
const PATIENCE: Duration = Duration::from_secs(10);

const BLIND: &str = "Consul shows no perch entry at all, so the file stays as it is; if perch is \
                     in use, the token needs node:read and service:read";

/// Runs until `stop`. The file changes only after complete and successful reads.
pub(crate) async fn keep(
    consul: Consul,
    dialect: Dialect,
    provider: Provider,
    out: Out,
    monitor: Monitor,
    stop: impl Future<Output = ()>,
) {
    info!(version = env!("CARGO_PKG_VERSION"), file = %out.path().display(), "starting");
    let entry = registration(&dialect, &provider);
    let written = watch::Sender::new(false);
    let presence = Task::spawn(presence::keep(
        consul.clone(),
        entry.clone(),
        monitor.outages.clone(),
        written.subscribe(),
        "commands will need --traefik-api",
    ));
    let mut state = State {
        consul,
        dialect,
        provider,
        out,
        monitor,
        written,
        mirror: Mirror::new(),
        memories: Memories::new(),
        deadline: None,
        text: None,
        warnings: BTreeSet::new(),
        shares: BTreeMap::new(),
    };
    tokio::select! {
        () = state.run() => {}
        () = stop => {}
    }
    drop(presence);
    presence::deregister(&state.consul, &entry).await;
}

/// The ID of the entry of the process that keeps `out` on this host.
pub(crate) fn keeper_id(out: &Out) -> String {
    // A container gets a new host name when it is restarted, and its allocation stays the same.
    let host = std::env::var("NOMAD_ALLOC_ID").unwrap_or_else(|_| presence::host());
    Keeper::id(&[host.trim(), &out.path().to_string_lossy()])
}

fn registration(dialect: &Dialect, provider: &Provider) -> Registration {
    let keeper = Keeper {
        id: dialect.keeper.clone(),
        prefix: dialect.traefik.prefix().to_owned(),
        traefik_version: dialect.version.to_string(),
        provider: (*provider != Provider::default()).then(|| provider.to_string()),
        ..Keeper::default()
    };
    keeper.registration(dialect.traefik.keeper_tags(&keeper.id))
}

struct State {
    consul: Consul,
    dialect: Dialect,
    provider: Provider,
    out: Out,
    monitor: Monitor,
    written: watch::Sender<bool>,
    mirror: Mirror,
    memories: Memories,
    /// When to render again although nothing has changed.
    deadline: Option<Instant>,
    /// What the file should hold.
    text: Option<String>,
    warnings: BTreeSet<(String, String)>,
    shares: BTreeMap<String, Share>,
}

impl State {
    /// Never returns.
    async fn run(&mut self) {
        let outages = self.monitor.outages.clone();
        macro_rules! latest {
            ($read:ident, $activity:literal) => {{
                let consul = self.consul.clone();
                Latest::follow(outages.activity(Backend::Consul, $activity), move |index| {
                    let consul = consul.clone();
                    async move { consul.$read(index).await }
                })
            }};
        }
        let mut survey = latest!(survey, "watch Consul's catalog");
        let mut names = latest!(names, "watch the tags in Consul's catalog");
        let mut splits = latest!(splits, "watch the shares in Consul");
        let mut activity = outages.activity(Backend::Consul, "update the file");
        let mut news = true;
        loop {
            let result = match (survey.get(), names.get(), splits.get()) {
                (Some(survey), Some(names), Some(splits)) if news => {
                    self.update(survey, names, &splits).await
                }
                _ => self.write(),
            };
            if let Err(error) = result {
                activity.down(&format_args!("{error:#}"));
                activity.wait().await;
                news = true;
                continue;
            }
            activity.up();
            if self.text.is_some() {
                outages.stamp(&[Backend::Consul]);
                self.written.send_replace(true);
            }
            news = tokio::select! {
                _ = survey.changed() => true,
                _ = names.changed() => true,
                _ = splits.changed() => true,
                () = tokio::time::sleep(RECHECK) => self.deadline.is_some_and(|at| at <= Instant::now()),
            };
        }
    }

    async fn update(
        &mut self,
        survey: Arc<Survey>,
        names: Arc<CatalogTags>,
        splits: &BTreeMap<String, StoredSplit>,
    ) -> anyhow::Result<()> {
        let previous = self.provider.of_file(self.out.read()?);
        anyhow::ensure!(
            survey.has_agents || !survey.names.is_empty() || previous.is_empty(),
            BLIND
        );
        self.mirror
            .refresh(&self.consul, survey, names.clone())
            .await?;

        if self.text.is_none() && !previous.is_empty() && self.awaits_promotion() {
            return Ok(());
        }

        let inputs = Inputs {
            catalog: &self.mirror.catalog,
            names: &names,
            splits,
            previous: &previous,
            memories: &self.memories,
            now: Instant::now(),
        };
        let rendered = traefik::render(inputs, &self.dialect);
        (self.memories, self.deadline) = (rendered.memories, rendered.deadline);
        self.text = Some(self.provider.to_file(rendered.document).to_string());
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

    /// Whether the first file must wait, because the one that is there has routes that the catalog
    /// lacks for the moment.
    fn awaits_promotion(&mut self) -> bool {
        let pools = Pool::all(&self.mirror.catalog);
        let Some(pool) = pools.iter().find(|pool| pool.lacks_sources()) else {
            return false;
        };
        let limit = self.deadline.get_or_insert_with(|| {
            info!(
                service = pool.name,
                "keeping the file until a promotion ends"
            );
            Instant::now() + PATIENCE
        });
        Instant::now() < *limit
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

//! The per-node loop. Background tasks send it news; each time it wakes it reads the local Consul
//! agent, asks `reconcile` for a plan, starts the reads that the plan lacks, and does its writes.

mod inquiries;
mod presence;
mod watches;
mod writer;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use crate::consul::Consul;
use crate::http::{Error, Index};
use crate::model::{Allocation, Node};
use crate::nomad::Nomad;
use crate::reconcile::{self, Answer, Config, Fact, Plan, Problem, Question, View, Wait};
use crate::watch::{Line, Outages, Task, insist};
use inquiries::{Inquiries, Ticket};
use watches::Watches;
use writer::Writer;

/// The catalog does not announce every change on the local agent, such as a check removed by hand.
const LOCAL_RESYNC: Duration = Duration::from_secs(30);

const NOT_A_CLIENT: &str = "NOMAD_ADDR leads to a server that runs no allocations; point it at \
                            this node's Nomad client, or pass --node-id";

pub(crate) struct Agent {
    pub(crate) nomad: Nomad,
    pub(crate) consul: Consul,
    pub(crate) config: Config,
    /// `None` asks the Nomad agent which node it is.
    pub(crate) node_id: Option<String>,
}

impl Agent {
    /// Runs until it is dropped, which leaves the entries as they are.
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let outages = Outages::default();
        let node_id = match self.node_id {
            Some(id) => id,
            None => insist(&mut outages.line("learn the node's ID"), || {
                self.nomad.own_node_id()
            })
            .await
            .context(NOT_A_CLIENT)?,
        };
        info!(version = env!("CARGO_PKG_VERSION"), node = node_id, namespaces = %self.config.scope, "starting");

        let (sender, mut news) = mpsc::unbounded_channel();
        let context = Context {
            nomad: self.nomad,
            consul: self.consul,
            node_id,
            outages,
            sender,
        };
        let mut state = State::new(self.config, context);
        loop {
            let next = state.pass().await;
            if let Ok(Some(first)) = tokio::time::timeout_at(next.into(), news.recv()).await {
                state.absorb(first);
            }
            while let Ok(more) = news.try_recv() {
                state.absorb(more);
            }
        }
    }

    /// The plan that the agent would start with. Writes nothing and retries nothing.
    pub(crate) async fn preview(self) -> anyhow::Result<Plan> {
        let Self {
            nomad,
            consul,
            config,
            node_id,
        } = self;
        let node_id = match node_id {
            Some(id) => id,
            None => nomad.own_node_id().await?.context(NOT_A_CLIENT)?,
        };
        let mut view = View::new();
        view.node = Fact::Known(nomad.node(&node_id).await?);
        view.local = Fact::Known(consul.local().await?.instances);
        view.list(Fact::Known(
            nomad.node_allocations(&node_id, Index::default()).await?.0,
        ));
        consider(&nomad, &consul, &config, &mut view)
            .await?
            .context("the view is incomplete")
    }
}

/// Answers questions until a plan for `view` lacks nothing.
pub(crate) async fn consider(
    nomad: &Nomad,
    consul: &Consul,
    config: &Config,
    view: &mut View,
) -> Result<Option<Plan>, Error> {
    while let Some(plan) = reconcile::plan(config, view, Instant::now()) {
        view.follow(&plan);
        if view.answers_all(&plan) {
            return Ok(Some(plan));
        }
        for question in plan.questions {
            if !view.knows(&question) {
                let (answer, _) =
                    inquiries::read(nomad, consul, &question, Index::default()).await?;
                view.learn(question, answer);
            }
        }
    }
    Ok(None)
}

/// What every background task is given.
#[derive(Clone)]
struct Context {
    nomad: Nomad,
    consul: Consul,
    node_id: String,
    outages: Outages,
    sender: mpsc::UnboundedSender<News>,
}

impl Context {
    fn send(&self, news: News) {
        // Fails only while the agent shuts down.
        let _ = self.sender.send(news);
    }
}

enum News {
    Node(Node),
    Listing(Fact<Vec<Allocation>>),
    /// Something on the local Consul agent may have changed. Every pass reads it anyway.
    Local,
    /// The sources of the allocation with this ID changed.
    Sources(String),
    /// Events may have been missed, in one namespace or in all.
    Resync(Option<String>),
    Answered(Ticket, Question, Fact<Answer>),
}

struct State {
    config: Config,
    context: Context,
    view: View,
    watches: Watches,
    inquiries: Inquiries,
    writer: Writer,
    local: Line,
    /// Turns true once the agent has caught up for the first time.
    synced: watch::Sender<bool>,
    _presence: Task,
    problems: BTreeSet<Problem>,
    waits: BTreeSet<Wait>,
}

impl State {
    fn new(config: Config, context: Context) -> Self {
        let synced = watch::Sender::new(false);
        Self {
            view: View::new(),
            watches: Watches::start(&context),
            inquiries: Inquiries::new(),
            writer: Writer::default(),
            local: context.outages.line("read the local Consul agent"),
            _presence: Task::spawn(presence::keep(
                context.clone(),
                config.clone(),
                synced.subscribe(),
            )),
            synced,
            problems: BTreeSet::new(),
            waits: BTreeSet::new(),
            config,
            context,
        }
    }

    fn absorb(&mut self, news: News) {
        match news {
            News::Node(node) => self.view.node = Fact::Known(node),
            News::Listing(listing) => {
                if let Fact::Known(allocations) = &listing {
                    self.watches.follow_jobs(&self.context, &self.config.scope, allocations);
                }
                let vanished = self.view.list(listing);
                self.forget(|question| matches!(question, Question::Sources(alloc) if vanished.contains(&alloc.id)));
            }
            News::Local => {}
            News::Sources(id) => self.forget(|question| matches!(question, Question::Sources(alloc) if alloc.id == id)),
            News::Resync(namespace) => self.forget(|question| {
                matches!(question, Question::Sources(alloc) if namespace.as_ref().is_none_or(|n| *n == alloc.namespace))
            }),
            News::Answered(ticket, question, _) if !self.inquiries.is_current(&question, ticket) => {}
            News::Answered(_, question, Fact::Known(answer)) => self.view.learn(question, answer),
            News::Answered(_, question, Fact::Unknown) => self.view.forget(|other| *other == question),
        }
    }

    /// Drops answers, and the reads under way, which may have begun before the change.
    fn forget(&mut self, outdated: impl Fn(&Question) -> bool) {
        self.view.forget(&outdated);
        self.inquiries.cancel(&outdated);
    }

    /// Returns when to look again if no news comes.
    async fn pass(&mut self) -> Instant {
        match self.context.consul.local().await {
            Ok(local) => {
                self.local.up();
                self.watches.follow_catalog(&self.context, local.node);
                self.view.local = Fact::Known(local.instances);
            }
            Err(error) => {
                self.local.down(&error);
                self.view.local = Fact::Unknown;
                self.local.wait().await;
                return Instant::now();
            }
        }

        let now = Instant::now();
        let resync = now + LOCAL_RESYNC;
        let Some(plan) = reconcile::plan(&self.config, &self.view, now) else {
            return resync;
        };
        self.view.follow(&plan);
        self.inquiries.follow(&self.context, &plan.questions);
        let complete = self.view.answers_all(&plan);
        self.narrate(&plan, complete);

        let written = self
            .writer
            .apply(&self.context.consul, &plan.actions, complete)
            .await;
        if written.failed {
            // By the next attempt, the state that was to be carried over is old.
            self.forget(|question| matches!(question, Question::SourceChecks(_)));
        }
        if complete && !written.any && !self.synced.send_replace(true) {
            info!("in sync");
        }
        [plan.deadline, written.again]
            .into_iter()
            .flatten()
            .fold(resync, Instant::min)
    }

    /// Logs each problem and wait once. A plan that lacks answers may overlook some that still hold.
    fn narrate(&mut self, plan: &Plan, complete: bool) {
        for Problem {
            job,
            service,
            cause,
        } in plan.problems.difference(&self.problems)
        {
            warn!(
                namespace = job.namespace,
                job = job.id,
                service,
                cause,
                "bad service"
            );
        }
        for Wait {
            alloc,
            name,
            reason,
        } in plan.waits.difference(&self.waits)
        {
            info!(allocation = alloc, service = name, reason, "keeping");
        }
        if complete {
            self.problems.clear();
            self.waits.clear();
        }
        self.problems.extend(plan.problems.iter().cloned());
        self.waits.extend(plan.waits.iter().cloned());
    }
}

//! The standing watches: the node's allocations, its sources, and its part of Consul's catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use reqwest::StatusCode;

use super::{Context, News};
use crate::http::Index;
use crate::model::{Allocation, Node, Provider, Settings};
use crate::watch::{Backend, Task, follow, insist, jittered};

/// Nomad's event stream can skip events without saying so.
const RESYNC: Duration = Duration::from_secs(300);
/// Nomad compares every event with every key.
const MAX_KEYS: usize = 200;
/// For the events that were on their way on a stream that has been replaced.
const OVERLAP: Duration = Duration::from_millis(250);

pub(super) struct Watches {
    _allocations: Task,
    _resync: Task,
    /// With Consul's name for the node.
    catalog: Option<(String, Task)>,
    /// One event stream for each namespace. A stream for all of them would deliver nothing to a
    /// token that can read only some.
    streams: BTreeMap<String, Stream>,
}

struct Stream {
    keys: BTreeSet<String>,
    connected: Arc<AtomicBool>,
    _task: Task,
}

/// The allocations that each key of a subscription stands for.
type Keys = BTreeMap<String, Vec<String>>;

impl Watches {
    pub(super) fn start(context: &Context) -> Self {
        Self {
            _allocations: Task::spawn(allocations(context.clone())),
            _resync: Task::spawn(resync(context.clone())),
            catalog: None,
            streams: BTreeMap::new(),
        }
    }

    pub(super) fn follow_catalog(&mut self, context: &Context, node: Option<String>) {
        if let Some(node) = node
            && self
                .catalog
                .as_ref()
                .is_none_or(|(watched, _)| *watched != node)
        {
            self.catalog = Some((node.clone(), Task::spawn(catalog(context.clone(), node))));
        }
    }

    /// Subscribes to this node's sources in Nomad's registry. A job's ID stands in only where a
    /// source's cannot be told, since it brings the events of the job's instances on every node.
    pub(super) fn follow_sources(&mut self, context: &Context, allocations: &[Allocation]) {
        let served = || {
            allocations.iter().filter(|alloc| {
                alloc.is_live() && context.config.scope.serves(&alloc.job.namespace)
            })
        };
        let by_job = served().count() > MAX_KEYS;
        let mut wanted = BTreeMap::<&str, Keys>::new();
        for alloc in served() {
            for service in alloc
                .services
                .iter()
                .filter(|spec| spec.provider == Provider::Nomad && Settings::opted_in(&spec.meta))
            {
                let own = Some(service.source_id(&alloc.id, &alloc.group))
                    .filter(|id| !by_job && !id.contains(['$', ':']));
                let key = own.unwrap_or_else(|| alloc.job.id.clone());
                wanted
                    .entry(&alloc.job.namespace)
                    .or_default()
                    .entry(key)
                    .or_default()
                    .push(alloc.id.clone());
            }
        }
        self.streams
            .retain(|namespace, _| wanted.contains_key(namespace.as_str()));
        for (namespace, keys) in wanted {
            // A key that is no longer needed goes with the next one that is.
            if self
                .streams
                .get(namespace)
                .is_none_or(|stream| keys.keys().any(|key| !stream.keys.contains(key)))
            {
                let (previous, connected) = (
                    self.streams.remove(namespace),
                    Arc::new(AtomicBool::new(false)),
                );
                let stream = Stream {
                    keys: keys.keys().cloned().collect(),
                    connected: connected.clone(),
                    _task: Task::spawn(sources(
                        context.clone(),
                        namespace.to_owned(),
                        keys,
                        connected,
                        previous,
                    )),
                };
                self.streams.insert(namespace.to_owned(), stream);
            }
        }
    }
}

async fn allocations(context: Context) {
    let line = context.line(Backend::Nomad, "list the node's allocations");
    let context = &context;
    let read = |index| async move {
        match &context.config.only {
            Some(alloc) => context.nomad.one_allocation(alloc, index).await,
            None => {
                context
                    .nomad
                    .node_allocations(&context.node_id, index)
                    .await
            }
        }
    };
    follow(line, read, |listing| {
        context.send(News::Listing(listing.into()))
    })
    .await;
}

async fn resync(context: Context) {
    let mut line = context.line(Backend::Nomad, "read the node");
    loop {
        let read = || async {
            match context.nomad.node(&context.node_id).await {
                // A sidecar gets by without the node's variables.
                Err(error)
                    if context.config.only.is_some() && error.is(StatusCode::FORBIDDEN, "") =>
                {
                    Ok(Node {
                        id: context.node_id.clone(),
                        ..Node::default()
                    })
                }
                node => node,
            }
        };
        context.send(News::Node(insist(&mut line, read).await));
        tokio::time::sleep(jittered(RESYNC)).await;
        context.send(News::Resync(None));
    }
}

/// The local agent's own lists do not block, but it syncs every change to the catalog at once.
async fn catalog(context: Context, node: String) {
    let line = context.line(Backend::Consul, "watch the node in Consul's catalog");
    let read = |index| context.consul.on_node(&node, index);
    follow(line, read, |_| context.send(News::Local)).await;
}

/// Takes over from `previous` without a gap, so that only the sources of new keys are read again.
async fn sources(
    context: Context,
    namespace: String,
    keys: Keys,
    connected: Arc<AtomicBool>,
    mut previous: Option<Stream>,
) {
    let mut line = context.line(Backend::Nomad, "follow Nomad's service events");
    let subscription = keys.keys().cloned().collect();
    loop {
        let attempt = context
            .nomad
            .service_events(&namespace, &subscription)
            .await;
        let previous = previous
            .take()
            .filter(|previous| previous.connected.load(Relaxed));
        let error = match attempt {
            Ok(mut stream) => {
                line.up();
                connected.store(true, Relaxed);
                match &previous {
                    Some(previous) => {
                        let new = keys.iter().filter(|(key, _)| !previous.keys.contains(*key));
                        new.flat_map(|(_, allocs)| allocs).for_each(|alloc| {
                            context.send(News::Sources(alloc.clone(), Index::default()))
                        });
                    }
                    None => context.send(News::Resync(Some(namespace.clone()))),
                }
                let _overlap = Task::spawn(async move {
                    tokio::time::sleep(OVERLAP).await;
                    drop(previous);
                });
                loop {
                    match stream.next().await {
                        Ok(events) => {
                            let here = events
                                .into_iter()
                                .filter(|event| event.node == context.node_id);
                            here.for_each(|event| {
                                context.send(News::Sources(event.alloc, event.index))
                            });
                        }
                        Err(error) => break error,
                    }
                }
            }
            Err(error) => error,
        };
        connected.store(false, Relaxed);
        line.down(&error);
        line.wait().await;
    }
}

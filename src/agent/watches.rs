//! The standing watches: the node's allocations, its sources, and its part of Consul's catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use reqwest::StatusCode;

use super::{Context, News};
use crate::model::{Allocation, Node, Provider, Settings};
use crate::watch::{Backend, Task, follow, insist, jittered};

/// Nomad's event stream can skip events without saying so.
const RESYNC: Duration = Duration::from_secs(300);

pub(super) struct Watches {
    _allocations: Task,
    _resync: Task,
    /// With Consul's name for the node.
    catalog: Option<(String, Task)>,
    /// One event stream for each namespace, with the jobs that it covers. A stream for all
    /// namespaces would deliver nothing to a token that can read only some.
    streams: BTreeMap<String, (BTreeSet<String>, Task)>,
}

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

    /// Subscribes to the jobs that have a source in Nomad's registry on this node.
    pub(super) fn follow_jobs(&mut self, context: &Context, allocations: &[Allocation]) {
        let mut wanted = BTreeMap::<&str, BTreeSet<String>>::new();
        for alloc in allocations
            .iter()
            .filter(|alloc| alloc.is_live() && context.config.scope.serves(&alloc.job.namespace))
        {
            let mut services = alloc.services.iter();
            if services
                .any(|spec| spec.provider == Provider::Nomad && Settings::opted_in(&spec.meta))
            {
                wanted
                    .entry(&alloc.job.namespace)
                    .or_default()
                    .insert(alloc.job.id.clone());
            }
        }
        // A job that left is dropped at the next change of subscription, which costs a resync.
        self.streams.retain(|namespace, (jobs, _)| {
            wanted
                .get(namespace.as_str())
                .is_some_and(|w| w.is_subset(jobs))
        });
        for (namespace, jobs) in wanted {
            self.streams.entry(namespace.to_owned()).or_insert_with(|| {
                (
                    jobs.clone(),
                    Task::spawn(sources(context.clone(), namespace.to_owned(), jobs)),
                )
            });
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

async fn sources(context: Context, namespace: String, jobs: BTreeSet<String>) {
    let mut line = context.line(Backend::Nomad, "follow Nomad's service events");
    loop {
        let mut stream = insist(&mut line, || {
            context.nomad.service_events(&namespace, &jobs)
        })
        .await;
        context.send(News::Resync(Some(namespace.clone())));
        let error = loop {
            match stream.next().await {
                Ok(events) => {
                    let here = events
                        .into_iter()
                        .filter(|event| event.node == context.node_id);
                    here.for_each(|event| context.send(News::Sources(event.alloc)));
                }
                Err(error) => break error,
            }
        };
        line.down(&error);
        line.wait().await;
    }
}

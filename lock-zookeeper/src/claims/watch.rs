//! Watches the nodes that block a client's first waiter on each name.

use std::future::pending;

use foldhash::HashSet;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lock_core::store::Claim;
use tokio::sync::oneshot;
use tokio::time::sleep;
use zookeeper_client::{Error, EventType};

use super::connection::{Connection, Job, Jobs};
use crate::layout::Mark;
use crate::queue::{OwnedNodes, Reported};

/// Follows a change to the queues of `claims`: wakes the claims that are now granted, and watches
/// the blockers of each first waiter. A blocker that this client owns needs no watch.
pub(super) fn update_watches<'a>(
    connection: &Connection,
    owned: &mut OwnedNodes,
    claims: impl Iterator<Item = &'a Claim>,
) {
    for name in claims.map(|claim| &claim.name).collect::<HashSet<_>>() {
        let Some(view) = owned.views.get_mut(name) else { continue };
        let holders = view.nodes().range(..view.granted()).filter_map(|node| node.own.as_ref());
        let unreported = holders.filter(|own| own.reported == Reported::Queued);
        unreported.for_each(|own| connection.wakes.claim(own.id));

        let Some(waiter) = view.first_waiter() else { continue };
        let blockers = view.blockers(waiter);
        // With no known blocker, the waiter only lacks a listing, which its check will fetch.
        if let Some(own) = view.own(waiter).filter(|_| blockers.is_empty()) {
            connection.wakes.claim(own.id);
        }
        for index in blockers {
            let Some(node) = view.node_mut(index) else { break };
            if node.own.is_none() && node.watch.is_none() {
                let (cancel, cancelled) = oneshot::channel();
                node.watch = Some(cancel);
                let (name, child) = (name.clone(), node.child.clone());
                let _ = connection.jobs.send(Job::Watch { name, child, cancelled });
            }
        }
    }
}

/// Runs the connection's jobs. The driver's watchers panic if they outlive the driver, so this
/// must run in the same task.
pub(crate) async fn run_jobs(connection: &Connection, mut jobs: Jobs) {
    let mut running = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(job) = jobs.recv() => running.push(run_job(connection, job)),
            Some(()) = running.next() => {}
            else => return,
        }
    }
}

async fn run_job(connection: &Connection, job: Job) {
    match job {
        Job::Watch { name, child, cancelled } => tokio::select! {
            biased;
            _ = cancelled => {}
            is_deleted = watch_node(connection, &name, &child) => {
                end_watch(connection, &name, &child, is_deleted);
            }
        },
        Job::AwaitMark(claim, reply) => {
            // These errors mean that the claim was revoked, or that its node was deleted by hand.
            if matches!(reply.await, Err(Error::BadVersion | Error::NoNode)) {
                connection.wakes.claim(claim);
            }
        }
    }
}

/// Returns `true` once the node is deleted, or `false` if it must be looked at again.
///
/// When the node is marked as held, the view drops the nodes ahead of it. So when it is deleted
/// in turn, the view already shows the next grant, and the hand-off needs no read.
async fn watch_node(connection: &Connection, name: &str, child: &str) -> bool {
    let nodes = &connection.nodes;
    let path = nodes.settings.layout.node(name, child);
    loop {
        match nodes.driver.get_and_watch_data(&path).await {
            Ok((data, stat, watcher)) => {
                if Mark::decode(&data, &stat).0 == Mark::Held
                    && let Ok(mut owned) = connection.owned()
                    && let Some(view) = owned.views.get_mut(name)
                {
                    view.note_granted(child);
                }
                match watcher.changed().await.event_type {
                    EventType::NodeDataChanged => {}
                    event => return event == EventType::NodeDeleted,
                }
            }
            Err(Error::NoNode) => return true,
            // A node that may not be read cannot be watched, so the waiter polls.
            Err(Error::NoAuth) => {
                sleep(nodes.session_timeout() / 8).await;
                return false;
            }
            Err(_) => {
                connection.abandon();
                pending().await
            }
        }
    }
}

fn end_watch(connection: &Connection, name: &str, child: &str, is_deleted: bool) {
    let Ok(mut owned) = connection.owned() else { return };
    let Some(view) = owned.views.get_mut(name) else { return };
    if let Some(own) = view.first_waiter().and_then(|index| view.own(index)) {
        connection.wakes.claim(own.id);
    }
    if is_deleted {
        owned.remove_child(name, child);
    } else if let Some(node) = view.find_child(child).and_then(|index| view.node_mut(index)) {
        node.watch = None;
    }
}

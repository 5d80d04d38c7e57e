//! Watches what holds back a client's first waiter on each name.

use std::future::pending;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustc_hash::FxHashSet;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use zookeeper_client::{Error, EventType};

use crate::book::Book;
use crate::connection::Connection;

/// A request to wake a name's first waiter when the node `child` leaves.
pub(crate) struct Watch {
    name: Arc<str>,
    child: Box<str>,
    cancelled: oneshot::Receiver<()>,
}

impl Connection {
    /// After a change to the lines of `names`: wakes the claims that it has granted, and watches
    /// what holds back the first waiter. A blocker of this client's own needs no watch.
    pub(crate) fn attend<'a>(
        &self,
        book: &mut Book,
        names: impl IntoIterator<Item = &'a Arc<str>>,
    ) {
        for name in names.into_iter().collect::<FxHashSet<_>>() {
            let Some(line) = book.lines.get_mut(name) else { continue };
            let holders = line.nodes().range(..line.granted()).filter_map(|node| node.own.as_ref());
            let untold = holders.filter(|own| own.accepted && own.granted.is_none());
            untold.for_each(|own| self.wakes.claim(own.id));

            let Some(waiter) = line.first_waiter() else { continue };
            let blockers = line.blockers(waiter);
            if let Some(own) = line.nodes().get(waiter).and_then(|node| node.own.as_ref())
                && blockers.is_empty()
            {
                self.wakes.claim(own.id);
            }
            for index in blockers {
                let Some(node) = line.node_mut(index) else { break };
                if node.own.is_none() && node.watch.is_none() {
                    let (cancel, cancelled) = oneshot::channel();
                    node.watch = Some(cancel);
                    let watch = Watch { name: name.clone(), child: node.child.clone(), cancelled };
                    let _ = self.watches.send(watch);
                }
            }
        }
    }

    /// The driver's watchers panic if they outlive it, so they all run in its task.
    pub(crate) async fn watch_all(&self, mut requests: mpsc::UnboundedReceiver<Watch>) {
        let mut watches = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(watch) = requests.recv() => watches.push(self.watch(watch)),
                Some(()) = watches.next() => {}
                else => return,
            }
        }
    }

    async fn watch(&self, Watch { name, child, cancelled }: Watch) {
        let path = self.settings.layout.node(&name, &child);
        let has_left = async {
            // A watch on its children fires when it is deleted, but not when it is marked.
            match self.client.list_and_watch_children(&path).await {
                Ok((_, watcher)) => watcher.changed().await.event_type == EventType::NodeDeleted,
                Err(Error::NoNode) => true,
                // A node that may not be read cannot be watched, so look again in a while.
                Err(Error::NoAuth) => {
                    sleep(self.lease() / 8).await;
                    false
                }
                Err(_) => {
                    self.abandon();
                    pending().await
                }
            }
        };
        let has_left = tokio::select! {
            biased;
            _ = cancelled => return,
            has_left = has_left => has_left,
        };
        let Ok(mut book) = self.book() else { return };
        let Some(line) = book.lines.get_mut(&name) else { return };
        let waiter = line.first_waiter().and_then(|index| line.nodes().get(index)?.own.as_ref());
        if let Some(own) = waiter {
            self.wakes.claim(own.id);
        }
        if has_left {
            book.remove(&name, &child);
        } else if let Some(node) = line.find_child(&child).and_then(|index| line.node_mut(index)) {
            node.watch = None;
        }
    }
}

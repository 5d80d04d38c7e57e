//! Watches what holds back a client's first waiter on each name.

use std::future::pending;
use std::sync::Arc;

use foldhash::HashSet;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use zookeeper_client::{Error, EventType};

use crate::book::Book;
use crate::connection::Connection;
use crate::layout::Mark;

/// A request to wake a name's first waiter when the node `child` leaves.
pub(crate) struct Watch {
    name: Arc<str>,
    child: Box<str>,
    cancelled: oneshot::Receiver<()>,
}

impl Connection {
    /// After a change to the views of `names`: wakes the claims that it has granted, and watches
    /// what holds back the first waiter. A blocker of this client's own needs no watch.
    pub(crate) fn attend<'a>(
        &self,
        book: &mut Book,
        names: impl IntoIterator<Item = &'a Arc<str>>,
    ) {
        for name in names.into_iter().collect::<HashSet<_>>() {
            let Some(view) = book.views.get_mut(name) else { continue };
            let holders = view.nodes().range(..view.granted()).filter_map(|node| node.own.as_ref());
            let untold = holders.filter(|own| own.is_accepted && !own.is_told);
            untold.for_each(|own| self.wakes.claim(own.id));

            let Some(waiter) = view.first_waiter() else { continue };
            let blockers = view.blockers(waiter);
            if let Some(own) = view.own(waiter)
                && blockers.is_empty()
            {
                self.wakes.claim(own.id);
            }
            for index in blockers {
                let Some(node) = view.node_mut(index) else { break };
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
        let has_left = tokio::select! {
            biased;
            _ = cancelled => return,
            has_left = self.leaves(&name, &child) => has_left,
        };
        let Ok(mut book) = self.book() else { return };
        let Some(view) = book.views.get_mut(&name) else { return };
        if let Some(own) = view.first_waiter().and_then(|index| view.own(index)) {
            self.wakes.claim(own.id);
        }
        if has_left {
            book.remove(&name, &child);
        } else if let Some(node) = view.find_child(&child).and_then(|index| view.node_mut(index)) {
            node.watch = None;
        }
    }

    /// Waits until the node has left, or else is worth another look.
    ///
    /// Its mark tells of its grant beforehand. So when it leaves, the view already lacks those
    /// that were ahead of it, and the hand-off takes no read.
    async fn leaves(&self, name: &str, child: &str) -> bool {
        let path = self.settings.layout.node(name, child);
        loop {
            match self.client.get_and_watch_data(&path).await {
                Ok((data, stat, watcher)) => {
                    if Mark::read(&data, &stat).0 == Mark::Held
                        && let Ok(mut book) = self.book()
                        && let Some(view) = book.views.get_mut(name)
                    {
                        view.clear_before(child);
                    }
                    match watcher.changed().await.event_type {
                        EventType::NodeDataChanged => {}
                        event => return event == EventType::NodeDeleted,
                    }
                }
                Err(Error::NoNode) => return true,
                // A node that may not be read cannot be watched, so look again in a while.
                Err(Error::NoAuth) => {
                    sleep(self.lease() / 8).await;
                    return false;
                }
                Err(_) => {
                    self.abandon();
                    pending().await
                }
            }
        }
    }
}

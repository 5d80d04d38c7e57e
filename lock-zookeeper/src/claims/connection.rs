//! The state that all calls share while one connection of a session lasts.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use lock_core::store::{ClaimId, Epoch};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{SetOnce, mpsc, oneshot};
use zookeeper_client::{Error, Stat};

use super::token_offset::WatchedOffset;
use super::wakes::Wakes;
use crate::error::{Result, connection_lost};
use crate::nodes::NodeClient;
use crate::queue::{OwnedNodes, QueueView};

/// Work that goes on in the session's task after the call that started it has returned.
pub(crate) enum Job {
    /// Wakes the first waiter on `name` when the node `child` is deleted.
    Watch { name: Arc<str>, child: Box<str>, cancelled: oneshot::Receiver<()> },
    /// Wakes a claim if the write that marks its node as held fails.
    AwaitMark(ClaimId, BoxFuture<'static, Result<Stat, Error>>),
}

pub(crate) type Jobs = mpsc::UnboundedReceiver<Job>;

pub(crate) struct Connection {
    pub nodes: NodeClient,
    pub epoch: Mutex<Epoch>,
    pub(super) wakes: Arc<Wakes>,
    pub(super) jobs: mpsc::UnboundedSender<Job>,
    pub(super) token_offset: tokio::sync::Mutex<Option<WatchedOffset>>,
    owned: Mutex<OwnedNodes>,
    next_tag: AtomicU64,
    abandoned: SetOnce<()>,
}

impl Connection {
    pub(crate) fn new(nodes: NodeClient, wakes: Arc<Wakes>, owned: OwnedNodes) -> (Self, Jobs) {
        let (jobs, receiver) = mpsc::unbounded_channel();
        let (epoch, token_offset, abandoned) = Default::default();
        let next_tag = AtomicU64::new(ClaimId::random().0 as u64);
        let owned = Mutex::new(owned);
        (Self { nodes, epoch, wakes, jobs, token_offset, owned, next_tag, abandoned }, receiver)
    }

    pub(crate) fn check_pause(&self) -> Result<()> {
        self.epoch.lock().check_pause(&self.nodes.settings.config)
    }

    /// A number that no other node has in its name. A claim's id would not do, because a claim
    /// that joins again must not be taken for its old node.
    pub(super) fn next_tag(&self) -> u64 {
        self.next_tag.fetch_add(1, Relaxed)
    }

    /// Locks the session's nodes. It fails once the connection is abandoned, so that a late reply
    /// cannot change them.
    pub(super) fn owned(&self) -> Result<MutexGuard<'_, OwnedNodes>> {
        let owned = self.owned.lock();
        if self.is_abandoned() { Err(connection_lost()) } else { Ok(owned) }
    }

    /// Makes the session's task drop this connection and open another.
    pub(super) fn abandon(&self) {
        let _ = self.abandoned.set(());
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.initialized()
    }

    pub(crate) async fn abandoned(&self) {
        self.abandoned.wait().await;
    }

    /// Abandons the connection, and returns the session's nodes for the next one.
    pub(crate) fn take_owned_nodes(&self) -> OwnedNodes {
        self.abandon();
        let mut owned = mem::take(&mut *self.owned.lock());
        owned.views.values_mut().for_each(QueueView::disconnect);
        owned
    }
}

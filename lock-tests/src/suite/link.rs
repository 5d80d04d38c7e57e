//! A backend with a link to its store that a case can break.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use lock_core::store::{
    Claim, Limits, Op, Page, Partition, Stamp, StampPage, State, StoreError, Target, Wake,
};
use lock_core::{Config, DistributedLock, Queue};
use tokio::sync::watch;

/// The state of the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LinkState {
    /// All is well.
    Up,
    /// Requests go through, and hints are lost.
    Deaf,
    /// Every request fails.
    Down,
    /// Every request hangs. To the store, the client has crashed.
    Hung,
}

/// Wraps a backend, so that faults need nothing from its author.
pub(super) struct Link {
    store: Arc<dyn DistributedLock>,
    state: watch::Sender<LinkState>,
    /// How many of the next batches take effect and lose their reply.
    pub replies_to_lose: AtomicUsize,
    /// How many of the next batches fail without effect. They are kept for [`Self::deliver_late`].
    pub batches_to_delay: AtomicUsize,
    /// How many of the next renewals fail.
    pub renewals_to_fail: AtomicUsize,
    /// How many claims the backend has named in hints.
    pub woken: AtomicUsize,
    delayed: Mutex<Vec<Vec<Op>>>,
}

fn take(count: &AtomicUsize) -> bool {
    count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok()
}

fn failure() -> StoreError {
    StoreError::Unavailable("the test broke the link".into())
}

impl Link {
    pub(super) fn new(store: Arc<dyn DistributedLock>) -> Self {
        Self {
            store,
            state: watch::Sender::new(LinkState::Up),
            replies_to_lose: AtomicUsize::new(0),
            batches_to_delay: AtomicUsize::new(0),
            renewals_to_fail: AtomicUsize::new(0),
            woken: AtomicUsize::new(0),
            delayed: Mutex::default(),
        }
    }

    /// Breaks or restores the link.
    pub(super) fn set(&self, state: LinkState) {
        self.state.send_replace(state);
    }

    /// Sends what was delayed, and says how many requests that was.
    pub(super) async fn deliver_late(&self) -> usize {
        let (batches, mut answered) = (std::mem::take(&mut *self.delayed.lock().unwrap()), 0);
        for ops in batches {
            answered += self.store.apply(&ops).await.iter().flatten().count();
        }
        answered
    }

    async fn pass(&self) -> Result<(), StoreError> {
        let state = *self.state.borrow();
        match state {
            LinkState::Up | LinkState::Deaf => Ok(()),
            LinkState::Down => Err(failure()),
            LinkState::Hung => pending().await,
        }
    }
}

#[async_trait]
impl DistributedLock for Link {
    fn config(&self) -> &Config {
        self.store.config()
    }

    fn limits(&self) -> Limits {
        self.store.limits()
    }

    fn partition(&self, name: &str) -> Partition {
        self.store.partition(name)
    }

    fn check_capacity(&self, claims: usize, name_bytes: usize) -> Result<(), StoreError> {
        self.store.check_capacity(claims, name_bytes)
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.pass().await?;
        self.store.connect().await
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Result<State, StoreError>> {
        if take(&self.batches_to_delay) {
            self.delayed.lock().unwrap().push(ops.to_vec());
        } else if self.pass().await.is_ok() {
            let results = self.store.apply(ops).await;
            if !take(&self.replies_to_lose) {
                return results;
            }
        }
        vec![Err(failure()); ops.len()]
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State, StoreError>> {
        if take(&self.renewals_to_fail) || self.pass().await.is_err() {
            return vec![Err(failure()); claims.len()];
        }
        self.store.renew(claims).await
    }

    async fn changed(&self) -> Wake {
        loop {
            let wake = self.store.changed().await;
            if let Wake::Claims(ids) = &wake {
                self.woken.fetch_add(ids.len(), SeqCst);
            }
            if *self.state.borrow() == LinkState::Up {
                return wake;
            }
        }
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        self.pass().await?;
        self.store.inspect(name).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.pass().await?;
        self.store.list(prefix, cursor).await
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError> {
        self.pass().await?;
        self.store.revoke(name, target).await
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        self.pass().await?;
        self.store.stamp(name, keep).await
    }

    async fn inspect_stamp(&self, name: &str) -> Result<Option<Stamp>, StoreError> {
        self.pass().await?;
        self.store.inspect_stamp(name).await
    }

    async fn list_stamps(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<StampPage, StoreError> {
        self.pass().await?;
        self.store.list_stamps(prefix, cursor).await
    }

    async fn stamped(&self, name: &str) -> Result<Option<Duration>, StoreError> {
        self.pass().await?;
        self.store.stamped(name).await
    }

    async fn token_offset(&self, proposed: u64) -> Result<u64, StoreError> {
        self.store.token_offset(proposed).await
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        self.pass().await?;
        self.store.sweep().await
    }

    async fn close(&self) {
        self.store.close().await;
    }
}

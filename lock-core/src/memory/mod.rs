//! A store in this process's memory. It is the plainest backend.

mod data;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::watch;

use self::data::{Data, Key, StoredStamp};
use crate::grant::Grant;
use crate::store::{
    Claim, ClaimId, Context, MAX_BATCH, Moment, Op, Page, Stamp, StampPage, State, StoreError,
    StoredClaim, Target, Wake,
};
use crate::weak_map::WeakMap;
use crate::{Config, DistributedLock, Error, IntoConfig, Loss, Queue, Token};

/// A client of a store in this process's memory, for tests and for programs that run alone.
///
/// Each clone is another client of the same store. It works under tokio's paused clock.
///
/// ```
/// use fencelock::{Locks, MemoryStore};
///
/// # fencelock::doctest(async |_| {
/// let store = MemoryStore::new();
/// let (here, there) = (Locks::new(store.clone()), Locks::new(store.clone()));
/// let guard = here.lock("report").await?;
/// assert!(there.try_lock("report").await?.is_none());
///
/// store.expire("report");
/// assert!(!guard.is_held());
///
/// store.set_down(true);
/// assert!(there.try_lock("report").await.is_err());
/// # Ok(()) });
/// ```
pub struct MemoryStore {
    store: Arc<Store>,
    config: Config,
    prefix: Arc<str>,
    client: u64,
    notifications: tokio::sync::Mutex<UnboundedReceiver<ClaimId>>,
}

struct Store {
    data: Mutex<Data>,
    down: watch::Sender<bool>,
    /// The grants of all clients, so that [`MemoryStore::expire`] can end them before it returns.
    grants: WeakMap<ClaimId, Grant>,
    /// The store's clock counts from here.
    origin: Moment,
}

impl MemoryStore {
    /// The first client of a new store, with the default options.
    pub fn new() -> Self {
        // The origin is far back, since a paused clock may be behind the one that is read here.
        let origin = Moment::now() - Duration::MAX;
        let (data, down, grants) = Default::default();
        let store = Store { data, down, grants, origin };
        Self::client_of(Arc::new(store), Config::memory())
    }

    /// Another client of this store, with the options of a URL such as `memory://?lease=1s`.
    pub fn client(&self, config: impl IntoConfig) -> Result<Self, Error> {
        let config = config.into_config()?;
        config.backend_options(&[])?;
        if config.to_string() != "memory://" || config.has_login() || config.fragment().is_some() {
            return Err(Error::Config("the in-memory store is private to its process: its URL is memory:// with no host, path or login".into()));
        }
        Ok(Self::client_of(self.store.clone(), config))
    }

    fn client_of(store: Arc<Store>, config: Config) -> Self {
        let (sender, notifications) = unbounded_channel();
        let mut data = store.lock();
        data.last_client += 1;
        let client = data.last_client;
        data.clients.insert(client, sender);
        drop(data);
        let prefix = config.prefix().into();
        Self { store, config, prefix, client, notifications: notifications.into() }
    }

    /// Ends the leases of the holders of `name` now, and says whether there were any.
    ///
    /// Their guards report the loss as soon as this returns.
    pub fn expire(&self, name: &str) -> bool {
        let (mut data, Context { now, .. }) = self.lock();
        // A claim that its client has handed the lock to may still be a waiter here.
        let is_held = |claim: &StoredClaim| {
            claim.granted_at.is_some() || self.store.grants.get(&claim.id).is_some()
        };
        let holders = data.claims(name, now, is_held);
        for (key, holder) in &holders {
            self.store.grants.get(&holder.id).map(|grant| grant.lose(Loss::Gone));
            data.delete(key, holder, now);
        }
        !holders.is_empty()
    }

    pub(crate) fn track(&self, grant: &Arc<Grant>) {
        self.store.grants.insert(grant.claim.id, grant);
    }

    /// Takes the store down for all its clients, or brings it back with its data.
    pub fn set_down(&self, down: bool) {
        self.store.down.send_replace(down);
    }

    /// How many names have a claim or a stamp under this client's prefix.
    pub fn stored(&self) -> usize {
        let (mut data, Context { now, .. }) = self.lock();
        data.sweep(now);
        data.queues.keys().chain(data.stamps.keys()).filter(|key| key.0 == self.prefix).count()
    }

    fn key(&self, name: impl Into<Arc<str>>) -> Key {
        (self.prefix.clone(), name.into())
    }

    /// Locks the data, and then reads the clock, so that changes are in the order of their times.
    fn lock(&self) -> (MutexGuard<'_, Data>, Context<'_>) {
        let (data, sent) = (self.store.lock(), Moment::now());
        let now = sent.since(self.store.origin);
        (data, Context { config: &self.config, client: self.client, now, sent })
    }

    /// Like `lock`, unless the store is down.
    fn reach(&self) -> Result<(MutexGuard<'_, Data>, Context<'_>), StoreError> {
        if *self.store.down.borrow() {
            return Err(StoreError::Unavailable("it was taken down".into()));
        }
        Ok(self.lock())
    }
}

impl Store {
    fn lock(&self) -> MutexGuard<'_, Data> {
        self.data.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl DistributedLock for MemoryStore {
    fn config(&self) -> &Config {
        &self.config
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.reach().map(drop)
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Result<State, StoreError>> {
        let apply = |op: &Op| {
            let (mut data, context) = self.reach()?;
            data.last_token += u64::from(matches!(op, Op::Join(_) | Op::Try(_)));
            let token = Token::try_from(data.last_token.max(1))
                .map_err(|_| StoreError::Full("it has run out of tokens".into()))?;
            let key = self.key(op.claim().name.clone());
            Ok(data.change(&key, |queue| queue.apply(op, token, context)))
        };
        ops.iter().map(apply).collect()
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State, StoreError>> {
        let renew = |claim: &Claim| {
            let (mut data, context) = self.reach()?;
            Ok(data.change(&self.key(claim.name.clone()), |queue| queue.renew(claim.id, context)))
        };
        claims.iter().map(renew).collect()
    }

    async fn changed(&self) -> Wake {
        let mut down = self.store.down.subscribe();
        let (mut notifications, mut ids) = (self.notifications.lock().await, Vec::new());
        tokio::select! {
            biased;
            _ = down.changed() => Wake::All,
            _ = notifications.recv_many(&mut ids, MAX_BATCH) => Wake::Claims(ids),
        }
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        let (mut data, Context { now, .. }) = self.reach()?;
        Ok(data.change(&self.key(name), |queue| queue.inspect(name, now)))
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let (mut data, Context { now, .. }) = self.reach()?;
        let mut keys = (data.queues.range(self.key(cursor.unwrap_or(prefix))..))
            .map(|(key, _)| key.clone())
            .take_while(|key| key.0 == self.prefix && key.1.starts_with(prefix));
        let page: Vec<Key> = keys.by_ref().take(MAX_BATCH).collect();
        let next = keys.next().map(|key| key.1.to_string());
        let queues = page.iter().map(|key| data.change(key, |queue| queue.inspect(&key.1, now)));
        Ok(Page { queues: queues.filter(|queue| !queue.holders.is_empty()).collect(), next })
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError> {
        let (mut data, Context { now, .. }) = self.reach()?;
        let Target::Token(token) = target else { return Ok(false) };
        Ok(data.change(&self.key(name), |queue| queue.revoke(token, now)))
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        let (mut data, Context { now, .. }) = self.reach()?;
        let stamp = StoredStamp { made_at: now, expires_at: now.saturating_add(keep) };
        data.stamps.insert(self.key(name), stamp);
        Ok(())
    }

    async fn inspect_stamp(&self, name: &str) -> Result<Option<Stamp>, StoreError> {
        let (data, Context { now, .. }) = self.reach()?;
        Ok(data.stamps.get(&self.key(name)).and_then(|stamp| stamp.if_kept(name, now)))
    }

    async fn list_stamps(&self, prefix: &str, _: Option<&str>) -> Result<StampPage, StoreError> {
        let (data, Context { now, .. }) = self.reach()?;
        let stamps = (data.stamps.iter())
            .filter(|(key, _)| key.0 == self.prefix && key.1.starts_with(prefix))
            .filter_map(|(key, stamp)| stamp.if_kept(&key.1, now));
        Ok(StampPage { stamps: stamps.collect(), next: None })
    }

    async fn token_offset(&self, proposed: u64) -> Result<u64, StoreError> {
        let offsets = &mut self.store.lock().token_offsets;
        if proposed != 0 {
            offsets.entry(self.prefix.clone()).or_insert(proposed);
        }
        Ok(offsets.get(&self.prefix).copied().unwrap_or(0))
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        self.reach().map(|(mut data, context)| data.sweep(context.now))
    }
}

impl Drop for MemoryStore {
    fn drop(&mut self) {
        self.store.lock().clients.remove(&self.client);
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl Clone for MemoryStore {
    fn clone(&self) -> Self {
        Self::client_of(self.store.clone(), self.config().clone())
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MemoryStore").field(self.config()).finish()
    }
}

//! A store in this process's memory.

mod queues;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;

use self::queues::{Key, Queues};
use crate::store::{Claim, ClaimId, MAX_BATCH, Moment, Op, Page, State, StoreError, Target, Wake};
use crate::{Config, DistributedLock, Error, IntoConfig, Queue};

/// A client of a store in this process's memory, for tests and for programs that run alone.
///
/// Each clone is another client of the same store. It works under tokio's paused clock.
///
/// ```
/// # use lock_core::{Locks, MemoryStore};
/// # lock_core::doctest(async |_| {
/// let store = MemoryStore::new();
/// let (here, there) = (Locks::new(store.clone()), Locks::new(store.clone()));
/// let guard = here.lock("report").await?;
/// assert!(there.try_lock("report").await?.is_none());
///
/// store.expire("report");
/// guard.lost().await;
///
/// store.set_down(true);
/// assert!(there.try_lock("report").await.is_err());
/// # Ok(()) });
/// ```
pub struct MemoryStore {
    store: Arc<Store>,
    client: Arc<Client>,
    woken: tokio::sync::Mutex<UnboundedReceiver<ClaimId>>,
}

#[derive(Default)]
struct Store {
    data: Mutex<Data>,
    down: watch::Sender<bool>,
}

#[derive(Default)]
struct Data {
    queues: Queues,
    /// When each was stamped, and until when it is kept.
    stamps: HashMap<Key, (Moment, Moment)>,
}

struct Client {
    config: Config,
    prefix: Arc<str>,
    wakes: UnboundedSender<ClaimId>,
}

impl Client {
    fn key(&self, name: impl Into<Arc<str>>) -> Key {
        (self.prefix.clone(), name.into())
    }

    fn wake(&self, id: ClaimId) {
        let _ = self.wakes.send(id);
    }
}

impl MemoryStore {
    /// The first client of a new store, with the default options.
    pub fn new() -> Self {
        Self::client_of(Arc::default(), Config::memory())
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
        let (wakes, woken) = unbounded_channel();
        let client = Arc::new(Client { prefix: config.prefix().into(), config, wakes });
        Self { store, client, woken: woken.into() }
    }

    /// Ends the leases of the holders of `name` now, and says whether there were any.
    ///
    /// Their guards learn of it when their client's task next runs, so await `lost()`.
    pub fn expire(&self, name: &str) -> bool {
        let (mut data, now) = self.data();
        data.queues.expire_holders(name, now)
    }

    /// Takes the store down for all its clients, or brings it back with its data.
    pub fn set_down(&self, down: bool) {
        self.store.down.send_replace(down);
    }

    /// How many names have a claim or a stamp under this client's prefix.
    pub fn stored(&self) -> usize {
        let (data, now) = self.data();
        let stamps = data.stamps.iter().filter(|(_, (_, until))| *until > now).map(|(key, _)| key);
        data.queues
            .keys(self.client.key(""))
            .chain(stamps)
            .filter(|key| key.0 == self.client.prefix)
            .count()
    }

    fn data(&self) -> (MutexGuard<'_, Data>, Moment) {
        let mut data = self.store.data.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Moment::now();
        data.queues.expire_due(now);
        (data, now)
    }

    fn reach<T>(&self, request: impl FnOnce(&mut Data, Moment) -> T) -> Result<T, StoreError> {
        if *self.store.down.borrow() {
            return Err(StoreError::Unavailable("it was taken down".into()));
        }
        let (mut data, now) = self.data();
        Ok(request(&mut data, now))
    }
}

#[async_trait]
impl DistributedLock for MemoryStore {
    fn config(&self) -> &Config {
        &self.client.config
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.reach(|_, _| ())
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Result<State, StoreError>> {
        ops.iter()
            .map(|op| self.reach(|data, now| data.queues.apply(&self.client, op, now)))
            .collect()
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State, StoreError>> {
        claims
            .iter()
            .map(|claim| self.reach(|data, now| data.queues.renew(claim.id, now)))
            .collect()
    }

    async fn changed(&self) -> Wake {
        let (mut down, mut woken, mut ids) =
            (self.store.down.subscribe(), self.woken.lock().await, Vec::new());
        tokio::select! {
            biased;
            _ = down.changed() => Wake::All,
            _ = woken.recv_many(&mut ids, MAX_BATCH) => Wake::Claims(ids),
        }
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        self.reach(|data, now| data.queues.inspect(&self.client.key(name), now))
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.reach(|data, now| {
            let keys = data.queues.keys(self.client.key(cursor.unwrap_or(prefix)));
            let mut keys =
                keys.take_while(|key| key.0 == self.client.prefix && key.1.starts_with(prefix));
            let queues =
                keys.by_ref().take(MAX_BATCH).map(|key| data.queues.inspect(key, now)).collect();
            Page { queues, next: keys.next().map(|key| key.1.to_string()) }
        })
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError> {
        self.reach(|data, _| matches!(target, Target::Token(token) if data.queues.revoke(&self.client.key(name), token)))
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        self.reach(|data, now| {
            if data.stamps.len() == data.stamps.capacity() {
                data.stamps.retain(|_, (_, until)| *until > now);
                data.stamps.reserve(data.stamps.len());
            }
            data.stamps.insert(self.client.key(name), (now, now + keep));
        })
    }

    async fn stamped(&self, name: &str) -> Result<Option<Duration>, StoreError> {
        self.reach(|data, now| {
            let stamp = data.stamps.get(&self.client.key(name));
            stamp.filter(|(_, until)| *until > now).map(|&(at, _)| now.since(at))
        })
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

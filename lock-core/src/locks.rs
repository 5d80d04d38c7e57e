//! The client that users hold.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::keeper::driver;
use crate::keeper::{BRIEF_RETRY, Message, back_off};
use crate::recipes::Flight;
use crate::store::{ClaimId, Moment, StoreError};
use crate::telemetry::Health;
use crate::time_limit::{REQUEST_TIMEOUT, within};
use crate::weak_map::WeakMap;
use crate::{Config, DistributedLock, Error, Owner, Request, Try};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// One client of a store. Make one for the process and clone it: clones share connections and batches.
///
/// ```
/// # lock_core::doctest(async |locks| {
/// let token = locks.lock("report").run(|held| async move { Ok::<_, lock_core::Error>(held.token()) }).await?;
///
/// let guard = locks.lock("report").await?;
/// assert!(guard.token() > token);
/// assert!(locks.try_lock("report").await?.is_none());
/// # Ok(()) });
/// ```
#[derive(Clone)]
pub struct Locks(pub(crate) Arc<Client>);

pub(crate) struct Client {
    store: Arc<dyn DistributedLock>,
    keeper: OnceLock<UnboundedSender<Message>>,
    closed: AtomicBool,
    first_id: ClaimId,
    ids_drawn: AtomicU64,
    /// Among waiters that would take over one name after one time, only one keeps watch.
    pub watches: WeakMap<(Arc<str>, Duration), tokio::sync::Mutex<()>>,
    pub flights: WeakMap<Arc<str>, Flight>,
}

impl Locks {
    /// A client of any backend. It does no I/O until it is used. `Locks::from` takes an `Arc<dyn DistributedLock>`.
    ///
    /// Its background task runs on the current tokio runtime or, outside one, on that of its first call.
    pub fn new(store: impl DistributedLock) -> Self {
        Self::from(Arc::new(store) as Arc<dyn DistributedLock>)
    }

    /// Reaches the store now, and fails if it is down, denies access or is unfit for locks.
    ///
    /// If the store has just restarted or failed over, this waits out its pause.
    pub async fn ready(&self) -> Result<(), Error> {
        let (store, mut health) = (self.config().to_string(), Health::default());
        loop {
            self.keeper()?;
            match within(CONNECT_TIMEOUT, self.0.store.connect()).await.flatten() {
                Err(error @ StoreError::Paused(left)) => {
                    health.observe(&store, Some(&error));
                    sleep(left.max(back_off(0))).await;
                }
                result => return result.map_err(|error| error.at(&store)),
            }
        }
    }

    /// Waits its turn for `name`: any text of 1 to 1,024 bytes, compared byte for byte.
    pub fn lock(&self, name: impl AsRef<str>) -> Request {
        self.lock_all([name])
    }

    /// Takes `name` only if it is free. `None` means that someone else has it, and nothing else.
    pub fn try_lock(&self, name: impl AsRef<str>) -> Request<Try> {
        self.try_lock_all([name])
    }

    /// Waits for all of `names`, and holds all or none. Losing one loses the whole.
    ///
    /// The names are taken in byte order whatever order they come in, so such calls never deadlock
    /// each other. Repeats are ignored.
    ///
    /// ```
    /// # lock_core::doctest(async |locks| {
    /// let guard = locks.lock_all(["account:7", "account:3"]).await?;
    /// assert!(guard.token_of("account:3").is_some());
    /// # Ok(()) });
    /// ```
    pub fn lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Request {
        Request::new(self.clone(), None, names)
    }

    /// Takes all of `names` if all are free, and otherwise none.
    pub fn try_lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Request<Try> {
        Request::new(self.clone(), None, names)
    }

    /// A new owner, through which a lock can be taken again while it is held.
    pub fn owner(&self) -> Owner {
        Owner::new(self.clone())
    }

    /// The configuration of this client's store.
    pub fn config(&self) -> &Config {
        self.0.store.config()
    }

    /// Marks every guard lost, releases them, fails the waiters, and ends the connections.
    ///
    /// It closes all clones. An error means that some claims are left to expire.
    pub async fn close(&self) -> Result<(), Error> {
        let keeper = self.start()?;
        self.0.closed.store(true, Relaxed);
        let (reply, closed) = oneshot::channel();
        let _ = keeper.send(Message::Close(reply));
        closed.await.unwrap_or(Ok(()))
    }

    pub(crate) fn keeper(&self) -> Result<&UnboundedSender<Message>, Error> {
        if self.0.closed.load(Relaxed) { Err(Error::Closed) } else { self.start() }
    }

    fn start(&self) -> Result<&UnboundedSender<Message>, Error> {
        if let Some(keeper) = self.0.keeper.get() {
            return Ok(keeper);
        }
        let runtime = tokio::runtime::Handle::try_current();
        let runtime = runtime.map_err(|_| {
            Error::Config("locks need a tokio runtime, or the feature `blocking`".into())
        })?;
        Ok(self.0.keeper.get_or_init(|| {
            let (keeper, inbox) = unbounded_channel();
            runtime.spawn(driver::run(self.0.store.clone(), inbox));
            keeper
        }))
    }

    pub(crate) fn draw_id(&self) -> ClaimId {
        ClaimId(self.0.first_id.0.wrapping_add(self.0.ids_drawn.fetch_add(1, Relaxed).into()))
    }

    /// Makes a call that is no part of a batch, with a time limit and a brief retry.
    pub(crate) async fn call<'a, T>(
        &'a self,
        call: impl Fn(&'a dyn DistributedLock) -> BoxFuture<'a, Result<T, StoreError>>,
    ) -> Result<T, Error> {
        let (give_up, mut failures) = (Moment::now() + BRIEF_RETRY, 0);
        loop {
            self.keeper()?;
            match within(REQUEST_TIMEOUT, call(&*self.0.store)).await.flatten() {
                Err(StoreError::Unavailable(_)) if Moment::now() < give_up => {}
                result => return result.map_err(|error| error.at(&self.config().to_string())),
            }
            sleep(back_off(failures)).await;
            failures += 1;
        }
    }
}

impl From<Arc<dyn DistributedLock>> for Locks {
    fn from(store: Arc<dyn DistributedLock>) -> Self {
        let locks = Self(Arc::new(Client {
            store: crate::offset::lift(store),
            keeper: OnceLock::new(),
            closed: AtomicBool::new(false),
            first_id: ClaimId::random(),
            ids_drawn: AtomicU64::new(0),
            watches: WeakMap::default(),
            flights: WeakMap::default(),
        }));
        let _ = locks.start();
        locks
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Locks").field(self.config()).finish()
    }
}

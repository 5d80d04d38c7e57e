//! What the clones of one [`Locks`](crate::Locks) share.

use std::any::Any;
use std::fmt;
use std::future::pending;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::claim::check_name;
use crate::flight::{Flight, FlightKey};
use crate::keeper::{BRIEF_RETRY, KeeperHandle, Message, back_off};
use crate::offset::with_token_offset;
use crate::query::{Method, Queries};
use crate::runtime::{Process, Runtime};
use crate::store::{ClaimId, Moment, StoreError};
use crate::time_limit::{LOGIN_TIMEOUT, REQUEST_TIMEOUT};
use crate::weak_map::WeakMap;
use crate::{Config, DistributedLock, Error, MemoryStore, Queue};

pub(crate) struct Client {
    store: Arc<dyn DistributedLock>,
    /// The same store, if it is the one in memory.
    pub in_memory: Option<Arc<MemoryStore>>,
    /// The process that made the client. It does not work in any other.
    process: &'static Process,
    /// The keeper starts on first use, since only then is the caller's runtime known.
    keeper: OnceLock<Arc<KeeperHandle>>,
    queries: Queries,
    is_closed: AtomicBool,
    first_id: ClaimId,
    ids_drawn: AtomicU64,
    /// Among the waiters that would take over one name after one time, only one inspects it.
    pub takeovers: WeakMap<(Arc<str>, Duration), tokio::sync::Mutex<()>>,
    pub flights: WeakMap<FlightKey, Flight>,
}

impl Client {
    pub(crate) fn new(store: Arc<dyn DistributedLock>) -> Self {
        let in_memory = (store.clone() as Arc<dyn Any + Send + Sync>).downcast().ok();
        let store = with_token_offset(store);
        Self {
            queries: Queries::new(store.clone()),
            store,
            in_memory,
            process: Process::current(),
            keeper: OnceLock::new(),
            is_closed: AtomicBool::new(false),
            first_id: ClaimId::random(),
            ids_drawn: AtomicU64::new(0),
            takeovers: WeakMap::default(),
            flights: WeakMap::default(),
        }
    }

    pub(crate) fn config(&self) -> &Config {
        self.store.config()
    }

    /// Ids rise with the calls, which is how the keeper keeps them in order.
    pub(crate) fn next_claim_id(&self) -> ClaimId {
        ClaimId(self.first_id.0.wrapping_add(self.ids_drawn.fetch_add(1, Relaxed).into()))
    }

    /// The keeper, or the reason why this client no longer works.
    pub(crate) fn keeper(&self) -> Result<&Arc<KeeperHandle>, Error> {
        let keeper = self.start(true)?;
        let closed = || self.is_closed.load(Relaxed).then_some(Error::Closed);
        keeper.failure().or_else(closed).map_or(Ok(keeper), Err)
    }

    /// Starts the keeper unless it is running.
    pub(crate) fn start(&self, may_use_test_clock: bool) -> Result<&Arc<KeeperHandle>, Error> {
        if self.process.is_inherited() {
            return Err(Error::Forked);
        }
        if let Some(keeper) = self.keeper.get() {
            return Ok(keeper);
        }
        let (mut runtime, is_in_memory) =
            (Runtime::background(self.process)?, self.in_memory.is_some());
        if may_use_test_clock {
            runtime = runtime.or_test_clock(is_in_memory);
        }
        let start = || KeeperHandle::start(self.store.clone(), runtime, is_in_memory).into();
        Ok(self.keeper.get_or_init(start))
    }

    pub(crate) async fn close(&self) -> Result<(), Error> {
        let keeper = self.start(true)?;
        self.is_closed.store(true, Relaxed);
        let (reply, closed) = oneshot::channel();
        keeper.send(Message::Close(reply));
        // Without a reply, the keeper had ended before.
        closed.await.unwrap_or_else(|_| keeper.failure().map_or(Ok(()), Err))
    }

    /// Runs `future` until the deadline, if there is one, and gives `None` if that comes first.
    pub(crate) async fn until<T>(
        &self,
        deadline: Option<Moment>,
        future: impl Future<Output = T>,
    ) -> Result<Option<T>, Error> {
        let runtime = self.start(true)?.runtime;
        Ok(match deadline {
            Some(deadline) => runtime.timeout_at(deadline, future).await.ok(),
            None => Some(future.await),
        })
    }

    pub(crate) async fn sleep(&self, span: Duration) -> Result<(), Error> {
        self.until(Some(Moment::now() + span), pending::<()>()).await.map(drop)
    }

    /// Calls the backend's `connect`. The inner result is the store's.
    pub(crate) async fn connect(&self) -> Result<Result<(), StoreError>, Error> {
        let (runtime, quick) = (self.keeper()?.runtime, Moment::now() + BRIEF_RETRY);
        let connect =
            || self.queries.call(runtime, None, LOGIN_TIMEOUT, (), |store, ()| store.connect());
        match connect().await? {
            // A quick failure may only mean that the server has closed an idle connection.
            Err(StoreError::Unavailable(_)) if Moment::now() < quick => connect().await,
            result => Ok(result),
        }
    }

    /// Makes a call that is no part of a batch, and repeats it briefly if the store is unavailable.
    pub(crate) async fn query<A: Clone + Send + Sync + 'static, T: Send + 'static>(
        &self,
        name: Option<&str>,
        arguments: A,
        method: Method<A, T>,
    ) -> Result<T, Error> {
        let (give_up, mut failures) = (Moment::now() + BRIEF_RETRY, 0);
        loop {
            let (runtime, arguments) = (self.keeper()?.runtime, arguments.clone());
            match self.queries.call(runtime, name, REQUEST_TIMEOUT, arguments, method).await? {
                Err(StoreError::Unavailable(_) | StoreError::Overloaded(_))
                    if Moment::now() < give_up => {}
                result => return result.map_err(|error| self.error(&error)),
            }
            self.sleep(back_off(failures)).await?;
            failures += 1;
        }
    }

    pub(crate) fn error(&self, error: &StoreError) -> Error {
        error.at(&self.config().to_string())
    }

    pub(crate) async fn inspect(&self, name: &str) -> Result<Queue, Error> {
        check_name(name)?;
        self.query(Some(name), name.to_owned(), |store, name| store.inspect(name)).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Locks").field(self.config()).finish()
    }
}

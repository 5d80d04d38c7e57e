//! The client that users hold.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::claim::check_name;
use crate::client::Client;
use crate::store::Target;
use crate::{
    Config, DistributedLock, Entry, Error, Finding, Follower, Owner, Queue, Request, Token, Try,
};

/// One client of a store. Make one for the process and clone it: clones share connections and batches.
///
/// ```
/// # fencelock::doctest(async |locks| {
/// let token = locks.lock("report").with(async |held| held.token()).await?;
///
/// let guard = locks.lock("report").await?;
/// assert!(guard.token() > token);
/// assert!(locks.try_lock("report").await?.is_none());
/// # Ok(()) });
/// ```
#[derive(Clone)]
pub struct Locks(pub(crate) Arc<Client>);

impl Locks {
    /// A client of any backend. It does no I/O until it is used. `Locks::from` takes an `Arc<dyn DistributedLock>`.
    ///
    /// All its I/O runs on fencelock's own thread, so it works from any executor, and its locks are
    /// renewed even while the application's runtime is blocked.
    pub fn new(store: impl DistributedLock) -> Self {
        Self::from(Arc::new(store) as Arc<dyn DistributedLock>)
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
    /// Free names are taken together, in one batch. Busy ones are waited for in byte order, whatever
    /// order they come in, so such calls never deadlock each other. Repeats are ignored.
    ///
    /// ```
    /// # fencelock::doctest(async |locks| {
    /// let guard = locks.lock_all(["account:7", "account:3"]).await?;
    /// assert!(guard.token_of("account:3").is_some());
    /// # Ok(()) });
    /// ```
    pub fn lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Request {
        Request::new(self.0.clone(), None, names)
    }

    /// Takes all of `names` if all are free, and otherwise none.
    pub fn try_lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Request<Try> {
        Request::new(self.0.clone(), None, names)
    }

    /// A new owner, through which a lock can be taken again while it is held.
    pub fn owner(&self) -> Owner {
        Owner::new(self.0.clone())
    }

    /// The holders and waiters of `name`, in order.
    ///
    /// ```
    /// # fencelock::doctest(async |locks| {
    /// let guard = locks.lock("report").await?;
    /// let queue = locks.inspect("report").await?;
    /// assert_eq!(queue.holders[0].token, Some(guard.token()));
    /// # Ok(()) });
    /// ```
    pub async fn inspect(&self, name: impl AsRef<str>) -> Result<Queue, Error> {
        self.0.inspect(name.as_ref()).await
    }

    /// Every held lock whose name starts with `prefix`, sorted by name.
    ///
    /// The store is read a page at a time, so it goes on serving locks, and the list is no snapshot.
    pub async fn list(&self, prefix: impl AsRef<str>) -> Result<Vec<Queue>, Error> {
        let (prefix, mut cursor) = (prefix.as_ref(), None);
        let mut queues = BTreeMap::new();
        loop {
            let arguments: (String, Option<String>) = (prefix.to_owned(), cursor);
            let page = self.0.query(None, arguments, |store, (prefix, cursor)| {
                store.list(prefix, cursor.as_deref())
            });
            let page = page.await?;
            queues.extend(page.queues.into_iter().map(|queue| (queue.name.clone(), queue)));
            cursor = page.next;
            if cursor.is_none() {
                return Ok(queues.into_values().collect());
            }
        }
    }

    /// Revokes the holder of `name` that has `token`, and says whether there was one.
    ///
    /// The holder is told, and the next guard starts once it has let go or its lease has run out.
    ///
    /// ```
    /// # fencelock::doctest(async |locks| {
    /// let guard = locks.lock("report").await?;
    /// assert!(locks.revoke("report", guard.token()).await?);
    /// guard.lost().await;
    /// # Ok(()) });
    /// ```
    pub async fn revoke(&self, name: impl AsRef<str>, token: Token) -> Result<bool, Error> {
        self.revoke_target(name.as_ref(), Target::Token(token)).await
    }

    /// Deletes a holder of `name` that another library made, and says whether there was one.
    ///
    /// Such a holder cannot be told. If it is alive, it works on beside the next.
    pub async fn remove_foreign(&self, name: impl AsRef<str>) -> Result<bool, Error> {
        self.revoke_target(name.as_ref(), Target::Foreign).await
    }

    async fn revoke_target(&self, name: &str, target: Target) -> Result<bool, Error> {
        check_name(name)?;
        let arguments = (name.to_owned(), target);
        self.0
            .query(Some(name), arguments, |store, (name, target)| store.revoke(name, *target))
            .await
    }

    /// What matters for locks about this store, with the fix for whatever is wrong.
    pub async fn diagnose(&self) -> Result<Vec<Finding>, Error> {
        self.0.query(None, (), |store, ()| store.diagnose()).await
    }

    /// Who leads `name` now. Candidates tell who they are through the `label` option.
    pub async fn leader(&self, name: impl AsRef<str>) -> Result<Option<Entry>, Error> {
        Ok(self.inspect(name).await?.into_leader())
    }

    /// Follows who leads `name`, without campaigning.
    ///
    /// ```
    /// # fencelock::doctest(async |locks| {
    /// let mut follower = locks.follow("scheduler");
    /// assert_eq!(follower.changed().await?, None);
    /// let _guard = locks.lock("scheduler").await?;
    /// assert!(follower.changed().await?.is_some());
    /// # Ok(()) });
    /// ```
    pub fn follow(&self, name: impl AsRef<str>) -> Follower {
        Follower::new(self.0.clone(), name.as_ref())
    }

    /// The configuration of this client's store.
    pub fn config(&self) -> &Config {
        self.0.config()
    }

    /// Marks every guard lost, releases them, fails the waiters, and ends the connections.
    ///
    /// It closes all clones. An error means that some claims are left to expire.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.close().await
    }

    /// For the blocking API, which may block the very runtime that a store in memory would use.
    #[doc(hidden)]
    pub fn start_in_background(&self) -> Result<(), Error> {
        self.0.start(false).map(drop)
    }

    /// For the blocking API, which has no timers of its own.
    #[doc(hidden)]
    pub async fn sleep(&self, span: Duration) -> Result<(), Error> {
        self.0.sleep(span).await
    }
}

impl From<Arc<dyn DistributedLock>> for Locks {
    fn from(store: Arc<dyn DistributedLock>) -> Self {
        Self(Arc::new(Client::new(store)))
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

//! The builder behind `lock` and `try_lock`.

use std::convert::identity;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::client::Client;
use crate::plan::Plan;
use crate::reentry::OwnedClaims;
use crate::{Error, Guard, Held, Mode};

/// A lock that is about to be asked for. Set options, and then await it or run work [`with`](Self::with) it.
///
/// A waiting call keeps trying through an outage of the store for up to a lease, and then gives
/// [`Error::Unavailable`].
///
/// # Cancel safety
///
/// If the future is dropped, at any point, its claim is withdrawn.
#[must_use = "a request does nothing until it is awaited or run"]
pub struct Request<F = Wait> {
    pub(crate) plan: Plan,
    form: PhantomData<F>,
}

/// What a [`Request`] does about a busy lock: [`Wait`] or [`Try`].
pub trait Form: Send + Sync + 'static + sealed::Sealed {
    /// `T` for [`Wait`], and `Option<T>` for [`Try`].
    type Output<T>;

    #[doc(hidden)]
    const TIMEOUT: Option<Duration>;

    #[doc(hidden)]
    fn done<T>(value: T) -> Self::Output<T>;

    #[doc(hidden)]
    fn refused<T>(error: Error) -> Result<Self::Output<T>, Error>;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Wait {}
    impl Sealed for super::Try {}
}

/// The form that waits its turn.
#[derive(Debug)]
pub enum Wait {}

/// The form that gives `None` for a busy lock.
#[derive(Debug)]
pub enum Try {}

impl Form for Wait {
    type Output<T> = T;
    const TIMEOUT: Option<Duration> = None;

    fn done<T>(value: T) -> T {
        value
    }

    fn refused<T>(error: Error) -> Result<T, Error> {
        Err(error)
    }
}

impl Form for Try {
    type Output<T> = Option<T>;
    const TIMEOUT: Option<Duration> = Some(Duration::ZERO);

    fn done<T>(value: T) -> Option<T> {
        Some(value)
    }

    fn refused<T>(error: Error) -> Result<Option<T>, Error> {
        if matches!(error, Error::TimedOut { .. }) { Ok(None) } else { Err(error) }
    }
}

impl<F: Form> Request<F> {
    pub(crate) fn new(
        client: Arc<Client>,
        owner: Option<Arc<OwnedClaims>>,
        names: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        Self { plan: Plan::new(client, owner, names, F::TIMEOUT), form: PhantomData }
    }

    /// Waits no longer than this. Then `lock` gives [`Error::TimedOut`], and `try_lock` gives `None`.
    ///
    /// At the timeout, fencelock asks the store once more. If the store does not confirm within half
    /// a second (three round trips on a slow link) that the lock is busy, the result is
    /// [`Error::Unavailable`] instead. The time of the work does not count.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.plan.timeout = Some(timeout);
        self
    }

    /// Holds the name beside other shared claims, as a reader. A plain `lock` is the writer.
    ///
    /// All are served in order of arrival, so neither side starves.
    ///
    /// ```
    /// # fencelock::doctest(async |locks| {
    /// let _readers = (locks.lock("index").shared().await?, locks.lock("index").shared().await?);
    /// assert!(locks.try_lock("index").await?.is_none());
    /// # Ok(()) });
    /// ```
    pub fn shared(mut self) -> Self {
        self.plan.mode = Mode::Shared;
        self
    }

    /// Takes one of this many slots, as in a semaphore.
    ///
    /// While the name has claims with another number, the result is [`Error::Mismatch`].
    ///
    /// ```
    /// # fencelock::doctest(async |locks| {
    /// let _both = (locks.lock("exports").slots(2).await?, locks.lock("exports").slots(2).await?);
    /// assert!(locks.try_lock("exports").slots(2).await?.is_none());
    /// # Ok(()) });
    /// ```
    pub fn slots(mut self, slots: u32) -> Self {
        self.plan.mode = Mode::Slots(slots);
        self
    }

    /// Gives the lock up this long after the grant, even if the guard lives on.
    ///
    /// ```
    /// # fencelock::doctest(async |locks| {
    /// let stuck = locks.lock("report").max_hold(std::time::Duration::from_millis(20)).await?;
    /// let _next = locks.lock("report").await?;
    /// assert!(!stuck.is_held());
    /// # Ok(()) });
    /// ```
    pub fn max_hold(mut self, limit: Duration) -> Self {
        self.plan.max_hold = Some(limit);
        self
    }

    /// While waiting, revokes a holder that has had the lock for longer than this, by the store's clock.
    ///
    /// The holder is told, and the next guard starts once it has let go or its lease has run out.
    /// The waiter keeps its place in the queue, and a holder from another library is never revoked.
    /// `try_lock`, or a timeout of zero, waits for a revoked holder to go if it is next.
    ///
    /// ```
    /// # fencelock::doctest(async |locks| {
    /// let stuck = locks.lock("report").await?;
    /// tokio::spawn(async move { stuck.lost().await });
    /// let _guard = locks.lock("report").takeover_after(std::time::Duration::from_millis(20)).await?;
    /// # Ok(()) });
    /// ```
    pub fn takeover_after(mut self, age: Duration) -> Self {
        self.plan.takeover_after = Some(age);
        self
    }

    /// Runs `work` under the lock, and releases it on every path. The work can return anything.
    ///
    /// If the lock is lost, the work is dropped and the result is [`Error::Lost`]. Work that
    /// finished while the lock was held returns its result even if the release then fails.
    ///
    /// ```
    /// async fn count_pages() -> std::io::Result<u32> {
    ///     Ok(12)
    /// }
    ///
    /// # fencelock::doctest(async |locks| {
    /// locks.lock("report").with(async |held| println!("token {}", held.token())).await?;
    /// // The first `?` is for the lock, and the second for the work.
    /// let pages = locks.lock("report").with(|_held| count_pages()).await??;
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the work is dropped too, and the lock is released. Work that must
    /// not stop half way with its caller belongs in a task, as in `tokio::spawn(request.with(work))`.
    pub async fn with<Fut: Future>(
        self,
        work: impl FnOnce(Held) -> Fut,
    ) -> Result<F::Output<Fut::Output>, Error> {
        self.run_then(work, Ok).await
    }

    /// Like [`with`](Self::with), for work whose error type converts from [`Error`]. The lock's
    /// error and the work's then come in one `Result`.
    pub async fn run<T, E, Fut>(self, work: impl FnOnce(Held) -> Fut) -> Result<F::Output<T>, E>
    where
        Fut: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.run_then(work, identity).await
    }

    /// Runs `work` under the lock, and lets `to_result` say whether its output is an error.
    async fn run_then<T, E: From<Error>, Fut: Future>(
        self,
        work: impl FnOnce(Held) -> Fut,
        to_result: fn(Fut::Output) -> Result<T, E>,
    ) -> Result<F::Output<T>, E> {
        match self.plan.acquire().await {
            Ok(guard) => {
                let work = work(guard.held());
                to_result(guard.run(work).await?).map(F::done)
            }
            Err(error) => Ok(F::refused(error)?),
        }
    }
}

impl<F: Form> IntoFuture for Request<F> {
    type Output = Result<F::Output<Guard>, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.plan.acquire().await.map(F::done).or_else(F::refused) })
    }
}

impl<F> fmt::Debug for Request<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.fmt(f)
    }
}

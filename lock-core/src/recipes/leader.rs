//! Leader election.

use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::client::Client;
use crate::keeper::BRIEF_RETRY;
use crate::{Entry, Error, Form, Held, Request, Token};

/// One period as the leader. It has the methods of [`Held`].
#[derive(Clone, Debug)]
pub struct Term {
    held: Held,
    stopping: watch::Receiver<bool>,
}

impl Term {
    /// Whether the shutdown has begun.
    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    /// Resolves when the shutdown begins. The lock is renewed until the work has returned.
    pub async fn stopping(&self) {
        let _ = self.stopping.clone().wait_for(|&stopping| stopping).await;
    }
}

impl Deref for Term {
    type Target = Held;

    fn deref(&self) -> &Held {
        &self.held
    }
}

impl<F: Form> Request<F> {
    /// Campaigns for the lock, and runs `work` as the leader.
    ///
    /// If the lock is lost the work is dropped, and the campaign starts again, as it does through
    /// any outage. When the work returns, the leader steps down with its result. When `shutdown`
    /// resolves, a candidate returns `None`, and a leader's [`Term::stopping`] fires. A timeout
    /// bounds each campaign; `try_lock` gives `None` if another leads. With `slots(n)` there are up
    /// to `n` leaders, and `shared()` is an error.
    ///
    /// ```
    /// # fencelock::doctest(async |locks| {
    /// let shutdown = tokio::time::sleep(std::time::Duration::from_millis(50));
    /// let work = |term: fencelock::Term| async move {
    ///     println!("leading with token {}", term.token());
    ///     term.stopping().await;
    ///     Ok::<_, fencelock::Error>(())
    /// };
    /// locks.lock("scheduler").lead(shutdown, work).await?;
    /// # Ok(()) });
    /// ```
    pub async fn lead<T, E, Fut>(
        self,
        shutdown: impl Future,
        mut work: impl FnMut(Term) -> Fut,
    ) -> Result<Option<T>, E>
    where
        Fut: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        self.plan.refuse_shared("lead")?;
        let (stop, stopping) = watch::channel(false);
        let mut shutdown = pin!(async {
            shutdown.await;
            stop.send_replace(true);
        });
        while !*stop.borrow() {
            let elected = tokio::select! {
                biased;
                () = &mut shutdown => break,
                elected = self.plan.acquire() => elected,
            };
            let guard = match elected {
                Ok(guard) => guard,
                Err(Error::Unavailable { .. }) if self.plan.timeout.is_none() => {
                    self.plan.client.sleep(BRIEF_RETRY).await?;
                    continue;
                }
                Err(error) => return Ok(F::refused::<()>(error).map(|_| None)?),
            };
            let result = {
                let mut term = pin!(
                    guard.protect(work(Term { held: guard.held(), stopping: stopping.clone() }))
                );
                tokio::select! {
                    result = &mut term => result,
                    () = &mut shutdown => term.await,
                }
            };
            let _ = guard.release().await;
            if let Ok(result) = result {
                return result.map(Some);
            }
        }
        Ok(None)
    }
}

/// Follows who leads a name.
#[derive(Debug)]
pub struct Follower {
    client: Arc<Client>,
    name: String,
    /// The token of the leader that was reported last, once there has been a report.
    seen: Option<Option<Option<Token>>>,
}

impl Follower {
    pub(crate) fn new(client: Arc<Client>, name: &str) -> Self {
        Self { client, name: name.to_owned(), seen: None }
    }

    /// The leader now, on the first call, and after that the next that differs. It is safe to cancel.
    ///
    /// It looks twenty times a lease, and at least once a second, so it may miss a shorter term.
    pub async fn changed(&mut self) -> Result<Option<Entry>, Error> {
        loop {
            let leader = self.client.inspect(&self.name).await?.into_leader();
            let seen = Some(leader.as_ref().map(|leader| leader.token));
            if std::mem::replace(&mut self.seen, seen) != seen {
                return Ok(leader);
            }
            let gap = (self.client.config().lease() / 20).min(Duration::from_secs(1));
            self.client.sleep(gap).await?;
        }
    }
}

//! Leader election.

use std::ops::Deref;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use crate::keeper::BRIEF_RETRY;
use crate::{Entry, Error, Form, Held, Locks, Request, Token};

/// One spell as the leader. It has the methods of [`Held`].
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
    /// bounds each campaign; `try_lock` gives `None` if another leads.
    ///
    /// ```
    /// # lock_core::doctest(async |locks| {
    /// let shutdown = tokio::time::sleep(std::time::Duration::from_millis(50));
    /// let work = |term: lock_core::Term| async move {
    ///     println!("leading with token {}", term.token());
    ///     term.stopping().await;
    ///     Ok::<_, lock_core::Error>(())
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
                    sleep(BRIEF_RETRY).await;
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
    locks: Locks,
    name: String,
    /// The token of the leader that was reported last, once there has been a report.
    seen: Option<Option<Option<Token>>>,
}

impl Locks {
    /// Who leads `name` now. Candidates tell who they are through the `label` option.
    pub async fn leader(&self, name: impl AsRef<str>) -> Result<Option<Entry>, Error> {
        Ok(self.inspect(name).await?.holders.into_iter().find(|holder| !holder.revoked))
    }

    /// Follows who leads `name`, without campaigning.
    ///
    /// ```
    /// # lock_core::doctest(async |locks| {
    /// let mut follower = locks.follow("scheduler");
    /// assert_eq!(follower.changed().await?, None);
    /// let _guard = locks.lock("scheduler").await?;
    /// assert!(follower.changed().await?.is_some());
    /// # Ok(()) });
    /// ```
    pub fn follow(&self, name: impl AsRef<str>) -> Follower {
        Follower { locks: self.clone(), name: name.as_ref().to_owned(), seen: None }
    }
}

impl Follower {
    /// The leader now, on the first call, and after that the next that differs. It is safe to cancel.
    ///
    /// It looks twenty times a lease, and at least once a second, so it may miss a shorter term.
    pub async fn changed(&mut self) -> Result<Option<Entry>, Error> {
        loop {
            let leader = self.locks.leader(&self.name).await?;
            let seen = Some(leader.as_ref().map(|leader| leader.token));
            if std::mem::replace(&mut self.seen, seen) != seen {
                return Ok(leader);
            }
            sleep((self.locks.config().lease() / 20).min(Duration::from_secs(1))).await;
        }
    }
}

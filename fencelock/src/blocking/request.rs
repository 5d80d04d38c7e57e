//! Blocking requests.

use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::Guard;
use super::closing::ClosesOnDrop;
use super::wait::wait;
use crate::{Error, Form, Held, JobResult, Run, Try, Wait};

/// How often a candidate looks at its shutdown flag.
const SHUTDOWN_POLL: Duration = Duration::from_millis(50);

/// Blocking [`Request`](crate::Request). End it with `acquire` where the async one is awaited.
#[derive(Debug)]
#[must_use = "a request does nothing until it is acquired or run"]
pub struct Request<F = Wait> {
    request: crate::Request<F>,
    client: Arc<ClosesOnDrop>,
}

/// Blocking [`Cooldown`](crate::Cooldown).
#[derive(Debug)]
#[must_use = "a request does nothing until it is run"]
pub struct Cooldown<F = Wait> {
    cooldown: crate::Cooldown<F>,
    _client: Arc<ClosesOnDrop>,
}

/// Blocking [`FailOpen`](crate::FailOpen).
#[derive(Debug)]
#[must_use = "a request does nothing until it is run"]
pub struct FailOpen<F = Wait> {
    request: crate::FailOpen<F>,
    _client: Arc<ClosesOnDrop>,
}

impl Request<Wait> {
    /// Waits for the lock.
    pub fn acquire(self) -> Result<Guard, Error> {
        Ok(Guard::new(wait(self.request)?, self.client))
    }
}

impl Request<Try> {
    /// Takes the lock, or gives `None` if it is busy.
    pub fn acquire(self) -> Result<Option<Guard>, Error> {
        Ok(wait(self.request)?.map(|guard| Guard::new(guard, self.client)))
    }
}

impl<F: Form> Request<F> {
    pub(super) fn new(request: crate::Request<F>, client: &Arc<ClosesOnDrop>) -> Self {
        Self { request, client: client.clone() }
    }

    /// See [`Request::timeout`](crate::Request::timeout).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { request: self.request.timeout(timeout), ..self }
    }

    /// See [`Request::shared`](crate::Request::shared).
    pub fn shared(self) -> Self {
        Self { request: self.request.shared(), ..self }
    }

    /// See [`Request::slots`](crate::Request::slots).
    pub fn slots(self, slots: u32) -> Self {
        Self { request: self.request.slots(slots), ..self }
    }

    /// See [`Request::max_hold`](crate::Request::max_hold).
    pub fn max_hold(self, limit: Duration) -> Self {
        Self { request: self.request.max_hold(limit), ..self }
    }

    /// See [`Request::takeover_after`](crate::Request::takeover_after).
    pub fn takeover_after(self, age: Duration) -> Self {
        Self { request: self.request.takeover_after(age), ..self }
    }

    /// See [`Request::cooldown`](crate::Request::cooldown).
    pub fn cooldown(self, period: Duration) -> Cooldown<F> {
        Cooldown { cooldown: self.request.cooldown(period), _client: self.client }
    }

    /// See [`Request::fail_open`](crate::Request::fail_open).
    pub fn fail_open(self) -> FailOpen<F> {
        FailOpen { request: self.request.fail_open(), _client: self.client }
    }

    /// Runs `work` under the lock. If the lock was lost meanwhile, the result is [`Error::Lost`].
    pub fn with<T>(self, work: impl FnOnce(Held) -> T) -> Result<F::Output<T>, Error> {
        wait(self.request.with(|held| ready(work(held))))
    }

    /// Like [`with`](Self::with), for work whose error type converts from [`Error`].
    pub fn run<T, E: From<Error>>(
        self,
        work: impl FnOnce(Held) -> Result<T, E>,
    ) -> Result<F::Output<T>, E> {
        wait(self.request.run(|held| ready(work(held))))
    }

    /// See [`Request::single_flight`](crate::Request::single_flight).
    pub fn single_flight<T: Clone + Send + 'static, E: From<Error>>(
        self,
        mut look: impl FnMut() -> Result<Option<T>, E>,
        load: impl FnOnce(Held) -> Result<T, E>,
    ) -> Result<F::Output<T>, E> {
        wait(self.request.single_flight(|| ready(look()), |held| ready(load(held))))
    }

    /// See [`Request::lead`](crate::Request::lead).
    ///
    /// The work should return once `shutdown` is set, or once its lock is no longer held. In the
    /// second case the campaign starts again.
    pub fn lead<T, E: From<Error>>(
        self,
        shutdown: &AtomicBool,
        mut work: impl FnMut(Held) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        let shutdown = async {
            while !shutdown.load(Ordering::Acquire) {
                // A client that cannot sleep cannot campaign either, and the campaign says why.
                if self.client.0.sleep(SHUTDOWN_POLL).await.is_err() {
                    pending::<()>().await;
                }
            }
        };
        wait(self.request.lead(shutdown, |term| ready(work(Held::clone(&term)))))
    }
}

impl<F: Form> FailOpen<F> {
    /// See [`FailOpen::single_flight`](crate::FailOpen::single_flight).
    pub fn single_flight<T: Clone + Send + 'static, E: From<Error>>(
        self,
        mut look: impl FnMut() -> Result<Option<T>, E>,
        load: impl FnOnce(Option<Held>) -> Result<T, E>,
    ) -> Result<F::Output<T>, E> {
        wait(self.request.single_flight(|| ready(look()), |held| ready(load(held))))
    }
}

impl<F: Form> Cooldown<F> {
    /// Like [`Request::with`], unless a run succeeded recently.
    pub fn with<T: JobResult>(
        self,
        work: impl FnOnce(Held) -> T,
    ) -> Result<F::Output<Run<T>>, Error> {
        wait(self.cooldown.with(|held| ready(work(held))))
    }

    /// Like [`Request::run`], unless a run succeeded recently.
    pub fn run<T, E: From<Error>>(
        self,
        work: impl FnOnce(Held) -> Result<T, E>,
    ) -> Result<F::Output<Run<T>>, E> {
        wait(self.cooldown.run(|held| ready(work(held))))
    }
}

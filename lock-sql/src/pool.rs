//! Shares a client's connections among its calls.
//!
//! A call uses an idle connection if there is one. Otherwise:
//!
//! - If another call with the same [`Purpose`] is in progress, the client is busy, and the call
//!   opens a connection at once. lock-core limits the number of such calls.
//! - If not, it waits for a connection that is in use. So a client with one claim polls, renews and
//!   sweeps on a single connection, however slow the server is. A renewal that has waited too long
//!   is sent again by lock-core, and that second call opens a connection.
//! - If the server refuses a new connection, the call waits for one that the client has already.
//!
//! sqlx's own pool would not do: it pings twice for each use, cannot serve renewals first, and
//! takes back a connection whose call was dropped.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use lock_core::Config;
use lock_core::store::{Moment, StoreError, login_step};
use tokio::sync::Notify;

/// How long a client that has a connection waits after a failed login before it tries another.
const LOGIN_RETRY: Duration = Duration::from_secs(1);

/// How long a spare connection may be idle before it is closed.
const SPARE_LIFETIME: Duration = Duration::from_secs(5);

/// What a call needs its connection for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// `renew`, which gets an idle connection before any other call.
    Renewal,
    /// `apply`.
    Batch,
    /// Any other call, such as `inspect`.
    Query,
    /// `sweep`.
    Sweep,
}

/// What the pool needs to know of a connection.
pub trait Connection {
    /// When the last request was sent.
    fn last_sent(&self) -> Moment;

    /// False once it has broken, and while a request is running, since its call may be dropped.
    fn is_reusable(&self) -> bool;

    /// Ends the session properly, so that the server does not log an aborted connection.
    fn close(self) -> impl Future<Output = ()> + Send;
}

/// One client's connections.
pub struct Pool<C> {
    /// The store's address, for the log.
    store: String,
    max_idle: Duration,
    state: Mutex<State<C>>,
    /// Wakes the waiting calls whenever another call enters a new phase or ends.
    changed: Notify,
}

struct State<C> {
    /// The most recently used is last.
    idle: Vec<C>,
    /// The calls in progress, numbered in the order in which they began.
    calls: BTreeMap<u64, (Purpose, Phase)>,
    next_number: u64,
    /// When and why the latest login failed, if it did.
    failed_login: Option<(Moment, StoreError)>,
    /// Whether a connection has broken since the last login began.
    must_log_reconnect: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Waiting,
    LoggingIn,
    Connected,
}

impl<C> State<C> {
    fn has_call(&self, phases: &[Phase]) -> bool {
        self.calls.values().any(|(_, phase)| phases.contains(phase))
    }

    /// The call that gets the next idle connection: the oldest renewal, or else the oldest call.
    fn first_waiting(&self) -> Option<u64> {
        let waiting = self.calls.iter().filter(|(_, (_, phase))| *phase == Phase::Waiting);
        let first = waiting.min_by_key(|(_, (purpose, _))| *purpose != Purpose::Renewal);
        first.map(|(number, _)| *number)
    }

    /// The error of a recent login that a call which began at `began` should not repeat.
    fn recent_login_error(&self, began: Moment) -> Option<StoreError> {
        let (failed, error) = self.failed_login.as_ref()?;
        let can_share = self.has_call(&[Phase::Connected]);
        (*failed > began || (can_share && began < *failed + LOGIN_RETRY)).then(|| error.clone())
    }
}

impl<C> Pool<C> {
    /// An empty pool. It drops a connection that has been idle for `max_idle`.
    pub fn new(config: &Config, max_idle: Duration) -> Self {
        let state = Mutex::new(State {
            idle: Vec::new(),
            calls: BTreeMap::new(),
            next_number: 0,
            failed_login: None,
            must_log_reconnect: false,
        });
        Self { store: config.to_string(), max_idle, state, changed: Notify::new() }
    }

    fn state(&self) -> MutexGuard<'_, State<C>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<C: Connection> Pool<C> {
    /// Finds a connection, as the module's documentation describes. It awaits `open` only if it
    /// needs a new one.
    pub async fn get(
        &self,
        purpose: Purpose,
        open: impl Future<Output = Result<C, StoreError>>,
    ) -> Result<Pooled<'_, C>, StoreError> {
        let began = Moment::now();
        let (call, is_busy) = Call::begin(self, purpose, began);
        let worth_waiting_for: &[Phase] =
            if is_busy { &[] } else { &[Phase::LoggingIn, Phase::Connected] };
        let connection = match call.wait_while(worth_waiting_for).await {
            Some(found) => found,
            None => match call.log_in(began, open).await {
                Ok(opened) => opened,
                Err(error) => call.wait_while(&[Phase::Connected]).await.ok_or(error)?,
            },
        };
        Ok(Pooled { call, connection: Some(connection) })
    }

    /// Closes the connections that have been idle for a while, except the most recently used.
    pub async fn close_spares(&self) {
        let spares: Vec<_> = {
            let (idle, now) = (&mut self.state().idle, Moment::now());
            let older = ..idle.len().saturating_sub(1);
            idle.extract_if(older, |spare| now.since(spare.last_sent()) > SPARE_LIFETIME).collect()
        };
        for connection in spares {
            connection.close().await;
        }
    }

    /// Closes every idle connection.
    pub async fn close(&self) {
        let idle = std::mem::take(&mut self.state().idle);
        for connection in idle {
            connection.close().await;
        }
    }
}

/// A call's entry in [`State::calls`], which is removed when the call ends or is dropped.
struct Call<'a, C> {
    pool: &'a Pool<C>,
    number: u64,
    purpose: Purpose,
}

impl<'a, C: Connection> Call<'a, C> {
    /// Also says whether another call with this purpose is in progress.
    fn begin(pool: &'a Pool<C>, purpose: Purpose, began: Moment) -> (Self, bool) {
        let mut state = pool.state();
        state.idle.retain(|idle| began.since(idle.last_sent()) < pool.max_idle);
        let is_busy = state.calls.values().any(|(other, _)| *other == purpose);
        let number = state.next_number;
        state.next_number += 1;
        state.calls.insert(number, (purpose, Phase::Waiting));
        (Self { pool, number, purpose }, is_busy)
    }

    fn enter(&self, state: &mut State<C>, phase: Phase) {
        state.calls.insert(self.number, (self.purpose, phase));
        self.pool.changed.notify_waiters();
    }

    /// Waits for its turn at an idle connection. It gives up once none is idle and no call is in
    /// one of `phases`, or after as long as a login step may take.
    async fn wait_while(&self, phases: &[Phase]) -> Option<C> {
        let mut wait = pin!(self.next_idle(phases));
        match wait.as_mut().now_or_never() {
            Some(found) => found,
            // The wait must not use up the time limit of the request that follows.
            None => login_step(wait).await.unwrap_or(None),
        }
    }

    async fn next_idle(&self, phases: &[Phase]) -> Option<C> {
        loop {
            let changed = self.pool.changed.notified();
            {
                let mut state = self.pool.state();
                if state.idle.is_empty() {
                    if !state.has_call(phases) {
                        return None;
                    }
                } else if state.first_waiting() == Some(self.number) {
                    self.enter(&mut state, Phase::Connected);
                    return state.idle.pop();
                }
            }
            changed.await;
        }
    }

    async fn log_in(
        &self,
        began: Moment,
        open: impl Future<Output = Result<C, StoreError>>,
    ) -> Result<C, StoreError> {
        if let Some(error) = self.pool.state().recent_login_error(began) {
            return Err(error);
        }
        self.enter(&mut self.pool.state(), Phase::LoggingIn);
        if std::mem::take(&mut self.pool.state().must_log_reconnect) {
            tracing::info!(store = %self.pool.store, "reconnecting");
        }
        let result = open.await;
        let mut state = self.pool.state();
        state.failed_login = result.as_ref().err().map(|error| (Moment::now(), error.clone()));
        self.enter(&mut state, if result.is_ok() { Phase::Connected } else { Phase::Waiting });
        result
    }
}

impl<C> Drop for Call<'_, C> {
    fn drop(&mut self) {
        self.pool.state().calls.remove(&self.number);
        self.pool.changed.notify_waiters();
    }
}

/// A connection that a call is using. Dropping it returns it to the pool, if it is reusable.
pub struct Pooled<'a, C: Connection> {
    call: Call<'a, C>,
    /// Only `drop` takes it out.
    connection: Option<C>,
}

impl<C: Connection> Pooled<'_, C> {
    /// The connection.
    pub fn connection(&mut self) -> Result<&mut C, StoreError> {
        self.connection.as_mut().ok_or_else(|| StoreError::Unavailable("the pool is closed".into()))
    }
}

impl<C: Connection> Drop for Pooled<'_, C> {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        let mut state = self.call.pool.state();
        if connection.is_reusable() {
            state.idle.push(connection);
        } else {
            // What broke this connection has probably broken those that have not been used since,
            // and trying each of them could cost a timeout.
            state.idle.retain(|other| other.last_sent() > connection.last_sent());
            state.must_log_reconnect = true;
        }
    }
}

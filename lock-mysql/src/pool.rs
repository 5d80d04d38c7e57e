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
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use lock_core::Config;
use lock_core::store::{Moment, StoreError, login_step, restart_time_limit};
use sqlx::mysql::MySqlConnectOptions;
use tokio::sync::Notify;

use crate::connection::{Connection, Reply, idle_timeout};
use crate::failure::Failure;
use crate::server_check::{Checker, ServerCheck};
use crate::{creation, options, schema};

/// How long a client that has a connection waits after a failed login before it tries another.
const LOGIN_RETRY: Duration = Duration::from_secs(1);

/// How long a spare connection may be idle before it is closed.
const SPARE_LIFETIME: Duration = Duration::from_secs(5);

/// How often one call checks the server again because its last check was out of date.
const MAX_RECHECKS: usize = 3;

/// What a call needs its connection for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Renewal,
    Batch,
    Query,
    Sweep,
}

pub(crate) struct Pool {
    pub config: Config,
    pub checker: Checker,
    driver: MySqlConnectOptions,
    state: Mutex<State>,
    /// Wakes the waiting calls whenever another call enters a new phase or ends.
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// The most recently used is last.
    idle: Vec<Connection>,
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

impl State {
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

impl Pool {
    pub(crate) fn new(config: Config, driver: MySqlConnectOptions) -> Self {
        let (checker, state) = Default::default();
        Self { config, checker, driver, state, changed: Notify::new() }
    }

    /// Finds a connection, as the module's documentation describes.
    pub(crate) async fn get(&self, purpose: Purpose) -> Result<PooledConnection<'_>, Failure> {
        let began = Moment::now();
        let (call, is_busy) = Call::begin(self, purpose, began);
        let worth_waiting_for: &[Phase] =
            if is_busy { &[] } else { &[Phase::LoggingIn, Phase::Connected] };
        let connection = match call.wait_while(worth_waiting_for).await {
            Some(found) => found,
            None => match call.log_in(began).await {
                Ok(opened) => opened,
                Err(error) => call.wait_while(&[Phase::Connected]).await.ok_or(error)?,
            },
        };
        // A connection is checked when it is opened, so there is a check.
        let server = self.checker.latest().ok_or(sqlx::Error::PoolClosed)?;
        Ok(PooledConnection { call, connection: Some(connection), server, rechecks: 0 })
    }

    /// Returns a check that is at most `max_age` old. If it must make one, it uses a connection that
    /// the client has, provided that one still works.
    pub(crate) async fn check_server(
        &self,
        purpose: Purpose,
        max_age: Duration,
    ) -> Result<Arc<ServerCheck>, Failure> {
        let oldest = Moment::now() - max_age;
        let mut pooled = self.get(purpose).await?;
        if pooled.server.checked < oldest && pooled.recheck().await.is_err() {
            drop(pooled);
            pooled = self.get(purpose).await?;
            if pooled.server.checked < oldest {
                pooled.recheck().await?;
            }
        }
        Ok(Arc::clone(&pooled.server))
    }

    /// Sends a request that is safe to repeat, and returns its last reply.
    pub(crate) async fn query(&self, sql: &str) -> Result<Reply, Failure> {
        self.query_for(Purpose::Query, sql).await
    }

    pub(crate) async fn query_for(&self, purpose: Purpose, sql: &str) -> Result<Reply, Failure> {
        let mut pooled = self.get(purpose).await?;
        loop {
            let (is_current, creation) =
                (&pooled.server.is_current, creation::query(schema::CLAIMS));
            let sql =
                format!("{sql}; SELECT 1 FROM fencelock_marker WHERE {is_current}; {creation}");
            let (mut replies, _) = pooled.request(&sql).await?;
            // The call may have another query to make, as `revoke` has.
            restart_time_limit();
            if let (Some(creation), Some(marker)) = (replies.pop(), replies.pop())
                && !marker.rows.is_empty()
                && pooled.server.is_same_table(&creation)?
            {
                return Ok(replies.pop().unwrap_or_default());
            }
            pooled.recheck().await?;
        }
    }

    /// Closes the connections that have been idle for a while, except the most recently used.
    pub(crate) async fn close_spares(&self) {
        let spares: Vec<_> = {
            let (idle, now) = (&mut self.state().idle, Moment::now());
            let older = ..idle.len().saturating_sub(1);
            idle.extract_if(older, |spare| now.since(spare.last_sent) > SPARE_LIFETIME).collect()
        };
        for connection in spares {
            connection.close().await;
        }
    }

    pub(crate) async fn close(&self) {
        let idle = std::mem::take(&mut self.state().idle);
        for connection in idle {
            connection.close().await;
        }
    }

    async fn open(&self) -> Result<Connection, Failure> {
        if std::mem::take(&mut self.state().must_log_reconnect) {
            tracing::info!(store = %self.config, "reconnecting");
        }
        let driver = login_step(options::connect(&self.driver, &self.config)).await??;
        let mut connection = Connection::new(driver);
        self.checker.check(&mut connection, &self.config).await?;
        Ok(connection)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A call's entry in [`State::calls`], which is removed when the call ends or is dropped.
struct Call<'a> {
    pool: &'a Pool,
    number: u64,
    purpose: Purpose,
}

impl<'a> Call<'a> {
    /// Also says whether another call with this purpose is in progress.
    fn begin(pool: &'a Pool, purpose: Purpose, began: Moment) -> (Self, bool) {
        let mut state = pool.state();
        // The server has closed a connection that was idle for this long, or is about to.
        let too_long = Duration::from_secs(idle_timeout(&pool.config) - 10);
        state.idle.retain(|idle| began.since(idle.last_sent) < too_long);
        let is_busy = state.calls.values().any(|(other, _)| *other == purpose);
        let number = state.next_number;
        state.next_number += 1;
        state.calls.insert(number, (purpose, Phase::Waiting));
        (Self { pool, number, purpose }, is_busy)
    }

    fn enter(&self, state: &mut State, phase: Phase) {
        state.calls.insert(self.number, (self.purpose, phase));
        self.pool.changed.notify_waiters();
    }

    /// Waits for its turn at an idle connection. It gives up once none is idle and no call is in
    /// one of `phases`, or after as long as a login step may take.
    async fn wait_while(&self, phases: &[Phase]) -> Option<Connection> {
        let mut wait = pin!(self.next_idle(phases));
        match wait.as_mut().now_or_never() {
            Some(found) => found,
            // The wait must not use up the time limit of the request that follows.
            None => login_step(wait).await.unwrap_or(None),
        }
    }

    async fn next_idle(&self, phases: &[Phase]) -> Option<Connection> {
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

    async fn log_in(&self, began: Moment) -> Result<Connection, StoreError> {
        if let Some(error) = self.pool.state().recent_login_error(began) {
            return Err(error);
        }
        self.enter(&mut self.pool.state(), Phase::LoggingIn);
        let result = self.pool.open().await.map_err(StoreError::from);
        let mut state = self.pool.state();
        state.failed_login = result.as_ref().err().map(|error| (Moment::now(), error.clone()));
        self.enter(&mut state, if result.is_ok() { Phase::Connected } else { Phase::Waiting });
        result
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.pool.state().calls.remove(&self.number);
        self.pool.changed.notify_waiters();
    }
}

/// A connection that a call is using. Dropping it returns it to the pool, if it is reusable.
pub(crate) struct PooledConnection<'a> {
    call: Call<'a>,
    /// Only `drop` takes it out.
    connection: Option<Connection>,
    /// The check that this call relies on. Its requests verify that it is still up to date.
    pub server: Arc<ServerCheck>,
    rechecks: usize,
}

impl PooledConnection<'_> {
    /// Returns a reply for each statement, and the moment at which the statements were sent.
    pub(crate) async fn request(&mut self, sql: &str) -> Result<(Vec<Reply>, Moment), Failure> {
        let connection = self.connection.as_mut().ok_or(sqlx::Error::PoolClosed)?;
        Ok((connection.request(sql).await?, connection.last_sent))
    }

    /// The statement for [`ServerCheck::is_same_table`], in the form that is cheapest to repeat.
    pub(crate) async fn creation_query(&mut self) -> Result<String, Failure> {
        creation::frequent_query(self.connection.as_mut().ok_or(sqlx::Error::PoolClosed)?).await
    }

    /// Checks the server again, on this connection.
    pub(crate) async fn recheck(&mut self) -> Result<(), Failure> {
        self.rechecks += 1;
        if self.rechecks > MAX_RECHECKS {
            return Err(Failure::unavailable("its server or its tables keep changing"));
        }
        let (pool, connection) = (self.call.pool, self.connection.as_mut());
        let connection = connection.ok_or(sqlx::Error::PoolClosed)?;
        let result = pool.checker.check(connection, &pool.config).await;
        // The address may lead to a better server by now.
        connection.is_reusable &= result.as_ref().err().is_none_or(Failure::is_lock_wait_timeout);
        self.server = result?;
        Ok(())
    }
}

impl Drop for PooledConnection<'_> {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        let mut state = self.call.pool.state();
        if connection.is_reusable {
            state.idle.push(connection);
        } else {
            // What broke this connection has probably broken those that have not been used since,
            // and trying each of them could cost a timeout.
            state.idle.retain(|other| other.last_sent > connection.last_sent);
            state.must_log_reconnect = true;
        }
    }
}

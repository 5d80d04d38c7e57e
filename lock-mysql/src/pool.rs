//! Connections that are kept between calls.
//!
//! sqlx's pool pings twice for each use, and takes back a connection whose call was dropped. This
//! one makes no batch, renewal or poll wait, as the keeper bounds how many of them run at once.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lock_core::Config;
use lock_core::store::Moment;
use sqlx::mysql::MySqlConnectOptions;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::failure::Failure;
use crate::marker::{self, Epoch};
use crate::options;
use crate::session::{Reply, Session, patience};

/// How long a connection may take to open.
const OPENING: Duration = Duration::from_secs(5);
/// The most other queries that run at once. Callers of `inspect` must not use up the server.
const QUERIES: usize = 4;

pub(crate) struct Pool {
    pub config: Config,
    driver: MySqlConnectOptions,
    state: Arc<Mutex<State>>,
    openings: Mutex<JoinSet<()>>,
    queries: Semaphore,
}

#[derive(Default)]
struct State {
    idle: Vec<(Session, Epoch)>,
    /// The marker that the newest connection found.
    known: Option<i64>,
    /// A connection was given up, and no call has set out to replace it yet.
    has_lost_one: bool,
}

/// A connection that is in use. It returns to the pool when dropped, if it is sound.
pub(crate) struct Link<'a> {
    pool: &'a Pool,
    session: Option<Session>,
    pub epoch: Epoch,
}

impl Pool {
    pub(crate) fn new(config: Config, driver: MySqlConnectOptions) -> Self {
        Self {
            config,
            driver,
            state: Arc::default(),
            openings: Mutex::default(),
            queries: Semaphore::new(QUERIES),
        }
    }

    pub(crate) async fn link(&self) -> Result<Link<'_>, Failure> {
        let idle = self.state().idle.pop();
        let (session, epoch) = match idle.filter(|(session, _)| !self.is_stale(session)) {
            Some(idle) => idle,
            None => {
                if std::mem::take(&mut self.state().has_lost_one) {
                    tracing::info!(store = %self.config, "reconnecting");
                }
                self.open().await?
            }
        };
        Ok(Link { pool: self, session: Some(session), epoch })
    }

    /// Sends one request, and gives its last reply unless the server is no longer the primary.
    pub(crate) async fn query(&self, sql: String) -> Result<Reply, Failure> {
        let _turn = self.queries.acquire().await;
        let mut link = self.link().await?;
        let sql = format!("SELECT 1 FROM fencelock_marker WHERE {}; {sql}", link.epoch.holds());
        let (mut replies, _) = link.request(&sql).await?;
        if replies.first().is_none_or(|marker| marker.rows.is_empty()) {
            return Err(link.outdated());
        }
        Ok(replies.pop().unwrap_or_default())
    }

    pub(crate) fn has_idle(&self) -> bool {
        !self.state().idle.is_empty()
    }

    /// Closes the connections that the server is about to.
    pub(crate) async fn trim(&self) {
        self.close_if(|session| self.is_stale(session)).await;
    }

    pub(crate) async fn close_idle(&self) {
        self.close_if(|_| true).await;
    }

    pub(crate) async fn close(&self) {
        lock(&self.openings).abort_all();
        self.close_idle().await;
    }

    async fn close_if(&self, is_due: impl Fn(&Session) -> bool) {
        let due: Vec<_> =
            self.state().idle.extract_if(.., |(session, _)| is_due(session)).collect();
        for (session, _) in due {
            session.close().await;
        }
    }

    /// A login takes several round trips, which can be longer than a renewal may wait. So it goes
    /// on if its caller gives up, and serves the next one.
    async fn open(&self) -> Result<(Session, Epoch), Failure> {
        let (caller, opened) = oneshot::channel();
        let (config, driver, state) =
            (self.config.clone(), self.driver.clone(), self.state.clone());
        let opening = async move {
            let login = async {
                let known = lock(&state).known;
                let mut session = Session::new(options::connect(&driver, &config).await?);
                let epoch = marker::enter(&mut session, &config, known).await?;
                lock(&state).known = Some(epoch.since);
                Ok((session, epoch))
            };
            let Ok(result) = timeout(OPENING, login).await else { return };
            if let Err(Ok(unwanted)) = caller.send(result) {
                lock(&state).idle.push(unwanted);
            }
        };
        {
            let mut openings = lock(&self.openings);
            while openings.try_join_next().is_some() {}
            openings.spawn(opening);
        }
        opened.await.unwrap_or_else(|_| Err(Failure::unavailable("the login did not finish")))
    }

    fn is_stale(&self, session: &Session) -> bool {
        Moment::now().since(session.sent) > patience(&self.config) * 2 / 3
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Link<'_> {
    /// Gives a reply for each statement, and the moment at which they were sent.
    pub(crate) async fn request(&mut self, sql: &str) -> Result<(Vec<Reply>, Moment), Failure> {
        let session = self.session.as_mut().ok_or(sqlx::Error::PoolClosed)?;
        Ok((session.request(sql).await?, session.sent))
    }

    /// Gives up a connection whose epoch is over. The next one finds out why.
    pub(crate) fn outdated(&mut self) -> Failure {
        self.session = None;
        Failure::unavailable("the server has turned read-only, failed over or lost its tables")
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        let State { idle, has_lost_one, .. } = &mut *self.pool.state();
        *has_lost_one |= !self.session.as_ref().is_some_and(|session| session.is_sound);
        match self.session.take() {
            Some(session) if session.is_sound => idle.push((session, self.epoch)),
            // What broke this one has probably broken all that have not been used since, and each
            // would cost a timeout.
            Some(broken) => idle.retain(|(session, _)| session.sent > broken.sent),
            None => idle.clear(),
        }
    }
}

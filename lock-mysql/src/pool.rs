//! Connections that are kept between calls.
//!
//! sqlx's pool pings twice for each use, and takes back a connection whose call was dropped. This
//! one needs no limit and no queue, as the keeper bounds the calls that run at once.

use std::sync::{Mutex, MutexGuard, PoisonError};

use lock_core::Config;
use lock_core::store::Moment;

use crate::failure::Failure;
use crate::marker::{self, Epoch};
use crate::session::{Reply, Session, patience};

pub(crate) struct Pool {
    pub config: Config,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    idle: Vec<(Session, Epoch)>,
    /// The marker that the newest connection found.
    known: Option<i64>,
}

/// A connection that is in use. It returns to the pool when dropped, if it is sound.
pub(crate) struct Link<'a> {
    pool: &'a Pool,
    session: Option<Session>,
    pub epoch: Epoch,
}

impl Pool {
    pub(crate) fn new(config: Config) -> Self {
        Self { config, state: Mutex::default() }
    }

    pub(crate) async fn link(&self) -> Result<Link<'_>, Failure> {
        let idle = self.state().idle.pop();
        let (session, epoch) = match idle.filter(|(session, _)| !self.is_stale(session)) {
            Some(idle) => idle,
            None => Box::pin(self.open()).await?,
        };
        Ok(Link { pool: self, session: Some(session), epoch })
    }

    /// Sends one request, and gives its last reply unless the server is no longer the primary.
    pub(crate) async fn query(&self, sql: String) -> Result<Reply, Failure> {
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

    pub(crate) async fn close(&self) {
        self.close_if(|_| true).await;
    }

    async fn close_if(&self, is_due: impl Fn(&Session) -> bool) {
        let due: Vec<_> =
            self.state().idle.extract_if(.., |(session, _)| is_due(session)).collect();
        for (session, _) in due {
            session.close().await;
        }
    }

    async fn open(&self) -> Result<(Session, Epoch), Failure> {
        let known = self.state().known;
        let mut session = Session::open(&self.config).await?;
        let epoch = marker::enter(&mut session, &self.config, known).await?;
        self.state().known = Some(epoch.since);
        Ok((session, epoch))
    }

    fn is_stale(&self, session: &Session) -> bool {
        Moment::now().since(session.sent) > patience(&self.config) * 2 / 3
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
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
        match self.session.take().filter(|session| session.is_sound) {
            Some(session) => self.pool.state().idle.push((session, self.epoch)),
            // What broke this one has probably broken the rest, and each would cost a timeout.
            None => self.pool.state().idle.clear(),
        }
    }
}

//! The task that keeps a session connected, and opens a new one when it has expired.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use lock_core::Safety;
use lock_core::store::{Moment, StoreError};
use tokio::sync::{SetOnce, mpsc, watch};
use tokio::time::{sleep, timeout};
use zookeeper_client::{Error, SessionId, SessionInfo};

use crate::book::Book;
use crate::connection::Connection;
use crate::dial::{Driver, dial, explain};
use crate::error::{Result, lost};
use crate::settings::Settings;
use crate::wakes::Wakes;
use crate::watch::Watch;

/// The outcome of the last attempt to connect.
pub(crate) type Status = Result<Arc<Connection>>;

pub(crate) struct Session {
    settings: Arc<Settings>,
    wakes: Arc<Wakes>,
    status: watch::Sender<Status>,
    /// `None` until the server has opened the session.
    info: Option<SessionInfo>,
    book: Book,
    /// Those that the session has logged in with, the newest last.
    passwords: Vec<String>,
    /// Goes round the servers, so that the one that failed last is tried last.
    turn: usize,
    /// When `/locks` was made, by the server's clock, and the session that last saw it.
    origin: Option<(i64, SessionId)>,
    paused_until: Option<Moment>,
}

type Dialled = (Arc<Connection>, Driver, mpsc::UnboundedReceiver<Watch>);

impl Session {
    pub(crate) fn new(
        settings: Arc<Settings>,
        wakes: Arc<Wakes>,
        status: watch::Sender<Status>,
    ) -> Self {
        let turn = fastrand::usize(..settings.servers.len());
        let (book, passwords) = Default::default();
        Self {
            settings,
            wakes,
            status,
            info: None,
            book,
            passwords,
            turn,
            origin: None,
            paused_until: None,
        }
    }

    pub(crate) async fn run(mut self, closing: Arc<SetOnce<()>>) {
        loop {
            let start = Moment::now();
            let dialled = tokio::select! {
                biased;
                _ = closing.wait() => return,
                dialled = self.dial_any() => dialled,
            };
            let served = match dialled {
                Ok(dialled) => self.serve(dialled, &closing).await,
                Err(error) => Err(error),
            };
            let Err(error) = served else { continue };
            tracing::debug!(store = %self.settings.config, %error, "cannot connect");
            let was_slow = Moment::now().since(start) >= self.settings.dial_timeout();
            let pause = match error {
                // That was no answer yet. Callers have their own limit for waiting.
                StoreError::Unavailable(_) if was_slow => continue,
                StoreError::Unavailable(_) => self.settings.config.request_timeout() / 20,
                _ => Duration::from_millis(500),
            };
            self.status.send_modify(|status| *status = Err(error));
            tokio::select! {
                () = sleep(pause) => {}
                _ = closing.wait() => return,
            }
        }
    }

    async fn dial_any(&mut self) -> Result<Dialled> {
        let settings = self.settings.clone();
        if let Some(password) = settings.password().await? {
            self.passwords.retain(|old| *old != password);
            self.passwords.push(password);
        }
        let mut causes = Vec::new();
        for server in settings.servers.iter().cycle().skip(self.turn).take(settings.servers.len()) {
            self.turn = (self.turn + 1) % settings.servers.len();
            let scheme = if settings.tls.is_some() { "tcp+tls" } else { "tcp" };
            let mut spare_logins = if self.passwords.is_empty() { 0 } else { 4 };
            let error = loop {
                let mut connector = settings.connector(&self.passwords).await?;
                if let Some(info) = &self.info {
                    connector = connector.with_session(info.clone());
                }
                let dialling = Moment::now();
                match dial(connector, &format!("{scheme}://{server}")).await {
                    Ok((client, driver)) => {
                        let (wakes, book) = (self.wakes.clone(), mem::take(&mut self.book));
                        let (server, settings) = (server.clone(), settings.clone());
                        let (connection, watches) =
                            Connection::new(client, server, dialling, settings, wakes, book);
                        return Ok((Arc::new(connection), driver, watches));
                    }
                    Err(Error::SessionExpired) if self.info.is_some() => self.give_up("it expired"),
                    // The driver sends a login right behind its greeting. Now and then a Netty server
                    // answers them out of order, and the driver hangs up.
                    Err(Error::NoHosts)
                        if spare_logins > 0
                            && Moment::now().since(dialling) < settings.dial_timeout() =>
                    {
                        spare_logins -= 1
                    }
                    Err(error) => break error,
                }
            };
            match explain(&settings, server, error).await {
                StoreError::Unavailable(cause) => causes.push(cause),
                error => return Err(error),
            }
        }
        Err(StoreError::Unavailable(causes.join("; ")))
    }

    /// Leaves the session's nodes to the server. The next session never adopts them.
    fn give_up(&mut self, why: &str) {
        tracing::warn!(store = %self.settings.config, why, "the ZooKeeper session is lost");
        self.info = None;
        self.book = Book::default();
        self.passwords.drain(..self.passwords.len().saturating_sub(1));
    }

    /// Runs one connection to its end. It is an error if it never became fit for use.
    async fn serve(&mut self, dialled: Dialled, closing: &SetOnce<()>) -> Result<()> {
        let (connection, mut driver, watches) = dialled;
        let is_resumed = self.info.replace(connection.client.session().clone()).is_some();
        let mut state = connection.client.state_watcher();
        let mut is_up = false;
        let patience = self.settings.config.request_timeout();
        let work = async {
            self.prepare(&connection, is_resumed).await?;
            is_up = true;
            self.status.send_modify(|status| *status = Ok(connection.clone()));
            self.wakes.all();
            connection.tend(watches).await
        };
        let close = async {
            closing.wait().await;
            // The end of the session would leave their parents.
            let _ = timeout(patience, connection.discard(|_, _, _| true)).await;
        };
        let result = tokio::select! {
            biased;
            _ = state.changed() => Err(lost()),
            () = &mut driver => Err(lost()),
            result = work => result,
            () = close => Ok(()),
        };
        self.book = connection.hand_over();
        // Callers wait for the outcome of the next attempt, so they are not told of this.
        self.status.send_if_modified(|status| {
            *status = Err(lost());
            false
        });
        let Err(error) = result else {
            drop(connection);
            let _ = timeout(patience, driver).await;
            return Ok(());
        };
        if is_up {
            tracing::info!(store = %self.settings.config, %error, "reconnecting");
            self.wakes.all();
            return Ok(());
        }
        if is_resumed && matches!(error, StoreError::Denied(_)) {
            self.give_up("it has lost its rights");
        }
        Err(error)
    }

    async fn prepare(&mut self, connection: &Connection, is_resumed: bool) -> Result<()> {
        if is_resumed {
            connection.reconcile().await?;
        }
        let config = &self.settings.config;
        let (acl, stat) = connection.ensure(&self.settings.layout.locks).await?;
        connection.follow(acl);
        // A store that has forgotten both the session and `/locks` has forgotten other clients'
        // grants too, and they may not know yet.
        let session = connection.client.session_id();
        let before = self.origin.replace((stat.ctime, session));
        let is_wiped = before.is_some_and(|(made, seer)| made != stat.ctime && seer != session);
        if is_wiped && config.safety() == Safety::Strict {
            tracing::warn!(store = %config, "ZooKeeper has lost its data, so tokens may fall");
            self.paused_until = Some(Moment::now() + config.max_lease().max(connection.lease()));
        }
        if let Some(end) = self.paused_until {
            let _ = connection.paused_until.set(end);
        }
        Ok(())
    }
}

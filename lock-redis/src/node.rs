//! One server, and what the client keeps of it from one connection to the next.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lock_core::store::{Moment, StoreError, Wake};
use parking_lot::Mutex;

use crate::connection::{Connection, Health, Role};
use crate::error::no_answer;
use crate::login;
use crate::server_check::ServerCheck;
use crate::settings::{Address, Settings};
use crate::shared_attempt::SharedAttempt;

pub(crate) struct Node {
    pub address: Address,
    pub last_check: Mutex<Option<Arc<ServerCheck>>>,
    settings: Arc<Settings>,
    role: Role,
    connection: Mutex<Option<Connection>>,
    login: SharedAttempt<()>,
    last_login_failed: AtomicBool,
}

impl Node {
    pub(crate) fn new(address: Address, settings: Arc<Settings>, role: Role) -> Self {
        let login = SharedAttempt::new(&settings.config);
        let (last_check, connection, last_login_failed) = Default::default();
        Self { address, last_check, settings, role, connection, login, last_login_failed }
    }

    /// The connection to this server. If there is none that works, this opens one.
    pub(crate) async fn connection(&self) -> Result<Connection, StoreError> {
        let current = || self.connection.lock().clone();
        if let Some(working) = current().filter(|it| it.status().health == Health::Working) {
            return Ok(working);
        }
        let login = self.login.run(self.log_in()).await;
        self.last_login_failed.store(login.is_err(), Relaxed);
        let Err(error) = login else { return current().ok_or_else(no_answer) };
        // A full server gives no new connection, and the old one may only have been slow. Under TLS
        // a full server closes the socket without saying why.
        let may_be_full = matches!(error, StoreError::Overloaded(_)) || self.settings.tls.is_some();
        current().filter(|it| may_be_full && it.status().health != Health::Broken).ok_or(error)
    }

    async fn log_in(&self) -> Result<(), StoreError> {
        let opened = Connection::open(&self.settings, &self.address, &self.role).await;
        let is_first = self.connection.lock().is_none();
        if is_first
            && matches!(&opened, Err(StoreError::Unavailable(cause)) if !cause.contains("refused"))
            && login::expects_tls(&self.settings, &self.address).await
        {
            return Err(StoreError::Unfit("it expects TLS; start the URL with rediss".into()));
        }
        let connection = opened?;
        // The server may have restarted. A batch would show that only after its script had granted
        // waiters, and a client of format 1 trusts such a grant.
        self.last_check.lock().take();
        let previous = self.connection.lock().replace(connection);
        if let (Some(_), Role::Server(wakes)) = (previous, &self.role) {
            tracing::debug!(server = %self.address, "reconnected");
            // Wake-ups may have been lost with the previous connection.
            let _ = wakes.send(Wake::All);
        }
        Ok(())
    }

    /// Whether anything suggests that this server has lost slots which it had at `moment`.
    pub(crate) fn may_have_been_replaced(&self, moment: Moment) -> bool {
        match self.connection.lock().as_ref().map(Connection::status) {
            Some(status) => status.health != Health::Working || status.redirected >= Some(moment),
            None => self.last_login_failed.load(Relaxed),
        }
    }
}

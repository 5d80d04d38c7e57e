//! Finds a server that opens or resumes the session, or else says why none does.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::sync::Arc;
use std::time::Duration;

use lock_core::store::{Moment, StoreError};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use zookeeper_client::{Error, SessionInfo};

use super::driver::{self, DriverTask};
use super::login::{connector, read_password};
use crate::error::{Result, request_error};
use crate::nodes::NodeClient;
use crate::settings::Settings;

/// For how many leases a new client believes that a server which hangs up on it is full.
///
/// A server at `maxClientCnxns` closes a new connection without a word. So does a proxy whose
/// server is down, and `lock` must not wait for that one for ever.
const OVERLOAD_LEASES: u32 = 60;

pub(super) struct Dialed {
    pub nodes: NodeClient,
    pub driver_task: DriverTask,
    pub is_resumed: bool,
}

/// Why one server gave no session.
enum Refusal {
    Silent,
    Unreachable(io::Error),
    /// It closes a connection before the client has sent anything.
    HangsUp,
    /// It accepts connections, but not the handshake.
    NoSession,
}

pub(super) struct Dialer {
    settings: Arc<Settings>,
    /// The session to resume, if there is one.
    session: Option<SessionInfo>,
    /// The passwords that the session has logged in with, the newest last.
    passwords: Vec<String>,
    /// Goes round the servers, so that the one that failed last is tried last.
    next_server: usize,
    first_dial: Option<Moment>,
    has_connected: bool,
}

impl Dialer {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        let next_server = fastrand::usize(..settings.servers.len());
        let (session, passwords, first_dial, has_connected) = Default::default();
        Self { settings, session, passwords, next_server, first_dial, has_connected }
    }

    /// Makes the next connection open a new session.
    pub(super) fn forget_session(&mut self, why: &str) {
        tracing::warn!(store = %self.settings.config, why, "the ZooKeeper session is lost");
        self.session = None;
        self.passwords.drain(..self.passwords.len().saturating_sub(1));
    }

    /// Tries each server in turn. While one of them is silent it starts over, since silence is not
    /// an answer and callers have their own limit for waiting.
    pub(super) async fn dial(&mut self) -> Result<Dialed> {
        driver::check_not_forked()?;
        let settings = self.settings.clone();
        let first_dial = *self.first_dial.get_or_insert_with(Moment::now);
        loop {
            if let Some(password) = read_password(&settings).await? {
                self.passwords.retain(|old| *old != password);
                self.passwords.push(password);
            }
            let (count, mut refusals) = (settings.servers.len(), Vec::new());
            for server in settings.servers.iter().cycle().skip(self.next_server).take(count) {
                self.next_server = (self.next_server + 1) % count;
                match self.dial_server(server).await? {
                    Ok(dialed) => return Ok(dialed),
                    Err(refusal) => refusals.push((server, refusal)),
                }
            }
            let causes = refusals.iter().map(|(server, refusal)| self.describe(server, refusal));
            let cause = causes.collect::<Vec<_>>().join("; ");
            if refusals.iter().any(|(_, refusal)| matches!(refusal, Refusal::HangsUp))
                && Moment::now() < first_dial + settings.config.lease() * OVERLOAD_LEASES
            {
                return Err(StoreError::Overloaded(cause));
            }
            if !refusals.iter().any(|(_, refusal)| matches!(refusal, Refusal::Silent)) {
                return Err(StoreError::Unavailable(cause));
            }
            tracing::debug!(store = %settings.config, cause, "cannot connect");
        }
    }

    /// The outer error is one that another server would give too, such as a wrong password.
    async fn dial_server(&mut self, server: &str) -> Result<Result<Dialed, Refusal>> {
        let scheme = if self.settings.tls.is_some() { "tcp+tls" } else { "tcp" };
        // A healthy server can refuse one handshake and accept the probe after it. It may have
        // been full a moment ago. Or, with Netty, it answered the login before the greeting.
        let mut retries = if self.has_connected && self.passwords.is_empty() { 0 } else { 4 };
        loop {
            let mut connector = connector(&self.settings, &self.passwords).await?;
            if let Some(session) = &self.session {
                connector = connector.with_session(session.clone());
            }
            let start = Moment::now();
            match driver::connect(connector, &format!("{scheme}://{server}")).await {
                Ok((client, driver_task)) => {
                    self.has_connected = true;
                    let is_resumed = self.session.replace(client.session().clone()).is_some();
                    let nodes =
                        NodeClient::new(client, server.into(), self.settings.clone(), start);
                    return Ok(Ok(Dialed { nodes, driver_task, is_resumed }));
                }
                Err(Error::SessionExpired) if self.session.is_some() => {
                    self.forget_session("it expired");
                }
                // The driver only says that it has run out of servers.
                Err(Error::NoHosts | Error::Timeout | Error::SessionExpired) => {
                    match self.probe(server, Moment::now().since(start)).await {
                        Refusal::NoSession if retries > 0 => retries -= 1,
                        refusal => return Ok(Err(refusal)),
                    }
                }
                Err(Error::Custom(error)) => {
                    return Err(StoreError::Unfit(format!("cannot set up TLS: {error}")));
                }
                Err(error) => match request_error(error) {
                    StoreError::Unavailable(_) => return Ok(Err(Refusal::NoSession)),
                    error => return Err(error),
                },
            }
        }
    }

    /// Finds out why a handshake failed after `elapsed`, with a connection that sends nothing.
    ///
    /// A full server closes that connection at once. One that has no quorum, or disagrees about
    /// TLS, keeps it open until it gets a request.
    async fn probe(&self, server: &str, elapsed: Duration) -> Refusal {
        let time_left = self.settings.dial_timeout().saturating_sub(elapsed);
        let stream = match timeout(time_left, TcpStream::connect(server)).await {
            Ok(Ok(stream)) if !time_left.is_zero() => Some(stream),
            Ok(Ok(_)) | Err(_) => return Refusal::Silent,
            // The server can accept and close the connection before `connect` has returned.
            Ok(Err(error)) if matches!(error.kind(), ConnectionReset | BrokenPipe) => None,
            Ok(Err(error)) => return Refusal::Unreachable(error),
        };
        // A client that has lost a connection has just freed a place, so an outage is more likely.
        if self.has_connected {
            return Refusal::NoSession;
        }
        let Some(mut stream) = stream else { return Refusal::HangsUp };
        // A full server takes about as long to close this connection as it did the last one.
        let wait = (elapsed + elapsed / 2 + Duration::from_millis(20)).min(time_left);
        match timeout(wait, stream.read(&mut [0])).await {
            Ok(Ok(0) | Err(_)) => Refusal::HangsUp,
            Ok(Ok(_)) | Err(_) => Refusal::NoSession,
        }
    }

    fn describe(&self, server: &str, refusal: &Refusal) -> String {
        let tls_hint = match self.settings.tls {
            Some(_) => "TLS failed; check the port, the host name, tls_ca and tls_cert",
            None => "wants TLS (set tls_ca)",
        };
        match refusal {
            Refusal::Silent => format!("{server} does not answer"),
            Refusal::Unreachable(error) => format!("cannot connect to {server}: {error}"),
            Refusal::HangsUp => format!(
                "{server} closes new connections at once: it is at maxClientCnxns, or is a proxy whose server is down"
            ),
            Refusal::NoSession => format!(
                "{server} is open but gives no session: it has no quorum, is at maxClientCnxns, or {tls_hint}"
            ),
        }
    }
}

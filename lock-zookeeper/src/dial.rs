//! Makes one connection with the driver, zookeeper-client.
//!
//! Left alone it reconnects by itself: with the first password, after pauses that double without
//! bound, and sending what was queued meanwhile. So its task is caught as it is spawned, and
//! dropped when its connection breaks. The session lives on in the server and can be resumed.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lock_core::store::StoreError;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use spawns_core::{Spawn, Task};
use tokio::net::TcpStream;
use zookeeper_client::{Client, Connector, Error, SaslOptions, TlsOptions};

use crate::error::{Result, broken, lost};
use crate::settings::{Settings, Tls};

/// Does a client's I/O while it is polled. Once every clone of the client is dropped, it closes
/// the session and ends.
pub(crate) type Driver = BoxFuture<'static, ()>;

#[derive(Default)]
struct Catcher(Cell<Option<Task>>);

impl Spawn for Catcher {
    fn spawn(&self, task: Task) {
        self.0.set(Some(task));
    }
}

pub(crate) async fn dial(connector: Connector, address: &str) -> Result<(Client, Driver), Error> {
    let mut connecting = pin!(connector.connect(address));
    let mut task = None;
    let client = poll_fn(|context| {
        let catcher = Catcher::default();
        let _scope = spawns_core::enter(&catcher);
        let poll = connecting.as_mut().poll(context);
        // The task is spawned in the poll that returns the client.
        task = catcher.0.take();
        poll
    })
    .await?;
    let task = Box::into_pin(task.ok_or(Error::ConnectionLoss)?.future);
    Ok((client, AssertUnwindSafe(task).catch_unwind().map(drop).boxed()))
}

/// Why `server` gave no session. The driver only says that it has run out of servers.
pub(crate) async fn explain(settings: &Settings, server: &str, error: Error) -> StoreError {
    match error {
        Error::NoHosts | Error::Timeout => {}
        Error::Custom(error) => return StoreError::Unfit(format!("cannot set up TLS: {error}")),
        Error::SessionExpired => return lost(),
        error => return broken(error),
    }
    let hint = match settings.tls {
        Some(_) => "or TLS failed; check the port, the host name, tls_ca and tls_cert",
        None => "or wants TLS (set tls_ca)",
    };
    // A server that hangs has had its time, and the next one is due.
    let patience = settings.config.request_timeout() / 8;
    StoreError::Unavailable(
        match tokio::time::timeout(patience, TcpStream::connect(server)).await {
            Err(_) => format!("{server} does not answer"),
            Ok(Err(error)) => format!("cannot connect to {server}: {error}"),
            Ok(Ok(_)) => format!(
                "{server} is open but gives no session: it has no quorum, is at maxClientCnxns, {hint}"
            ),
        },
    )
}

impl Settings {
    /// The password as it is now, if the URL has a user.
    pub(crate) async fn password(&self) -> Result<Option<String>> {
        match (self.config.user(), self.config.password().await?) {
            (None, None) => Ok(None),
            (Some(_), Some(password)) => Ok(Some(password)),
            _ => Err(StoreError::Unfit(
                "a login needs both a user and a password; write zookeeper://user:password@host"
                    .into(),
            )),
        }
    }

    /// `passwords` ends with the newest. A digest identity is made from its password, so a
    /// session needs the old ones too, to remove the nodes that it made with them.
    pub(crate) async fn connector(&self, passwords: &[String]) -> Result<Connector> {
        let mut connector = Client::connector()
            .with_session_timeout(self.session_timeout())
            .with_connection_timeout(self.dial_timeout())
            .with_fail_eagerly();
        let user = self.config.user().unwrap_or_default();
        if let (true, Some(password)) = (self.sasl, passwords.last()) {
            connector =
                connector.with_sasl(SaslOptions::digest_md5(user.to_owned(), password.clone()));
        } else {
            for password in passwords {
                connector = connector.with_auth("digest", format!("{user}:{password}").as_bytes());
            }
        }
        match &self.tls {
            Some(tls) => Ok(connector.with_tls(tls.load().await?)),
            None => Ok(connector),
        }
    }
}

impl Tls {
    async fn load(&self) -> Result<TlsOptions> {
        // The driver uses the process's default, and rustls panics if it must pick one of two.
        if CryptoProvider::get_default().is_none() {
            let _ = aws_lc_rs::default_provider().install_default();
        }
        let read = async |option: &str, path: &str| {
            let text = tokio::fs::read_to_string(path).await;
            text.map_err(|error| {
                StoreError::Unfit(format!("cannot read {option} {path:?}: {error}"))
            })
        };
        let options = TlsOptions::new().with_pem_ca(&read("tls_ca", &self.ca).await?);
        let options = options.map_err(|_| {
            StoreError::Unfit(format!("tls_ca {:?} has no certificate in PEM form", self.ca))
        })?;
        let Some((cert, key)) = &self.identity else { return Ok(options) };
        let (cert, key) = (read("tls_cert", cert).await?, read("tls_key", key).await?);
        options.with_pem_identity(&cert, &key).map_err(|_| {
            StoreError::Unfit("tls_cert and tls_key must be in PEM form, not encrypted".into())
        })
    }
}

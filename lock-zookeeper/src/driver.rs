//! Runs zookeeper-client for one connection at a time.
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
use spawns_core::{Spawn, Task};
use tokio::net::TcpStream;
use zookeeper_client::{Client, Connector, Error};

use crate::error::{broken, lost};
use crate::settings::Settings;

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

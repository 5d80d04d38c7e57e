//! What a case works with.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lock_core::{Config, DistributedLock};
use tokio::time::timeout;

use super::client::Client;
use super::link::{Link, LinkState};
use super::wait::{PATIENCE, until};
use crate::Harness;
use crate::harness::{fresh_prefix, with_options};

/// The lease of a case's clients.
pub const LEASE: Duration = Duration::from_secs(2);

/// The options that give a client that lease.
pub(super) const SHORT_LEASE: &str = "lease=2s&max_lease=2s";

/// One case's part of a store, under a prefix of its own.
pub struct Case {
    harness: Box<dyn Harness>,
    prefix: String,
    clients: Mutex<Vec<Client>>,
}

impl Case {
    /// Runs a case, and then checks that it left nothing in the store. It panics if either fails.
    pub async fn run(harness: impl Harness, body: impl AsyncFnOnce(&Self)) {
        let case =
            Self { harness: Box::new(harness), prefix: fresh_prefix(), clients: Mutex::default() };
        case.harness.prepare(&case.config(SHORT_LEASE)).await;
        timeout(PATIENCE * 3, body(&case)).await.expect("the case hangs");
        // A live client is there to sweep, and none is closed yet: closing would hide a leak.
        let _sweeper = case.client().await;
        case.until_empty().await;
        let clients = std::mem::take(&mut *case.clients.lock().unwrap());
        for client in clients {
            client.link.set(LinkState::Up);
            let _ = client.close().await;
        }
    }

    /// A new client with a lease of [`LEASE`].
    pub(super) async fn client(&self) -> Client {
        self.client_with(SHORT_LEASE).await
    }

    /// So many new clients with a lease of [`LEASE`].
    pub(super) async fn clients<const N: usize>(&self) -> [Client; N] {
        let clients = futures_util::future::join_all((0..N).map(|_| self.client())).await;
        clients.try_into().ok().unwrap()
    }

    /// A new client with these options, and otherwise the defaults.
    pub(super) async fn client_with(&self, options: &str) -> Client {
        let client = Client::new(self.open(options));
        client.ready().await.unwrap();
        self.clients.lock().unwrap().push(client.clone());
        client
    }

    /// A new backend with these options, which nothing else keeps alive.
    pub(super) fn open(&self, options: &str) -> Arc<dyn DistributedLock> {
        self.harness.open(self.config(options))
    }

    /// A connected backend, with no keeper in front of it.
    pub(super) async fn backend(&self) -> Arc<Link> {
        self.client().await.link
    }

    /// Waits until the store has nothing under this case's prefix.
    pub(super) async fn until_empty(&self) {
        until("nothing is left in the store", async || self.stored().await == 0).await;
    }

    /// How much the store has under this case's prefix.
    pub(super) async fn stored(&self) -> usize {
        self.harness.stored(&self.config(SHORT_LEASE)).await
    }

    /// The configuration of a client with these options, which may have a prefix of their own.
    fn config(&self, options: &str) -> Config {
        let options = match options.contains("prefix=") {
            true => options.to_owned(),
            false => format!("prefix={}&{options}", self.prefix),
        };
        with_options(&self.harness.url(), &options).parse().unwrap()
    }
}

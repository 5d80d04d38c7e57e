//! What a case works with.

use std::fmt::Debug;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lock_core::store::ClaimId;
use lock_core::{Config, DistributedLock, Error, Guard, Locks, Request};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::link::{Line, Link};
use crate::Harness;

/// The lease of a case's clients.
pub const LEASE: Duration = Duration::from_secs(2);

/// How long a case waits for something that must happen. No case asserts speed.
const PATIENCE: Duration = Duration::from_secs(60);

/// One case's part of a store, under a prefix of its own.
pub struct Case {
    harness: Box<dyn Harness>,
    prefix: String,
    clients: Mutex<Vec<Client>>,
}

/// A [`Locks`] whose line to the store can be broken.
#[derive(Clone)]
pub struct Client {
    locks: Locks,
    /// The line.
    pub link: Arc<Link>,
}

impl Deref for Client {
    type Target = Locks;

    fn deref(&self) -> &Locks {
        &self.locks
    }
}

impl Case {
    /// Runs a case, and then checks that it left nothing in the store. It panics if either fails.
    pub async fn run(harness: impl Harness, body: impl AsyncFnOnce(&Self)) {
        let prefix = format!("test-{:012x}", ClaimId::random().0 as u64 >> 16);
        let case = Self { harness: Box::new(harness), prefix, clients: Mutex::default() };
        timeout(PATIENCE * 3, body(&case)).await.expect("the case hangs");
        // A live client is there to sweep, and none is closed yet: closing would hide a leak.
        let _sweeper = case.client().await;
        case.until_empty().await;
        let clients = std::mem::take(&mut *case.clients.lock().unwrap());
        for client in clients {
            client.link.set(Line::Up);
            let _ = client.close().await;
        }
    }

    /// The configuration of a client, with these options.
    pub fn config(&self, options: &str) -> Config {
        let url = self.harness.url();
        let (url, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
        let joint = if url.contains('?') { '&' } else { '?' };
        let prefix = if options.contains("prefix=") {
            String::new()
        } else {
            format!("prefix={}&", self.prefix)
        };
        format!("{url}{joint}{prefix}{options}{fragment}").parse().unwrap()
    }

    /// A new client with a lease of [`LEASE`].
    pub async fn client(&self) -> Client {
        self.client_with("lease=2s&max_lease=2s").await
    }

    /// So many new clients with a lease of [`LEASE`].
    pub async fn clients<const N: usize>(&self) -> [Client; N] {
        let clients = futures_util::future::join_all((0..N).map(|_| self.client())).await;
        clients.try_into().ok().unwrap()
    }

    /// A new client with these options, and otherwise the defaults.
    pub async fn client_with(&self, options: &str) -> Client {
        let link = Arc::new(Link::new(self.harness.open(self.config(options))));
        let client = Client { locks: Locks::from(link.clone() as Arc<dyn DistributedLock>), link };
        client.ready().await.unwrap();
        self.clients.lock().unwrap().push(client.clone());
        client
    }

    /// A connected backend, with no keeper in front of it.
    pub async fn backend(&self) -> Arc<Link> {
        self.client().await.link
    }

    /// Waits until the store has nothing under this case's prefix.
    pub async fn until_empty(&self) {
        let config = self.config("lease=2s&max_lease=2s");
        until("nothing is left in the store", async || self.harness.stored(&config).await == 0)
            .await;
    }

    /// How much the store has under this case's prefix.
    pub async fn stored(&self) -> usize {
        self.harness.stored(&self.config("lease=2s&max_lease=2s")).await
    }
}

impl Client {
    /// Starts `request` in a task, and returns once it waits in the queue of `name`.
    pub async fn enqueue(&self, name: &str, request: Request) -> JoinHandle<Result<Guard, Error>> {
        let before = self.inspect(name).await.unwrap().waiters.len();
        let waiter = tokio::spawn(request.into_future());
        until("the claim waits", async || {
            assert!(!waiter.is_finished(), "the claim did not wait");
            self.inspect(name).await.unwrap().waiters.len() > before
        })
        .await;
        waiter
    }

    /// Starts a plain `lock` in a task, and returns once it waits.
    pub async fn wait_for(&self, name: &str) -> JoinHandle<Result<Guard, Error>> {
        self.enqueue(name, self.lock(name)).await
    }

    /// Whether someone has `name`.
    pub async fn is_busy(&self, name: &str) -> bool {
        match self.try_lock(name).await.unwrap() {
            Some(guard) => guard.release().await.map(|()| false).unwrap(),
            None => true,
        }
    }
}

/// Waits until `condition` holds, and panics if it never does.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !condition().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, waiting).await.unwrap_or_else(|_| panic!("waited in vain until {what}"));
}

/// What a task returns, if it succeeds in time.
pub async fn outcome<T, E: Debug>(task: JoinHandle<Result<T, E>>) -> T {
    timeout(PATIENCE, task).await.expect("the task never ends").unwrap().unwrap()
}

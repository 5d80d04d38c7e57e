//! What the cases share: a prefix of their own, and clients that reach it.

use std::time::Duration;

use fencelock::{Config, Locks, Queue};
use lock_tests::servers::{PATIENCE, Proxy, Setup, eventually, isolated};
use lock_tests::worker::JOB;

/// Long enough that a busy machine's delays are small beside a third of it.
pub const LONG_LEASE: Duration = Duration::from_secs(6);

/// The lease of a client that sets none.
pub const DEFAULT_LEASE: Duration = Duration::from_secs(10);

/// Fails a case that hangs.
pub async fn in_time(case: impl Future<Output = ()>) {
    tokio::time::timeout(3 * PATIENCE, case).await.expect("the case ends");
}

/// Runs `work` on a thread that knows of no runtime, unlike those of `spawn_blocking`.
pub async fn on_a_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, is_done) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || done.send(work()).is_ok());
    is_done.await.expect("the thread does not panic")
}

pub struct Stage<'a> {
    setup: &'a dyn Setup,
    pub url: String,
    /// A client that no fault of the network touches.
    pub direct: Locks,
    pub proxy: Proxy,
    port: u16,
}

impl<'a> Stage<'a> {
    pub async fn new(setup: &'a dyn Setup, lease: Duration) -> Self {
        let url = isolated(&setup.url(), lease);
        let config: Config = url.parse().unwrap();
        // A file has no port, and its cases do not use the proxy.
        let port = config.hosts().first().map_or(0, |host| host.port.unwrap());
        setup.prepare(&config).await;
        let direct = fencelock::connect(&url).await.unwrap();
        Self { setup, url, direct, proxy: Proxy::start(port).await, port }
    }

    /// The store's URL through the proxy.
    pub fn proxied_url(&self) -> String {
        let address = |port: u16| format!("127.0.0.1:{port}");
        self.url.replace(&address(self.port), &address(self.proxy.port()))
    }

    /// A new client behind the proxy.
    pub async fn proxied(&self, label: &str) -> Locks {
        fencelock::connect(format!("{}&label={label}", self.proxied_url())).await.unwrap()
    }

    pub async fn queue(&self) -> Queue {
        self.direct.inspect(JOB).await.unwrap()
    }

    pub async fn until_waiting(&self, waiters: usize) {
        let probe = || async { (self.queue().await.waiters.len() == waiters).then_some(()) };
        eventually(&format!("{waiters} wait"), probe).await;
    }

    pub async fn until_nothing_is_stored(&self) {
        let config = self.url.parse().unwrap();
        let probe = || async { (self.setup.stored(&config).await == 0).then_some(()) };
        eventually("nothing is stored", probe).await;
    }
}

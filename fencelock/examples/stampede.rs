//! Two application instances with 100 requests each find one cache entry expired.
//!
//! `FENCELOCK_URL` picks the store. Without it, the instances share a store in memory.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use fencelock::{Config, Error, Locks, MemoryStore};
use futures_util::future::try_join_all;

const REQUESTS: usize = 100;

/// The cache and the database that both instances use.
#[derive(Default)]
struct Backend {
    cache: OnceLock<String>,
    loads: AtomicUsize,
}

impl Backend {
    async fn look(&self) -> Result<Option<String>, Error> {
        Ok(self.cache.get().cloned())
    }

    async fn load(&self) -> Result<String, Error> {
        self.loads.fetch_add(1, SeqCst);
        tokio::time::sleep(Duration::from_millis(200)).await;
        Ok(self.cache.get_or_init(|| "the front page".into()).clone())
    }

    async fn serve_without_lock(&self) -> Result<String, Error> {
        match self.look().await? {
            Some(page) => Ok(page),
            None => self.load().await,
        }
    }

    async fn serve(&self, locks: &Locks) -> Result<String, Error> {
        locks.lock("front-page").single_flight(|| self.look(), |_held| self.load()).await
    }
}

async fn instances() -> Result<[Locks; 2], Error> {
    let url = std::env::var("FENCELOCK_URL").ok().filter(|url| !url.trim().is_empty());
    let config: Config = url.as_deref().unwrap_or("memory://").parse()?;
    if config.scheme() == "memory" {
        // Each `connect` to memory:// would make a store of its own.
        let store = MemoryStore::new().client(config)?;
        return Ok([Locks::new(store.clone()), Locks::new(store)]);
    }
    Ok([fencelock::connect(&config).await?, fencelock::connect(&config).await?])
}

async fn stampede() -> Result<usize, Error> {
    let instances = instances().await?;
    let requests = || instances.iter().cycle().take(2 * REQUESTS);
    println!("2 instances with {REQUESTS} requests each, locks in {}", instances[0].config());

    let backend = Backend::default();
    try_join_all(requests().map(|_| backend.serve_without_lock())).await?;
    println!("database loads without the lock: {}", backend.loads.into_inner());

    let backend = Backend::default();
    try_join_all(requests().map(|locks| backend.serve(locks))).await?;
    let loads = backend.loads.into_inner();
    println!("database loads with the lock:    {loads}");

    try_join_all(instances.iter().map(Locks::close)).await?;
    Ok(loads)
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let loads = stampede().await.inspect_err(|error| eprintln!("stampede: {error}"));
    u8::from(loads != Ok(1)).into()
}

//! The backend's face.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use lock_core::store::{Claim, Op, Page, StoreError, Target, Wake};
use lock_core::{Config, DistributedLock, Error, Finding, Queue};
use sqlx::mysql::MySqlConnectOptions;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use crate::batch::{Answer, Batch};
use crate::pool::Pool;
use crate::waiters::Waiters;
use crate::{diagnose, inspect, options, poll, stamps, sweep};

/// One client's connections to MySQL or MariaDB.
///
/// ```
/// let store = lock_mysql::MySqlStore::new("mysql://app:secret@127.0.0.1/shop".parse()?)?;
/// assert!(!format!("{store:?}").contains("secret"));
/// # Ok::<(), lock_core::Error>(())
/// ```
pub struct MySqlStore {
    pool: Arc<Pool>,
    waiters: Waiters,
    sweeper: OnceLock<AbortHandle>,
}

impl MySqlStore {
    /// Checks the configuration. It connects on first use.
    pub fn new(config: Config) -> Result<Self, Error> {
        let driver = options::from_config(&config)?;
        Ok(Self::with_pool(Pool::new(config, driver)))
    }

    /// Uses the server, login and TLS settings that an application already gives to sqlx.
    ///
    /// `options` are fencelock's own, as in a URL's query. The store opens connections of its own,
    /// so a busy pool never delays a renewal. It connects on first use.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let pool = sqlx::MySqlPool::connect_lazy("mysql://app:secret@127.0.0.1/shop")?;
    /// let store = lock_mysql::MySqlStore::from_options(&pool.connect_options(), "lease=5s&prefix=shop")?;
    /// assert!(!format!("{store:?}").contains("secret"));
    /// let locks = lock_core::Locks::new(store);
    /// # Ok(()) }
    /// ```
    pub fn from_options(driver: &MySqlConnectOptions, options: &str) -> Result<Self, Error> {
        Ok(Self::with_pool(Pool::new(options::to_config(driver, options)?, driver.clone())))
    }

    fn with_pool(pool: Pool) -> Self {
        Self { pool: Arc::new(pool), waiters: Waiters::default(), sweeper: OnceLock::new() }
    }

    /// The pool. Its first use starts the sweeper, as only then is there sure to be a runtime.
    fn pool(&self) -> &Pool {
        self.sweeper.get_or_init(|| tokio::spawn(sweep::repeat(self.pool.clone())).abort_handle());
        &self.pool
    }

    fn stop_sweeper(&self) {
        self.sweeper.get().inspect(|sweeper| sweeper.abort());
    }
}

#[async_trait]
impl DistributedLock for MySqlStore {
    fn config(&self) -> &Config {
        &self.pool.config
    }

    async fn connect(&self) -> Result<(), StoreError> {
        // An idle connection proves nothing about the server as it is now.
        self.pool.close_idle().await;
        self.pool().link().await?.epoch.pause().map_or(Ok(()), Err)
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Answer> {
        let mut batch = Batch::new(self.config(), &self.waiters, ops, false);
        let outcome = batch.run(self.pool()).await;
        batch.finish(outcome)
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Answer> {
        let ops: Vec<Op> = claims.iter().cloned().map(Op::Check).collect();
        let mut batch = Batch::new(self.config(), &self.waiters, &ops, true);
        // Holders have their answers after the first round. They must get them even if a later
        // one, for a waiter's sake, is stuck on another client's row.
        let outcome =
            timeout(self.config().request_timeout() * 9 / 10, batch.run(self.pool())).await;
        batch.finish(outcome.unwrap_or(Ok(())))
    }

    async fn changed(&self) -> Wake {
        poll::changed(&self.pool, &self.waiters).await
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        Ok(inspect::queue(self.pool(), name).await?)
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        Ok(inspect::page(self.pool(), prefix, cursor).await?)
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError> {
        match target {
            Target::Token(token) => Ok(inspect::revoke(self.pool(), name, token).await?),
            Target::Foreign => Ok(false),
        }
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        Ok(stamps::write(self.pool(), name, keep).await?)
    }

    async fn stamped(&self, name: &str) -> Result<Option<Duration>, StoreError> {
        Ok(stamps::age(self.pool(), name).await?)
    }

    async fn diagnose(&self) -> Result<Vec<Finding>, StoreError> {
        Ok(diagnose::findings(self.pool()).await?)
    }

    async fn close(&self) {
        self.stop_sweeper();
        // Where every client is short-lived, this is the only sweep that ever runs.
        if self.pool.has_idle() {
            sweep::once(&self.pool, Duration::from_millis(250)).await;
        }
        self.pool.close().await;
    }
}

impl Drop for MySqlStore {
    fn drop(&mut self) {
        self.stop_sweeper();
    }
}

impl fmt::Debug for MySqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySqlStore").field("config", self.config()).finish_non_exhaustive()
    }
}

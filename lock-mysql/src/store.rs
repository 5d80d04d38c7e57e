//! The implementation of [`DistributedLock`].

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use lock_core::store::{Claim, Limits, Op, Page, Stamp, StampPage, StoreError, Target};
use lock_core::{Config, DistributedLock, Error, Finding, Queue};
use sqlx::mysql::MySqlConnectOptions;

use crate::batch::{self, Answer};
use crate::pool::{Pool, Purpose};
use crate::{diagnose, inspect, options, stamps, sweep};

/// One client's connections to MySQL or MariaDB.
///
/// ```
/// let store = fencelock::mysql::MySqlStore::new("mysql://app:secret@127.0.0.1/shop".parse()?)?;
/// assert!(!format!("{store:?}").contains("secret"));
/// # Ok::<(), fencelock::Error>(())
/// ```
pub struct MySqlStore {
    pool: Pool,
}

impl MySqlStore {
    /// Checks the configuration. It connects on first use.
    pub fn new(config: Config) -> Result<Self, Error> {
        let driver = options::from_config(&config)?;
        Ok(Self { pool: Pool::new(config, driver) })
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
    /// let store = fencelock::mysql::MySqlStore::from_options(&pool.connect_options(), "lease=5s&prefix=shop")?;
    /// assert!(!format!("{store:?}").contains("secret"));
    /// let locks = fencelock::Locks::new(store);
    /// # Ok(()) }
    /// ```
    pub fn from_options(driver: &MySqlConnectOptions, options: &str) -> Result<Self, Error> {
        Ok(Self { pool: Pool::new(options::to_config(driver, options)?, driver.clone()) })
    }
}

#[async_trait]
impl DistributedLock for MySqlStore {
    fn config(&self) -> &Config {
        &self.pool.config
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        // With 300 ms of delay each way, this renews 10,000 claims in under 2 s.
        limits.renewals_in_flight = 8;
        limits
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.pool
            .check_server(Purpose::Query, Duration::ZERO)
            .await?
            .epoch
            .check_pause(self.config())
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Answer> {
        batch::apply(&self.pool, ops).await
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Answer> {
        batch::renew(&self.pool, claims).await
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        Ok(inspect::queue(&self.pool, name).await?)
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        Ok(inspect::page(&self.pool, prefix, cursor).await?)
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError> {
        match target {
            Target::Token(token) => Ok(inspect::revoke(&self.pool, name, token).await?),
            Target::Foreign => Ok(false),
        }
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        Ok(stamps::write(&self.pool, name, keep).await?)
    }

    async fn inspect_stamp(&self, name: &str) -> Result<Option<Stamp>, StoreError> {
        Ok(stamps::inspect(&self.pool, name).await?)
    }

    async fn list_stamps(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<StampPage, StoreError> {
        Ok(stamps::page(&self.pool, prefix, cursor).await?)
    }

    async fn token_offset(&self, proposed: u64) -> Result<u64, StoreError> {
        // Each request that gives a token has verified the record, so memory is up to date.
        let tracker = &self.pool.checker.tracker;
        if tracker.propose_token_offset(proposed) {
            self.pool.check_server(Purpose::Query, Duration::ZERO).await?;
        }
        Ok(tracker.token_offset())
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        self.pool.close_spares().await;
        // An active client sweeps twice a lease or more, so its batches never have to wait for a check.
        let check = self.pool.check_server(Purpose::Sweep, self.config().lease() / 4).await?;
        Ok(sweep::delete_expired(&self.pool, check.max_packet).await?)
    }

    async fn diagnose(&self) -> Result<Vec<Finding>, StoreError> {
        Ok(diagnose::findings(&self.pool).await?)
    }

    async fn close(&self) {
        self.pool.close().await;
    }
}

impl fmt::Debug for MySqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySqlStore").field("config", self.config()).finish_non_exhaustive()
    }
}

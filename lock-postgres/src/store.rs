//! The implementation of [`DistributedLock`].

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use lock_core::store::{
    Claim, ClaimId, Limits, Op, Page, Stamp, StampPage, State, StoreError, Target, Wake,
};
use lock_core::{Config, DistributedLock, Error, Finding, Queue};
use lock_sql::pool::Purpose;
use sqlx::postgres::PgConnectOptions;

use crate::batch::{Answer, Batches};
use crate::client::{Client, Needs};
use crate::diagnose;
use crate::options::Options;
use crate::queries::{self, named, starting};

/// One client's connections to PostgreSQL.
pub struct PostgresStore {
    client: Client,
    batches: Batches,
    /// It starts anywhere, so that short-lived clients sweep different parts of a large table.
    sweep_turn: AtomicU32,
}

impl PostgresStore {
    /// Checks the configuration. It connects on first use.
    pub fn new(config: Config) -> Result<Self, Error> {
        Options::from_url(config).map(Self::with)
    }

    /// Uses the server, login and TLS settings that an application already gives to sqlx.
    ///
    /// `options` are fencelock's own and `schema`, as in a URL's query. The store opens connections
    /// of its own on first use, so a busy pool never delays a renewal.
    ///
    /// ```
    /// use fencelock::postgres::PostgresStore;
    ///
    /// let options = "postgres://app:secret@127.0.0.1/shop".parse()?;
    /// let locks = fencelock::Locks::new(PostgresStore::from_options(&options, "lease=5s&prefix=shop")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_options(driver: &PgConnectOptions, options: &str) -> Result<Self, Error> {
        Options::from_driver(driver, options).map(Self::with)
    }

    fn with(options: Options) -> Self {
        let sweep_turn = AtomicU32::new(ClaimId::random().0 as u32);
        Self { client: Client::new(options), batches: Batches::default(), sweep_turn }
    }
}

#[async_trait]
impl DistributedLock for PostgresStore {
    fn config(&self) -> &Config {
        self.client.config()
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        // With 300 ms of delay each way, this renews 10,000 claims in under 2 s.
        limits.renewals_in_flight = 8;
        limits
    }

    async fn connect(&self) -> Result<(), StoreError> {
        self.client.check(Purpose::Query).await?.epoch.check_pause(self.config())
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Answer> {
        self.batches.apply(&self.client, ops).await
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Answer> {
        let steps: Vec<_> = claims.iter().map(|claim| ("renew", claim)).collect();
        self.batches.run(&self.client, Purpose::Renewal, Needs::Nothing, &steps).await
    }

    async fn changed(&self) -> Wake {
        self.batches.listener.next_wake(&self.client).await
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        let found = queries::queues(&self.client, &named(name)).await?.queues.pop();
        Ok(found.unwrap_or(Queue { name: name.into(), holders: Vec::new(), waiters: Vec::new() }))
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        queries::queues(&self.client, &starting(prefix, cursor)).await
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError> {
        let Target::Token(token) = target else { return Ok(false) };
        let Some(claim) = queries::find(&self.client, name, token).await? else { return Ok(false) };
        let mut answers = self
            .batches
            .run(&self.client, Purpose::Query, Needs::Nothing, &[("revoke", &claim)])
            .await;
        Ok(answers.pop().transpose()? == Some(State::Revoked))
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        queries::stamp(&self.client, name, keep).await
    }

    async fn inspect_stamp(&self, name: &str) -> Result<Option<Stamp>, StoreError> {
        Ok(queries::stamps(&self.client, &named(name)).await?.stamps.pop())
    }

    async fn list_stamps(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<StampPage, StoreError> {
        queries::stamps(&self.client, &starting(prefix, cursor)).await
    }

    async fn token_offset(&self, proposed: u64) -> Result<u64, StoreError> {
        // Each request that gives a new token has verified the record, so memory is up to date.
        if self.client.checker.tracker.propose_token_offset(proposed) {
            self.client.check(Purpose::Query).await?;
        }
        Ok(self.client.checker.tracker.token_offset())
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        self.client.pool.close_spares().await;
        // An active client sweeps twice a lease or more, so its batches never have to wait for a check.
        if self.client.checker.recent(self.config().lease() / 4).is_none() {
            self.client.check(Purpose::Sweep).await?;
        }
        queries::sweep(&self.client, self.sweep_turn.fetch_add(1, Relaxed)).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>, StoreError> {
        diagnose::findings(&self.client).await
    }

    async fn close(&self) {
        self.batches.listener.connection.lock().take();
        self.client.pool.close().await;
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore").field("config", self.config()).finish_non_exhaustive()
    }
}

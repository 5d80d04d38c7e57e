//! The trait, on Redis.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use lock_core::store::{Claim, Op, Page, State, StoreError, Target, Wake};
use lock_core::{Config, DistributedLock, Error, Finding, Queue};

use crate::batch::Operation;
use crate::client::Client;
use crate::error::garbled;
use crate::node::Lane;
use crate::recovery::millis;
use crate::script::{REVOKE, STAMP};
use crate::settings::Settings;
use crate::wake::Wakes;

/// One client of Redis or Valkey: a single server, Sentinel or Cluster.
///
/// ```
/// let store = lock_redis::RedisStore::new("redis://127.0.0.1:6379?prefix=shop".parse()?)?;
/// # Ok::<(), lock_core::Error>(())
/// ```
pub struct RedisStore {
    client: Client,
    wakes: Wakes,
}

impl RedisStore {
    /// Checks the configuration. It connects on first use.
    pub fn new(config: Config) -> Result<Self, Error> {
        Settings::new(config).map(Self::with)
    }

    /// A store on the server that an application's `client` leads to, with its login and TLS settings.
    ///
    /// `options` are those that every store takes, as they would follow the `?` of a URL. The store
    /// opens connections of its own, so that the application's traffic never delays a renewal.
    ///
    /// ```
    /// use lock_redis::{RedisStore, redis};
    ///
    /// let client = redis::Client::open("redis://app:secret@127.0.0.1:6379/2")?;
    /// let locks = lock_core::Locks::new(RedisStore::from_client(&client, "lease=5s&prefix=shop")?);
    /// assert_eq!(locks.config().to_string(), "redis://127.0.0.1:6379/2");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_client(client: &redis::Client, options: &str) -> Result<Self, Error> {
        Settings::of_client(client.get_connection_info(), options).map(Self::with)
    }

    fn with(settings: Settings) -> Self {
        Self { client: Client::new(settings), wakes: Wakes::new() }
    }

    /// The stamp's age, after stamping it for `keep` milliseconds if that is given.
    async fn stamp_age(&self, name: &str, keep: Option<u64>) -> Result<Option<u64>, StoreError> {
        let keys = &self.client.keys;
        let slot = keys.slot(name);
        self.client
            .call(&STAMP, slot, |call| call.arg(1).arg(keys.stamp(slot, name)).arg(keep))
            .await
    }
}

#[async_trait]
impl DistributedLock for RedisStore {
    fn config(&self) -> &Config {
        &self.client.settings.config
    }

    async fn connect(&self) -> Result<(), StoreError> {
        let primaries = self.client.topology.primaries().await?;
        let verdicts = primaries.iter().map(|node| self.client.examine(node, Lane::Work));
        try_join_all(verdicts).await?.iter().try_for_each(|verdict| verdict.admission())
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Result<State, StoreError>> {
        let ops = ops.iter().enumerate().map(Operation::of).collect();
        self.client.batch(Lane::Work, ops, &self.wakes).await
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State, StoreError>> {
        let ops = claims.iter().enumerate().map(Operation::renewal).collect();
        self.client.batch(Lane::Renewal, ops, &self.wakes).await
    }

    async fn changed(&self) -> Wake {
        self.wakes.next(&self.client).await
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        self.client.queues(&[name]).await?.pop().ok_or_else(garbled)
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.client.page(prefix, cursor.unwrap_or("0:0")).await
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError> {
        let keys = &self.client.keys;
        let slot = keys.slot(name);
        let ticket: i64 = match target {
            Target::Token(token) => token.into(),
            Target::Foreign => 0,
        };
        let revoking = self.client.call(&REVOKE, slot, |call| {
            call.arg(2).arg(keys.lock(name)).arg(keys.queue(slot, name));
            call.arg(ticket).arg(keys.channel(""))
        });
        revoking.await
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        self.stamp_age(name, Some(millis(keep).max(1))).await.map(drop)
    }

    async fn stamped(&self, name: &str) -> Result<Option<Duration>, StoreError> {
        Ok(self.stamp_age(name, None).await?.map(Duration::from_millis))
    }

    async fn diagnose(&self) -> Result<Vec<Finding>, StoreError> {
        self.client.findings().await
    }

    async fn close(&self) {
        self.wakes.close();
        self.client.topology.close();
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisStore").field(self.config()).finish()
    }
}

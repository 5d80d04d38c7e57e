//! The `DistributedLock` trait, implemented on Redis.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use lock_core::store::{
    Claim, Limits, Op, Page, Partition, Stamp, StampPage, State, StoreError, Target, Wake,
};
use lock_core::{Config, DistributedLock, Error, Finding, Queue};
use tokio::sync::{Mutex, mpsc};

use crate::batch::{self, Operation};
use crate::client::Client;
use crate::error::unexpected_reply;
use crate::script::REVOKE;
use crate::settings::Settings;
use crate::{diagnose, inspect, stamps, sweep};

/// One client of Redis or Valkey: a single server, Sentinel or Cluster.
///
/// ```
/// let store = fencelock::redis::RedisStore::new("redis://127.0.0.1:6379?prefix=shop".parse()?)?;
/// # Ok::<(), fencelock::Error>(())
/// ```
pub struct RedisStore {
    client: Client,
    /// What the connections have heard on this client's pub/sub channel.
    wakes: Mutex<mpsc::UnboundedReceiver<Wake>>,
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
    /// use fencelock::redis::{RedisStore, redis};
    ///
    /// let client = redis::Client::open("redis://app:secret@127.0.0.1:6379/2")?;
    /// let locks = fencelock::Locks::new(RedisStore::from_client(&client, "lease=5s&prefix=shop")?);
    /// assert_eq!(locks.config().to_string(), "redis://127.0.0.1:6379/2");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_client(client: &redis::Client, options: &str) -> Result<Self, Error> {
        Settings::of_client(client.get_connection_info(), options).map(Self::with)
    }

    fn with(settings: Settings) -> Self {
        let (sender, wakes) = mpsc::unbounded_channel();
        Self { client: Client::new(settings, sender), wakes: Mutex::new(wakes) }
    }
}

#[async_trait]
impl DistributedLock for RedisStore {
    fn config(&self) -> &Config {
        &self.client.settings.config
    }

    fn limits(&self) -> Limits {
        // Calls share one connection, so a further call in flight costs no socket and no login.
        let mut limits = Limits::default();
        (limits.renewals_in_flight, limits.queries_in_flight) = (64, 1024);
        limits
    }

    fn partition(&self, name: &str) -> Partition {
        Partition(self.client.topology.known_shard(name) as u64)
    }

    async fn connect(&self) -> Result<(), StoreError> {
        let checks = self.client.check_reachable_primaries().await?;
        checks.iter().try_for_each(|check| check.takes_new_claims(self.config()))
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Result<State, StoreError>> {
        batch::run(&self.client, ops.iter().map(Operation::from).collect()).await
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State, StoreError>> {
        batch::run(&self.client, claims.iter().map(Operation::renewal).collect()).await
    }

    async fn changed(&self) -> Wake {
        // The client holds a sender, so the channel never closes.
        self.wakes.lock().await.recv().await.unwrap_or(Wake::All)
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        inspect::queues(&self.client, &[name]).await?.pop().ok_or_else(unexpected_reply)
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        inspect::page(&self.client, prefix, cursor).await
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError> {
        let keys = &self.client.settings.keys;
        let slot = keys.slot(name);
        let token_or_zero: i64 = match target {
            Target::Token(token) => token.into(),
            Target::Foreign => 0,
        };
        let revoking = self.client.call(&REVOKE, slot, |call| {
            call.arg(3).arg(keys.ledger(slot)).arg(keys.lock(name)).arg(keys.queue(slot, name));
            call.arg(token_or_zero).arg(keys.channel(""))
        });
        revoking.await
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        stamps::write(&self.client, name, keep).await
    }

    async fn inspect_stamp(&self, name: &str) -> Result<Option<Stamp>, StoreError> {
        stamps::inspect(&self.client, name).await
    }

    async fn list_stamps(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<StampPage, StoreError> {
        stamps::page(&self.client, prefix, cursor).await
    }

    async fn token_offset(&self, proposed: u64) -> Result<u64, StoreError> {
        let client = &self.client;
        if client.epochs.propose_token_offset(proposed) {
            // In a Cluster, the first shard decides between clients that propose different offsets,
            // and the others then get the winner.
            let primary = client.topology.primaries().await?.into_iter().next();
            let primary = primary.ok_or_else(unexpected_reply)?;
            client.check_server(&primary, &primary.node.connection().await?, &[]).await?;
            if !primary.is_only_shard() {
                client.check_reachable_primaries().await?;
            }
        }
        Ok(client.epochs.token_offset())
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        sweep::sweep(&self.client).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>, StoreError> {
        diagnose::findings(&self.client).await
    }

    async fn close(&self) {
        self.client.topology.close();
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisStore").field(self.config()).finish()
    }
}

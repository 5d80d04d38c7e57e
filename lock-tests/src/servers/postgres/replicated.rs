//! A primary and its replica, behind an address that follows the primary.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use lock_core::{Config, DistributedLock};
use sqlx::Row;
use tokio::time::sleep;

use super::{FAULTS, Server, open, stored, strike, url, version};
use crate::Harness;
use crate::servers::{Proxy, Setup};

/// A killed container loses nothing that was written, so `fsync` would only slow the copying down.
const SETTINGS: &[&str] = &["fsync=off", "wal_keep_size=1GB", "wal_retrieve_retry_interval=100ms"];

/// Two servers with asynchronous streaming replication.
pub struct Replicated {
    servers: [Server; 2],
    primary: AtomicUsize,
    address: Proxy,
}

/// A primary and a replica behind one address. The tables exist on both.
pub async fn replicated() -> Replicated {
    replicated_with(&[]).await
}

/// The same, with settings that replace those of the tests.
pub async fn replicated_with(settings: &[&str]) -> Replicated {
    let settings = &[SETTINGS, settings].concat();
    let primary = Server::start(version(), settings, None).await;
    open(primary.url().parse().expect("a URL")).connect().await.expect("a first client");
    let replica = primary.replica(version(), settings).await;
    let address = Proxy::start(primary.container.port()).await;
    Replicated { servers: [primary, replica], primary: AtomicUsize::new(0), address }
}

impl Replicated {
    /// The server that takes writes.
    pub fn primary(&self) -> &Server {
        &self.servers[self.primary.load(SeqCst)]
    }

    /// The other one.
    pub fn replica(&self) -> &Server {
        &self.servers[1 - self.primary.load(SeqCst)]
    }

    /// Lets the replica get all that the primary has on disk now, and nothing later.
    pub async fn stop_replication(&self) {
        let position: String =
            self.primary().sql("SELECT pg_current_wal_flush_lsn()::text").await[0].get(0);
        let until = async |condition: &str| {
            let sql = format!("SELECT WHERE {condition}");
            self.replica()
                .container
                .eventually(condition, || async { self.replica().sql(&sql).await.pop() })
                .await;
        };
        until(&format!("pg_last_wal_replay_lsn() >= '{position}'")).await;
        self.replica().set("primary_conninfo", "").await;
        until("NOT EXISTS (SELECT FROM pg_stat_wal_receiver)").await;
    }

    /// Kills the primary, promotes the replica as it is, and has the other follow it.
    pub async fn fail_over(&self) {
        let (old, new) = (self.primary(), self.replica());
        old.tool(&format!("echo {} >/follow", new.container.port())).await;
        old.container.kill().await;
        // For a moment the address leads to a replica, as it may in any failover.
        self.address.point_at(new.container.port());
        assert!(new.sql("SELECT pg_promote()").await[0].get::<bool, _>(0));
        self.primary.fetch_xor(1, SeqCst);
        old.container.start().await;
    }
}

#[async_trait]
impl Harness for Replicated {
    fn url(&self) -> String {
        url("app", self.address.port(), "locks")
    }

    fn open(&self, config: Config) -> Arc<dyn DistributedLock> {
        open(config)
    }

    async fn stored(&self, config: &Config) -> usize {
        stored(&self.url(), config).await
    }
}

#[async_trait]
impl Setup for Replicated {
    fn faults(&self) -> Vec<&'static str> {
        [FAULTS.as_slice(), &["failover"]].concat()
    }

    async fn strike(&self, fault: &str) {
        if fault == "failover" {
            self.stop_replication().await;
            sleep(Duration::from_millis(300)).await;
            self.fail_over().await;
        } else {
            strike(self.primary(), fault).await;
        }
    }
}

//! The peers on Redis. Each has one multiplexed connection, as its docs show.
//!
//! All keep their defaults, rslock its pauses of up to 200 ms between tries too. That leaves
//! `TCP_NODELAY` off, which fencelock sets: with it, rslock and the bare commands are no faster.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use distributed_lock_core::prelude::{DistributedLock, LockHandle, LockProvider};
use distributed_lock_redis::RedisLockProvider;
use redis::Script;
use redis::aio::MultiplexedConnection;
use rslock::LockManager;

use super::{Client, LEASE, Release, poll};

const POLL: Duration = Duration::from_millis(10);

static DELETE: LazyLock<Script> = LazyLock::new(|| {
    Script::new("return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0")
});

pub(super) fn rslock(url: &str) -> Result<LockManager> {
    Ok(LockManager::from_clients(vec![redis::Client::open(url)?]))
}

#[async_trait]
impl Client for LockManager {
    async fn acquire(&self, name: &str) -> Result<Release> {
        let guard = LockManager::acquire(self, name, LEASE).await?;
        Ok(Box::pin(async {
            guard.release().await;
            Ok(())
        }))
    }
}

pub(super) async fn provider(url: &str) -> Result<RedisLockProvider> {
    Ok(RedisLockProvider::new(url).await?)
}

#[async_trait]
impl Client for RedisLockProvider {
    /// Its own `acquire` fails at once on a busy lock. Only the check of exclusion meets one.
    async fn acquire(&self, name: &str) -> Result<Release> {
        let lock = self.create_lock(name);
        let handle = poll(POLL, || async { Ok(lock.try_acquire().await?) }).await?;
        Ok(Box::pin(async { Ok(handle.release().await?) }))
    }
}

/// The least that a lock on Redis can do: no queue, no renewal and no token.
pub(super) struct Bare(MultiplexedConnection);

impl Bare {
    pub(super) async fn connect(url: &str) -> Result<Self> {
        Ok(Self(redis::Client::open(url)?.get_multiplexed_async_connection().await?))
    }
}

#[async_trait]
impl Client for Bare {
    async fn acquire(&self, name: &str) -> Result<Release> {
        let owner = fastrand::u64(..);
        let mut set = redis::cmd("SET");
        set.arg(name).arg(owner).arg("NX").arg("PX").arg(LEASE.as_millis() as u64);
        poll(POLL, || async { Ok(set.query_async::<Option<()>>(&mut self.0.clone()).await?) })
            .await?;
        let (mut connection, mut delete) = (self.0.clone(), DELETE.key(name));
        Ok(Box::pin(async move { Ok(delete.arg(owner).invoke_async(&mut connection).await?) }))
    }
}

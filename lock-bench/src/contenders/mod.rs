//! Every lock that is timed, behind one trait, so that all pay the same for the dispatch.

mod mysql;
mod postgres;
mod redis;
mod sqlite;
mod zookeeper;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use clap::ValueEnum;
use fencelock::Locks;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use crate::servers::Store;

/// For the peers that ask for one. It is fencelock's default.
const LEASE: Duration = Duration::from_secs(10);

/// How often a bare row is tried for.
const ROW_POLL: Duration = Duration::from_millis(100);

/// Awaiting it releases the lock. fencelock's owns the guard, so dropping it does too.
pub(crate) type Release = BoxFuture<'static, Result<()>>;

#[async_trait]
pub(crate) trait Client: Send + Sync {
    /// Waits until it holds `name`.
    async fn acquire(&self, name: &str) -> Result<Release>;

    /// Ends whatever would go on after a drop, and disturb the next run.
    async fn finish(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Contender {
    Fencelock,
    Rslock,
    DistributedLockRedis,
    /// `SET NX PX` and a script that deletes, polling every 10 ms
    BareCommands,
    /// `INSERT` and `DELETE` on a SQL store, polling every 100 ms
    BareRow,
    /// `GET_LOCK`, which writes no row and is not durable
    GetLock,
    /// `pg_advisory_lock`, which has no row, token or lease, and keeps a connection for each lock
    AdvisoryLock,
    /// `flock(2)` on a file for each name, which has no token or lease
    Flock,
    ZookeeperClient,
}

impl Contender {
    pub(crate) fn runs_on(self, store: Store) -> bool {
        match self {
            Self::Fencelock => true,
            Self::Rslock | Self::DistributedLockRedis | Self::BareCommands => store == Store::Redis,
            Self::BareRow => matches!(store, Store::MySql | Store::Postgres | Store::Sqlite),
            Self::GetLock => store == Store::MySql,
            Self::AdvisoryLock => store == Store::Postgres,
            Self::Flock => store == Store::Sqlite,
            Self::ZookeeperClient => store == Store::ZooKeeper,
        }
    }

    /// Whether it has a way of its own to wait for a busy lock.
    pub(crate) fn waits(self) -> bool {
        self != Self::DistributedLockRedis
    }

    /// A client that `tasks` tasks will share.
    pub(crate) async fn connect(self, url: &str, tasks: u32) -> Result<Arc<dyn Client>> {
        Ok(match self {
            Self::Fencelock => Arc::new(fencelock::connect(url).await?),
            Self::Rslock => Arc::new(redis::rslock(url)?),
            Self::DistributedLockRedis => Arc::new(redis::provider(url).await?),
            Self::BareCommands => Arc::new(redis::Bare::connect(url).await?),
            Self::BareRow => match Store::of(url)? {
                Store::Postgres => Arc::new(postgres::Bare::connect(url, tasks).await?),
                Store::Sqlite => Arc::new(sqlite::Bare::connect(url).await?),
                _ => Arc::new(mysql::Bare::connect(url, tasks).await?),
            },
            Self::AdvisoryLock => Arc::new(postgres::AdvisoryLock::connect(url, tasks).await?),
            Self::Flock => Arc::new(sqlite::Flock::new(url)?),
            Self::GetLock => Arc::new(mysql::GetLock::connect(url, tasks).await?),
            Self::ZookeeperClient => Arc::new(zookeeper::connect(url).await?),
        })
    }
}

#[async_trait]
impl Client for Locks {
    async fn acquire(&self, name: &str) -> Result<Release> {
        let guard = self.lock(name).await?;
        Ok(Box::pin(async { Ok(guard.release().await?) }))
    }

    async fn finish(&self) -> Result<()> {
        Ok(self.close().await?)
    }
}

/// Repeats `attempt` every `period` until it has a value.
///
/// The first pause is random, or the start of a hold would set the phase of every poll.
async fn poll<T, F>(period: Duration, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let mut share = fastrand::f64();
    loop {
        if let Some(value) = attempt().await? {
            return Ok(value);
        }
        sleep(period.mul_f64(std::mem::replace(&mut share, 1.0))).await;
    }
}

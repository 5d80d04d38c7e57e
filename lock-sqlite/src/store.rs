//! The implementation of [`DistributedLock`].

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use lock_core::store::{Claim, Limits, Op, Page, Stamp, StampPage, State, StoreError, Target};
use lock_core::{Config, DistributedLock, Error, Finding, Queue};
use sqlx::SqliteConnection;

use crate::clock::{micros, uptime, wall_micros};
use crate::database::{Database, PATIENCE};
use crate::failure::{Failure, Result};
use crate::queues::{Queues, Wanted};
use crate::{diagnose, stamps};

/// How many names a page of a listing has.
const PAGE: usize = 256;

/// One client of a SQLite file.
///
/// ```
/// let store = fencelock::sqlite::SqliteStore::new("sqlite://locks.db?lease=5s".parse()?)?;
/// assert!(fencelock::sqlite::SqliteStore::new("sqlite::memory:".parse()?).is_err());
/// # Ok::<(), fencelock::Error>(())
/// ```
pub struct SqliteStore {
    config: Config,
    database: Database,
    /// The token offset that this client has seen, which it carries over into a new file.
    token_offset: AtomicU64,
}

impl SqliteStore {
    /// Checks the configuration. It opens the file on first use, and creates it if it is missing.
    ///
    /// A relative path starts from the working directory that the process has now.
    pub fn new(config: Config) -> Result<Self, Error> {
        Ok(Self { database: Database::new(&config)?, config, token_offset: AtomicU64::new(0) })
    }

    /// Changes the wanted queues in one transaction.
    async fn change<T>(
        &self,
        patience: Duration,
        wanted: &Wanted<'_>,
        change: impl Fn(&mut Queues<'_>) -> Result<T>,
    ) -> Result<T> {
        let work = async |file: &mut _| Queues::change(file, &self.config, wanted, &change).await;
        self.database.write(patience, work).await
    }

    async fn run_batch(&self, ops: &[Op]) -> Result<Vec<State>> {
        let wanted = Wanted::claims(ops.iter().map(Op::claim));
        let apply = |queues: &mut Queues<'_>| ops.iter().map(|op| queues.apply(op)).collect();
        // A poll seldom changes anything, and then it does not need the write lock.
        if ops.iter().all(|op| matches!(op, Op::Check(_))) {
            let poll = async |file: &mut _| Queues::poll(file, &self.config, &wanted, apply).await;
            if let Some(states) = self.database.read(poll).await? {
                return Ok(states);
            }
        }
        self.change(PATIENCE, &wanted, apply).await
    }
}

#[async_trait]
impl DistributedLock for SqliteStore {
    fn config(&self) -> &Config {
        &self.config
    }

    fn limits(&self) -> Limits {
        // The calls share one connection, and other processes wait for as long as a batch takes.
        let mut limits = Limits::default();
        (limits.batch_size, limits.batches_in_flight, limits.renewals_in_flight) = (256, 1, 1);
        limits
    }

    async fn connect(&self) -> Result<(), StoreError> {
        // Any request opens the file. After this one, the client can carry the offset over.
        self.token_offset(0).await.map(drop)
    }

    async fn apply(&self, ops: &[Op]) -> Vec<Result<State, StoreError>> {
        let if_replaced = |op: &Op| match op {
            Op::Join(_) | Op::Try(_) => Err(Failure::Replaced.into()),
            Op::Check(_) | Op::Withdraw(_) => Ok(State::Gone),
        };
        match self.run_batch(ops).await {
            Ok(states) => states.into_iter().map(Ok).collect(),
            Err(Failure::Replaced) => ops.iter().map(if_replaced).collect(),
            Err(failure) => vec![Err(failure.into()); ops.len()],
        }
    }

    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State, StoreError>> {
        let renew = |queues: &mut Queues<'_>| -> Result<Vec<_>> {
            Ok(claims.iter().map(|claim| Ok(queues.renew(claim))).collect())
        };
        let patience = self.config.request_timeout() / 2;
        match self.change(patience, &Wanted::claims(claims), renew).await {
            Ok(answers) => answers,
            Err(Failure::Replaced) => vec![Ok(State::Gone); claims.len()],
            Err(failure) => vec![Err(failure.into()); claims.len()],
        }
    }

    async fn inspect(&self, name: &str) -> Result<Queue, StoreError> {
        let inspect = self.database.read(async |file| {
            Ok(Queues::read(file, &self.config, &Wanted::names([name])).await?.inspect(name))
        });
        Ok(inspect.await?)
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        const NAMES: &str =
            "SELECT DISTINCT name FROM claims WHERE prefix = ? AND name >= ? ORDER BY name LIMIT ?";
        let list = self.database.read(async |file| {
            let select = sqlx::query_scalar(NAMES).bind(self.config.prefix());
            let select = select.bind(cursor.unwrap_or(prefix)).bind(PAGE as i64 + 1);
            let mut names: Vec<String> = select.fetch_all(&mut *file).await?;
            names.retain(|name| name.starts_with(prefix));
            let next = if names.len() > PAGE { names.pop() } else { None };

            let wanted = Wanted::names(names.iter().map(String::as_str));
            let mut queues = Queues::read(file, &self.config, &wanted).await?;
            let queues = names.iter().map(|name| queues.inspect(name));
            Ok(Page { queues: queues.filter(|queue| !queue.holders.is_empty()).collect(), next })
        });
        Ok(list.await?)
    }

    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError> {
        let Target::Token(token) = target else { return Ok(false) };
        let revoke = |queues: &mut Queues<'_>| Ok(queues.revoke(name, token));
        Ok(self.change(PATIENCE, &Wanted::names([name]), revoke).await?)
    }

    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError> {
        let prefix = self.config.prefix();
        let write = async |file: &mut _| stamps::write(file, prefix, name, keep).await;
        self.database.write(PATIENCE, write).await?;
        Ok(self.database.sync().await?)
    }

    async fn inspect_stamp(&self, name: &str) -> Result<Option<Stamp>, StoreError> {
        let read = async |file: &mut _| stamps::read(file, self.config.prefix(), name, 1).await;
        Ok(self.database.read(read).await?.pop().filter(|stamp| stamp.name == name))
    }

    async fn list_stamps(
        &self,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<StampPage, StoreError> {
        let first = cursor.unwrap_or(prefix);
        let read =
            async |file: &mut _| stamps::read(file, self.config.prefix(), first, PAGE + 1).await;
        let mut stamps = self.database.read(read).await?;
        stamps.retain(|stamp| stamp.name.starts_with(prefix));
        let next = if stamps.len() > PAGE { stamps.pop() } else { None };
        Ok(StampPage { stamps, next: next.map(|stamp| stamp.name) })
    }

    async fn token_offset(&self, proposed: u64) -> Result<u64, StoreError> {
        const SELECT: &str = "SELECT token_offset FROM token_offsets WHERE prefix = ?";
        const RECORD: &str = "INSERT OR IGNORE INTO token_offsets VALUES (?1, ?2); \
            SELECT token_offset FROM token_offsets WHERE prefix = ?1";
        let prefix = self.config.prefix();
        let proposed = if proposed == 0 { self.token_offset.load(Relaxed) } else { proposed };
        let select = self.database.read(async |file| {
            Ok(sqlx::query_scalar(SELECT).bind(prefix).fetch_optional(file).await?)
        });
        let mut recorded: Option<i64> = select.await?;
        if recorded.is_none() && proposed != 0 {
            let record = self.database.write(PATIENCE, async |file| {
                let record = sqlx::query_scalar(RECORD).bind(prefix).bind(proposed.cast_signed());
                Ok(record.fetch_optional(file).await?)
            });
            recorded = record.await?;
            self.database.sync().await?;
        }
        let offset = recorded.unwrap_or(0).cast_unsigned();
        self.token_offset.store(offset, Relaxed);
        Ok(offset)
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        const HAS_EXPIRED: &str = "SELECT \
            EXISTS (SELECT * FROM claims WHERE prefix = ?1 AND expires_at <= ?2) OR \
            EXISTS (SELECT * FROM stamps WHERE prefix = ?1 AND expires_at <= ?3)";
        // Each step is short, since it has the write lock. Whoever asks next grants those behind.
        const DELETE_SOME: &str = "DELETE FROM claims WHERE token IN \
            (SELECT token FROM claims WHERE prefix = ?1 AND expires_at <= ?2 LIMIT 1000); \
            DELETE FROM stamps WHERE prefix = ?1 AND name IN \
            (SELECT name FROM stamps WHERE prefix = ?1 AND expires_at <= ?3 LIMIT 1000)";
        let (uptime, wall) = (micros(uptime()), wall_micros());
        let prefix = self.config.prefix();
        let query = |sql| sqlx::query_scalar(sql).bind(prefix).bind(uptime).bind(wall);
        let has_expired =
            async |file: &mut SqliteConnection| Ok(query(HAS_EXPIRED).fetch_one(file).await?);
        let delete_some =
            async |file: &mut SqliteConnection| Ok(query(DELETE_SOME).fetch_all(file).await?);
        while self.database.read(has_expired).await? {
            self.database.write(PATIENCE, delete_some).await?;
        }
        Ok(())
    }

    async fn diagnose(&self) -> Result<Vec<Finding>, StoreError> {
        Ok(diagnose::findings(&self.database).await?)
    }

    async fn close(&self) {
        self.database.close().await;
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteStore").field("config", &self.config).finish_non_exhaustive()
    }
}

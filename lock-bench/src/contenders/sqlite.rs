//! The peers of SQLite. They keep their files beside fencelock's, and so on the same disk.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use fencelock::Config;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, SqliteConnection};
use tokio::sync::Mutex;

use super::{Client, ROW_POLL, Release, poll};

fn beside(url: &str, suffix: &str) -> Result<PathBuf> {
    Ok(format!("{}{suffix}", url.parse::<Config>()?.path()).into())
}

/// `flock(2)` on a file for each name. Deleting one would race with its waiters, so they pile up.
pub(super) struct Flock(PathBuf);

impl Flock {
    pub(super) fn new(url: &str) -> Result<Self> {
        let directory = beside(url, ".bench-flock")?;
        fs::create_dir_all(&directory)?;
        Ok(Self(directory))
    }
}

#[async_trait]
impl Client for Flock {
    async fn acquire(&self, name: &str) -> Result<Release> {
        let file = File::options().append(true).create(true).open(self.0.join(name))?;
        let file = match file.try_lock() {
            Ok(()) => file,
            // Only a waiter needs a thread.
            Err(TryLockError::WouldBlock) => {
                tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??
            }
            Err(TryLockError::Error(error)) => return Err(error.into()),
        };
        Ok(Box::pin(async move { Ok(file.unlock()?) }))
    }

    async fn finish(&self) -> Result<()> {
        // The clients of a run share the directory, so another may have removed it.
        if self.0.exists() {
            fs::remove_dir_all(&self.0)?;
        }
        Ok(())
    }
}

/// A row with no queue, no lease and no token, in a file with the same durability as fencelock's.
///
/// It has one connection, since more would only wait for each other's write lock.
pub(super) struct Bare(Arc<Mutex<SqliteConnection>>);

impl Bare {
    pub(super) async fn connect(url: &str) -> Result<Self> {
        let options = SqliteConnectOptions::new().filename(beside(url, ".bench-rows")?);
        let options = options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
        let mut connection = options.synchronous(SqliteSynchronous::Normal).connect().await?;
        let table = "CREATE TABLE IF NOT EXISTS bench_rows \
            (name TEXT PRIMARY KEY, owner INTEGER NOT NULL) WITHOUT ROWID";
        sqlx::raw_sql(table).execute(&mut connection).await?;
        Ok(Self(Arc::new(connection.into())))
    }
}

#[async_trait]
impl Client for Bare {
    async fn acquire(&self, name: &str) -> Result<Release> {
        const INSERT: &str = "INSERT OR IGNORE INTO bench_rows VALUES (?, ?)";
        const DELETE: &str = "DELETE FROM bench_rows WHERE name = ? AND owner = ?";
        let owner = fastrand::i64(..);
        let insert = || async {
            let insert = sqlx::query(INSERT).bind(name).bind(owner);
            let inserted = insert.execute(&mut *self.0.lock().await).await?;
            Ok((inserted.rows_affected() == 1).then_some(()))
        };
        poll(ROW_POLL, insert).await?;
        let (file, delete) = (self.0.clone(), sqlx::query(DELETE).bind(name).bind(owner));
        Ok(Box::pin(async move { Ok(delete.execute(&mut *file.lock().await).await.map(drop)?) }))
    }
}

//! The peers on MySQL.
//!
//! Each has a pool of 64, where sqlx's default of 10 would hold it back. The pools are open before
//! the clock starts, and skip the ping with which sqlx would begin each use of a connection.
//! The ping with which it ends one cannot be turned off, but no caller waits for it.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use sqlx::MySqlPool;

use super::{Client, ROW_POLL, Release, poll};

const POOL: u32 = 64;

async fn pool(url: &str, tasks: u32) -> Result<MySqlPool> {
    let options = sqlx::mysql::MySqlPoolOptions::new().test_before_acquire(false);
    // A connection goes back to its pool in the background, so one task keeps two in use.
    Ok(options.min_connections(POOL.min(2 * tasks)).max_connections(POOL).connect(url).await?)
}

/// The server's own named locks. Each belongs to a connection, which its holder keeps.
pub(super) struct GetLock(MySqlPool);

impl GetLock {
    pub(super) async fn connect(url: &str, tasks: u32) -> Result<Self> {
        Ok(Self(pool(url, tasks).await?))
    }
}

#[async_trait]
impl Client for GetLock {
    async fn acquire(&self, name: &str) -> Result<Release> {
        let (mut connection, name) = (self.0.acquire().await?, name.to_owned());
        let get = sqlx::query_scalar("SELECT GET_LOCK(?, 60)").bind(&name);
        let is_granted: bool = get.fetch_one(&mut *connection).await?;
        ensure!(is_granted, "GET_LOCK timed out");
        Ok(Box::pin(async move {
            sqlx::query("DO RELEASE_LOCK(?)").bind(name).execute(&mut *connection).await?;
            Ok(())
        }))
    }

    async fn finish(&self) -> Result<()> {
        self.0.close().await;
        Ok(())
    }
}

/// The least that a durable lock on MySQL can do: no queue, no lease and no token.
pub(super) struct Bare(MySqlPool);

impl Bare {
    pub(super) async fn connect(url: &str, tasks: u32) -> Result<Self> {
        let pool = pool(url, tasks).await?;
        let table = "CREATE TABLE IF NOT EXISTS bench_rows \
            (name VARBINARY(255) PRIMARY KEY, owner BIGINT UNSIGNED NOT NULL)";
        sqlx::raw_sql(table).execute(&pool).await?;
        Ok(Self(pool))
    }
}

#[async_trait]
impl Client for Bare {
    async fn acquire(&self, name: &str) -> Result<Release> {
        const INSERT: &str = "INSERT IGNORE INTO bench_rows VALUES (?, ?)";
        const DELETE: &str = "DELETE FROM bench_rows WHERE name = ? AND owner = ?";
        let owner = fastrand::u64(..);
        let insert = || async { Ok(changes(&self.0, INSERT, name, owner).await?.then_some(())) };
        poll(ROW_POLL, insert).await?;
        let (pool, name) = (self.0.clone(), name.to_owned());
        Ok(Box::pin(async move { changes(&pool, DELETE, &name, owner).await.map(drop) }))
    }

    async fn finish(&self) -> Result<()> {
        self.0.close().await;
        Ok(())
    }
}

/// Whether the statement changed a row. Inserts that race for one key can deadlock, and then retry.
async fn changes(pool: &MySqlPool, sql: &'static str, name: &str, owner: u64) -> Result<bool> {
    loop {
        match sqlx::query(sql).bind(name).bind(owner).execute(pool).await {
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some("40001") => {}
            result => return Ok(result?.rows_affected() == 1),
        }
    }
}

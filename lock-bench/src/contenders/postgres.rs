//! The peers on PostgreSQL.
//!
//! Each has a pool of 20, so that four clients stay within the server's default limit of 100. The
//! pools are opened and used as those on MySQL are.

use anyhow::Result;
use async_trait::async_trait;
use sqlx::PgPool;

use super::{Client, ROW_POLL, Release, poll};

const POOL: u32 = 20;

async fn pool(url: &str, tasks: u32) -> Result<PgPool> {
    let options = sqlx::postgres::PgPoolOptions::new().test_before_acquire(false);
    Ok(options.min_connections(POOL.min(2 * tasks)).max_connections(POOL).connect(url).await?)
}

/// The server's own locks. Each belongs to a connection, which its holder keeps.
pub(super) struct AdvisoryLock(PgPool);

impl AdvisoryLock {
    pub(super) async fn connect(url: &str, tasks: u32) -> Result<Self> {
        Ok(Self(pool(url, tasks).await?))
    }
}

#[async_trait]
impl Client for AdvisoryLock {
    async fn acquire(&self, name: &str) -> Result<Release> {
        const LOCK: &str = "SELECT pg_advisory_lock(hashtextextended($1, 0))";
        const UNLOCK: &str = "SELECT pg_advisory_unlock(hashtextextended($1, 0))";
        let (mut connection, name) = (self.0.acquire().await?, name.to_owned());
        sqlx::query(LOCK).bind(&name).execute(&mut *connection).await?;
        Ok(Box::pin(async move {
            sqlx::query(UNLOCK).bind(name).execute(&mut *connection).await?;
            Ok(())
        }))
    }

    async fn finish(&self) -> Result<()> {
        self.0.close().await;
        Ok(())
    }
}

/// The least that a durable lock on PostgreSQL can do: no queue, no lease and no token.
pub(super) struct Bare(PgPool);

impl Bare {
    pub(super) async fn connect(url: &str, tasks: u32) -> Result<Self> {
        let pool = pool(url, tasks).await?;
        let table =
            "CREATE TABLE IF NOT EXISTS bench_rows (name text PRIMARY KEY, owner bigint NOT NULL)";
        sqlx::raw_sql(table).execute(&pool).await?;
        Ok(Self(pool))
    }
}

#[async_trait]
impl Client for Bare {
    async fn acquire(&self, name: &str) -> Result<Release> {
        const INSERT: &str = "INSERT INTO bench_rows VALUES ($1, $2) ON CONFLICT DO NOTHING";
        const DELETE: &str = "DELETE FROM bench_rows WHERE name = $1 AND owner = $2";
        let owner = fastrand::i64(..);
        let insert = || async {
            let inserted = sqlx::query(INSERT).bind(name).bind(owner).execute(&self.0).await?;
            Ok((inserted.rows_affected() == 1).then_some(()))
        };
        poll(ROW_POLL, insert).await?;
        let (pool, delete) = (self.0.clone(), sqlx::query(DELETE).bind(name).bind(owner));
        Ok(Box::pin(async move { Ok(delete.execute(&pool).await.map(drop)?) }))
    }

    async fn finish(&self) -> Result<()> {
        self.0.close().await;
        Ok(())
    }
}

//! Fenced writes to the application's own tables. They prepare no statement, so they work through a pooler.

use lock_core::Token;
use sqlx::{AssertSqlSafe, Executor, PgPool, Postgres, Row, Transaction};

use crate::connection::bytea;
use crate::failure::is_missing;

const DDL: &str =
    "CREATE TABLE IF NOT EXISTS fencelock_fences (name bytea PRIMARY KEY, token bigint NOT NULL);";

lock_sql::define_fence!(DDL, is_missing);

/// Creates the table that [`fence`] needs, unless it is there. Many clients may do so at once.
pub async fn create_fence_table(pool: &PgPool) -> Result<(), FenceError> {
    // Looking first spares a user who may not create tables.
    let create = format!("SELECT pg_advisory_xact_lock(1718382443, -1); {DDL}");
    match pool.execute("SELECT FROM fencelock_fences LIMIT 0").await.map_err(FenceError::from) {
        Err(FenceError::NoTable) => pool.execute(AssertSqlSafe(create)).await?,
        other => other?,
    };
    Ok(())
}

/// Lets the transaction go on only if no transaction has committed with a later token of `name`.
///
/// Call it first in the transaction. It accepts the same token any number of times, from a lock
/// on any store. It locks the name's row until the transaction ends, so the next holder's
/// transaction waits for this one and sees what it wrote.
///
/// ```no_run
/// use fencelock::postgres::{FenceError, fence, sqlx};
///
/// async fn charge(pool: &sqlx::PgPool, token: fencelock::Token) -> Result<(), FenceError> {
///     let mut tx = pool.begin().await?;
///     fence(&mut tx, "account:7", token).await?;
///     sqlx::query("UPDATE accounts SET balance = balance - 10 WHERE id = 7").execute(&mut *tx).await?;
///     Ok(tx.commit().await?)
/// }
/// ```
pub async fn fence(
    tx: &mut Transaction<'_, Postgres>,
    name: &str,
    token: Token,
) -> Result<(), FenceError> {
    let raise = format!(
        "INSERT INTO fencelock_fences AS fence VALUES ({}, {token}) \
         ON CONFLICT (name) DO UPDATE SET token = greatest(fence.token, {token}) RETURNING token",
        bytea(name)
    );
    fence_with(name, token, async { tx.fetch_one(AssertSqlSafe(raise)).await?.try_get(0) }).await
}

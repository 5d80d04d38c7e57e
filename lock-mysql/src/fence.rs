//! Fenced writes to the application's own tables.

use lock_core::Token;
use sqlx::{MySql, MySqlPool, Transaction};

use crate::failure::{NO_SUCH_TABLE, number};

const DDL: &str = include_str!("fence.sql");

lock_sql::define_fence!(DDL, |error| number(error) == Some(NO_SUCH_TABLE));

/// Creates the table that [`fence`] needs, unless it is there.
///
/// It takes a pool because MySQL commits any open transaction when it creates a table.
pub async fn create_fence_table(pool: &MySqlPool) -> Result<(), FenceError> {
    // Looking first spares a user who may not create tables.
    let probe = sqlx::raw_sql("SELECT 1 FROM fencelock_fences LIMIT 0").execute(pool).await;
    match probe.map_err(FenceError::from) {
        Err(FenceError::NoTable) => sqlx::raw_sql(DDL).execute(pool).await?,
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
/// # async fn pay(pool: sqlx::MySqlPool, token: fencelock::Token) -> Result<(), fencelock::mysql::FenceError> {
/// fencelock::mysql::create_fence_table(&pool).await?; // once, at start-up
///
/// let mut tx = pool.begin().await?;
/// fencelock::mysql::fence(&mut tx, "account:7", token).await?;
/// sqlx::query("UPDATE accounts SET balance = balance - 10 WHERE id = 7").execute(&mut *tx).await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
pub async fn fence(
    tx: &mut Transaction<'_, MySql>,
    name: &str,
    token: Token,
) -> Result<(), FenceError> {
    let raise = async {
        // As digits, the name is safe from the connection's character set.
        let key = crate::sql::Hex(name).to_string();
        let write = "INSERT INTO fencelock_fences (name, token) VALUES (UNHEX(?), ?) \
            ON DUPLICATE KEY UPDATE token = GREATEST(token, ?)";
        sqlx::query(write).bind(&key).bind(token).bind(token).execute(&mut **tx).await?;
        // A plain read could come from a snapshot older than the row.
        let read = "SELECT token FROM fencelock_fences WHERE name = UNHEX(?) FOR UPDATE";
        sqlx::query_scalar(read).bind(&key).fetch_one(&mut **tx).await
    };
    fence_with(name, token, raise).await
}

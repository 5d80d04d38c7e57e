//! Fenced writes to the application's own tables.

use lock_core::{MAX_NAME, Token};
use sqlx::{MySql, MySqlPool, Transaction};

use crate::failure::{NO_SUCH_TABLE, number};

const DDL: &str = include_str!("fence.sql");

/// Why [`fence`] did not accept a token. Drop the transaction, which rolls it back.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FenceError {
    /// The lock has had a later holder.
    #[error("token {token} of lock {name:?} is stale: the database has seen {newest}")]
    Stale {
        /// The lock's name.
        name: String,
        /// The token that was refused.
        token: Token,
        /// The greatest token that was accepted.
        newest: Token,
    },
    /// The name has this many bytes, which no lock's name has.
    #[error("bad lock name: it has {0} bytes, and must have 1 to {MAX_NAME}")]
    Name(usize),
    /// The table of fences is missing.
    #[error("the table of fences is missing; call create_fence_table at start-up, or run:\n{DDL}")]
    NoTable,
    /// The database failed.
    #[error(transparent)]
    Database(sqlx::Error),
}

impl From<sqlx::Error> for FenceError {
    fn from(error: sqlx::Error) -> Self {
        if number(&error) == Some(NO_SUCH_TABLE) { Self::NoTable } else { Self::Database(error) }
    }
}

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
/// # async fn pay(pool: sqlx::MySqlPool, token: lock_core::Token) -> Result<(), lock_mysql::FenceError> {
/// lock_mysql::create_fence_table(&pool).await?; // once, at start-up
///
/// let mut tx = pool.begin().await?;
/// lock_mysql::fence(&mut tx, "account:7", token).await?;
/// sqlx::query("UPDATE accounts SET balance = balance - 10 WHERE id = 7").execute(&mut *tx).await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
pub async fn fence(
    tx: &mut Transaction<'_, MySql>,
    name: &str,
    token: Token,
) -> Result<(), FenceError> {
    if !(1..=MAX_NAME).contains(&name.len()) {
        return Err(FenceError::Name(name.len()));
    }
    // As digits, the name is safe from the connection's character set.
    let key = crate::sql::Hex(name).to_string();
    let raise = "INSERT INTO fencelock_fences (name, token) VALUES (UNHEX(?), ?) \
        ON DUPLICATE KEY UPDATE token = GREATEST(token, ?)";
    let ours = i64::from(token);
    sqlx::query(raise).bind(&key).bind(ours).bind(ours).execute(&mut **tx).await?;
    // A plain read could come from a snapshot older than the row.
    let read = "SELECT token FROM fencelock_fences WHERE name = UNHEX(?) FOR UPDATE";
    let newest: i64 = sqlx::query_scalar(read).bind(&key).fetch_one(&mut **tx).await?;
    match Token::try_from(newest).map_err(sqlx::Error::decode)? {
        newest if newest > token => Err(FenceError::Stale { name: name.into(), token, newest }),
        _ => Ok(()),
    }
}

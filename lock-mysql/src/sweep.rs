//! Deletes what has expired on names that nobody asks about again.

use std::sync::Arc;
use std::time::Duration;

use lock_core::store::StoreError;
use sqlx::Row as _;
use tokio::time::{sleep, timeout};

use crate::failure::Failure;
use crate::pool::Pool;
use crate::row::LIVE;
use crate::session::patience;
use crate::sql::{list, text};

/// The most rows that one statement deletes, so that it holds its locks briefly.
const CHUNK: usize = 1000;
/// A sweep that takes longer goes on next time.
const LIMIT: Duration = Duration::from_secs(5);

/// Sweeps for ever, and often enough to keep one connection open.
pub(crate) async fn repeat(pool: Arc<Pool>) {
    loop {
        sleep(patience(&pool.config) / 2).await;
        once(&pool, LIMIT).await;
        pool.trim().await;
    }
}

pub(crate) async fn once(pool: &Pool, limit: Duration) {
    let both = async {
        table(pool, "fencelock_claims", "id").await?;
        table(pool, "fencelock_stamps", "name").await
    };
    let (store, outcome) = (&pool.config, timeout(limit, both).await);
    match outcome.unwrap_or(Ok(())).map_err(StoreError::from) {
        Ok(()) => {}
        Err(StoreError::Unavailable(error)) => tracing::debug!(%store, error, "could not sweep"),
        Err(error) => tracing::warn!(%store, %error, "expired rows cannot be deleted"),
    }
}

/// Finds the rows with a plain read first: a `DELETE` would lock each row that it looks at.
async fn table(pool: &Pool, table: &str, key: &str) -> Result<(), Failure> {
    let expired = format!("prefix = {} AND NOT ({LIVE})", text(pool.config.prefix()));
    loop {
        let search = format!("SELECT {key} FROM {table} WHERE {expired} LIMIT {CHUNK}");
        let rows = pool.query(search).await?.rows;
        let keys = rows.iter().map(|row| row.try_get_unchecked::<&[u8], _>(0).map(text));
        let keys = list(keys.collect::<Result<Vec<_>, _>>()?);
        if keys.is_empty() {
            return Ok(());
        }
        let from = format!("{table} FORCE INDEX (PRIMARY)");
        pool.query(format!("DELETE {table} FROM {from} WHERE {expired} AND {key} IN ({keys})"))
            .await?;
    }
}

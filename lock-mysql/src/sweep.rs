//! Deletes what has expired on names that nobody asks about again.

use std::sync::Arc;
use std::time::Duration;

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
        table(pool, "fencelock_claims", "id", "PRIMARY").await?;
        table(pool, "fencelock_stamps", "name", "expiry").await
    };
    if let Ok(Err(error)) = timeout(limit, both).await {
        tracing::debug!(store = %pool.config, %error, "could not sweep");
    }
}

/// Finds the rows with a plain read first: a `DELETE` would lock each row that it looks at.
async fn table(pool: &Pool, table: &str, key: &str, index: &str) -> Result<(), Failure> {
    let prefix = text(pool.config.prefix());
    let expired = |index: &str| {
        format!("FROM {table} FORCE INDEX ({index}) WHERE prefix = {prefix} AND NOT ({LIVE})")
    };
    let (search, expired) = (expired(index), expired("PRIMARY"));
    loop {
        let rows = pool.query(format!("SELECT HEX({key}) {search} LIMIT {CHUNK}")).await?.rows;
        let keys =
            rows.iter().map(|row| Ok(format!("x'{}'", row.try_get_unchecked::<&str, _>(0)?)));
        let keys = keys.collect::<Result<Vec<_>, Failure>>()?;
        if keys.is_empty() {
            return Ok(());
        }
        pool.query(format!("DELETE {table} {expired} AND {key} IN ({})", list(keys))).await?;
    }
}

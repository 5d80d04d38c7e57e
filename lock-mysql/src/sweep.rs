//! Deletes the expired rows of names that nobody asks for again.

use sqlx::Row as _;

use crate::failure::Failure;
use crate::pool::{Pool, Purpose};
use crate::sql::{LIVE, list, text};

/// The most rows that one statement deletes, so that it holds its locks briefly.
const CHUNK: usize = 1000;

pub(crate) async fn delete_expired(pool: &Pool) -> Result<(), Failure> {
    sweep_table(pool, "fencelock_claims", "id").await?;
    sweep_table(pool, "fencelock_stamps", "name").await
}

/// Finds the rows with a plain read first, since a `DELETE` would lock each row that it looks at.
async fn sweep_table(pool: &Pool, table: &str, key: &str) -> Result<(), Failure> {
    let expired = format!("prefix = {} AND NOT ({LIVE})", text(pool.config.prefix()));
    let search = format!("SELECT {key} FROM {table} WHERE {expired} LIMIT {CHUNK}");
    let delete = format!("DELETE {table} FROM {table} FORCE INDEX (PRIMARY) WHERE {expired}");
    loop {
        let rows = pool.query_for(Purpose::Sweep, &search).await?.rows;
        if rows.is_empty() {
            return Ok(());
        }
        let keys = rows.iter().map(|row| row.try_get_unchecked::<&[u8], _>(0).map(text));
        let keys = list(keys.collect::<Result<Vec<_>, _>>()?);
        pool.query_for(Purpose::Sweep, &format!("{delete} AND {key} IN ({keys})")).await?;
        // Rows that have expired since the search can wait for the next sweep.
        if rows.len() < CHUNK {
            return Ok(());
        }
    }
}

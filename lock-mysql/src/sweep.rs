//! Deletes the expired rows of names that nobody asks for again.

use crate::failure::Failure;
use crate::packet;
use crate::pool::{Pool, Purpose};
use crate::sql::{LIVE, list, text};

/// The most rows that one statement deletes, so that it holds its locks briefly.
const CHUNK: usize = 1000;

pub(crate) async fn delete_expired(pool: &Pool, max_packet: usize) -> Result<(), Failure> {
    sweep_table(pool, "fencelock_claims", "id", max_packet).await?;
    sweep_table(pool, "fencelock_stamps", "name", max_packet).await
}

/// Finds the rows with a plain read first, since a `DELETE` would lock each row that it looks at.
async fn sweep_table(
    pool: &Pool,
    table: &str,
    key: &str,
    max_packet: usize,
) -> Result<(), Failure> {
    let expired = format!("prefix = {} AND NOT ({LIVE})", text(pool.config.prefix()));
    let search = format!("SELECT {key} FROM {table} WHERE {expired} LIMIT {CHUNK}");
    let delete = format!("DELETE {table} FROM {table} FORCE INDEX (PRIMARY) WHERE {expired}");
    loop {
        let found = pool.query_for(Purpose::Sweep, &search).await?;
        let keys: Vec<String> = found.column::<&[u8]>(0)?.into_iter().map(text).collect();
        for part in packet::split(&keys, max_packet, |key| key.len() + 1) {
            let sql = format!("{delete} AND {key} IN ({})", list(part));
            pool.query_for(Purpose::Sweep, &sql).await?;
        }
        // Rows that have expired since the search can wait for the next sweep.
        if keys.len() < CHUNK {
            return Ok(());
        }
    }
}

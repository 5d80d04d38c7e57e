//! Stamps, which record a cooldown's last run.

use std::time::Duration;

use lock_core::store::Stamp;
use sqlx::SqliteConnection;

use crate::clock::{duration, micros, wall_micros};
use crate::failure::Result;

pub(crate) async fn write(
    file: &mut SqliteConnection,
    prefix: &str,
    name: &str,
    keep: Duration,
) -> Result<()> {
    let now = wall_micros();
    let replace = sqlx::query("REPLACE INTO stamps VALUES (?, ?, ?, ?)").bind(prefix).bind(name);
    replace.bind(now).bind(now.saturating_add(micros(keep))).execute(file).await?;
    Ok(())
}

/// Up to `limit` stamps that are still kept, in the order of their names, from the name `first` on.
pub(crate) async fn read(
    file: &mut SqliteConnection,
    prefix: &str,
    first: &str,
    limit: usize,
) -> Result<Vec<Stamp>> {
    const SELECT: &str = "SELECT name, made_at, expires_at FROM stamps \
        WHERE prefix = ? AND name >= ? AND expires_at > ? ORDER BY name LIMIT ?";
    let now = wall_micros();
    let select = sqlx::query_as(SELECT).bind(prefix).bind(first).bind(now).bind(limit as i64);
    let stamp = |(name, made_at, expires_at): (String, i64, i64)| Stamp {
        name,
        age: duration(now.saturating_sub(made_at)),
        left: duration(expires_at.saturating_sub(now)),
    };
    Ok(select.fetch_all(file).await?.into_iter().map(stamp).collect())
}

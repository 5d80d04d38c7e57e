//! Cooldown stamps, which record when a name's work last succeeded.

use std::time::Duration;

use crate::failure::Failure;
use crate::pool::Pool;
use crate::row::span;
use crate::sql::{LIVE, after, text};

pub(crate) async fn write(pool: &Pool, name: &str, keep: Duration) -> Result<(), Failure> {
    let (prefix, name) = (text(pool.config.prefix()), text(name));
    let times = format!("stamped_at = UTC_TIMESTAMP(6), expires_at = {}", after(keep));
    let sql = format!(
        "INSERT INTO fencelock_stamps SET prefix = {prefix}, name = {name}, {times} \
         ON DUPLICATE KEY UPDATE {times}"
    );
    pool.query(&sql).await.map(drop)
}

pub(crate) async fn age(pool: &Pool, name: &str) -> Result<Option<Duration>, Failure> {
    let (prefix, name) = (text(pool.config.prefix()), text(name));
    let sql = format!(
        "SELECT TIMESTAMPDIFF(MICROSECOND, stamped_at, UTC_TIMESTAMP(6)) FROM fencelock_stamps \
         WHERE prefix = {prefix} AND name = {name} AND {LIVE}"
    );
    let reply = pool.query(&sql).await?;
    Ok(if reply.rows.is_empty() { None } else { Some(span(reply.value(0)?)) })
}

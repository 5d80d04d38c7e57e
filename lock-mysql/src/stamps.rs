//! Cooldown stamps, which record when a name's work last succeeded.

use std::time::Duration;

use lock_core::store::{Stamp, StampPage};
use sqlx::Row as _;
use sqlx::mysql::MySqlRow;

use crate::failure::Failure;
use crate::inspect::{PAGE, names_on_page};
use crate::pool::Pool;
use crate::row::span;
use crate::sql::{LIVE, NOW, after, text};

pub(crate) async fn write(pool: &Pool, name: &str, keep: Duration) -> Result<(), Failure> {
    let (prefix, name) = (text(pool.config.prefix()), text(name));
    let times = format!("stamped_at = UTC_TIMESTAMP(6), expires_at = {}", after(keep));
    let sql = format!(
        "INSERT INTO fencelock_stamps SET prefix = {prefix}, name = {name}, {times} \
         ON DUPLICATE KEY UPDATE {times}"
    );
    pool.query(&sql).await.map(drop)
}

pub(crate) async fn inspect(pool: &Pool, name: &str) -> Result<Option<Stamp>, Failure> {
    Ok(select(pool, &format!("name = {}", text(name))).await?.pop())
}

pub(crate) async fn page(
    pool: &Pool,
    start: &str,
    cursor: Option<&str>,
) -> Result<StampPage, Failure> {
    let stamps = select(pool, &names_on_page(start, cursor)).await?;
    Ok(StampPage { next: stamps.get(PAGE - 1).map(|last| last.name.clone()), stamps })
}

async fn select(pool: &Pool, names: &str) -> Result<Vec<Stamp>, Failure> {
    let sql = format!(
        "SELECT name, TIMESTAMPDIFF(MICROSECOND, stamped_at, {NOW}), \
           TIMESTAMPDIFF(MICROSECOND, {NOW}, expires_at) \
         FROM fencelock_stamps WHERE prefix = {} AND {names} AND {LIVE} ORDER BY name LIMIT {PAGE}",
        text(pool.config.prefix())
    );
    let stamp = |row: &MySqlRow| {
        let name = String::from_utf8_lossy(row.try_get_unchecked(0)?).into();
        Ok(Stamp {
            name,
            age: span(row.try_get_unchecked(1)?),
            left: span(row.try_get_unchecked(2)?),
        })
    };
    pool.query(&sql).await?.rows.iter().map(stamp).collect()
}

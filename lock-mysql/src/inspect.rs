//! Reads whole queues for `inspect` and `list`, and revokes holders.

use lock_core::store::Page;
use lock_core::{Entry, Mode, Queue, Token};
use sqlx::Row as _;
use sqlx::mysql::MySqlRow;

use crate::failure::Failure;
use crate::pool::Pool;
use crate::row::{Row, columns, name, span};
use crate::sql::{BY_ID, BY_NAME, Hex, LIVE, NOW, id_in, text};

/// The most rows that one page reads.
pub(crate) const PAGE: usize = 5000;

pub(crate) async fn queue(pool: &Pool, name: &str) -> Result<Queue, Failure> {
    Ok(assemble(&claims(pool, name).await?, name.into())?)
}

/// The condition for the names that begin with `start` and come after `cursor`.
pub(crate) fn names_on_page(start: &str, cursor: Option<&str>) -> String {
    let from = match cursor {
        Some(last) => format!("name > {}", text(last)),
        None => format!("name >= {}", text(start)),
    };
    // No UTF-8 text has the byte ff.
    format!("{from} AND name < x'{}ff'", Hex(start))
}

pub(crate) async fn page(pool: &Pool, start: &str, cursor: Option<&str>) -> Result<Page, Failure> {
    let rows = select(pool, &names_on_page(start, cursor), PAGE).await?;
    let mut page = Page::default();
    for rows in rows.chunk_by(|a, b| name(a) == name(b)) {
        let name = rows.first().map(name).unwrap_or_default();
        page.queues.push(assemble(rows, String::from_utf8_lossy(name).into())?);
    }
    if let Some(cut_short) = page.queues.pop_if(|_| rows.len() == PAGE) {
        let whole = queue(pool, &cut_short.name).await?;
        page.queues.extend(Some(whole).filter(|queue| !queue.holders.is_empty()));
        page.next = Some(cut_short.name);
    }
    Ok(page)
}

/// A granted claim stays granted, so the read and the write need no transaction.
pub(crate) async fn revoke(pool: &Pool, name: &str, token: Token) -> Result<bool, Failure> {
    let rows = claims(pool, name).await?.iter().map(Row::parse).collect::<Result<Vec<_>, _>>()?;
    let mut holders = rows.iter().take(Mode::granted(rows.iter().map(|row| row.mode)));
    let Some(holder) = holders.find(|row| row.token == token) else { return Ok(false) };
    let this = id_in(&[holder.id]);
    let sql = format!("UPDATE {BY_ID} SET revoked = TRUE WHERE {this} AND token = {token}");
    Ok(pool.query(&sql).await?.matched > 0)
}

async fn claims(pool: &Pool, name: &str) -> Result<Vec<MySqlRow>, Failure> {
    select(pool, &format!("name = {}", text(name)), usize::MAX).await
}

async fn select(pool: &Pool, names: &str, limit: usize) -> Result<Vec<MySqlRow>, Failure> {
    let sql = format!(
        "SELECT {}, name, CAST(label AS BINARY), \
           IFNULL(TIMESTAMPDIFF(MICROSECOND, granted_at, UTC_TIMESTAMP(6)), 0) \
         FROM {BY_NAME} WHERE prefix = {} AND {names} AND {LIVE} ORDER BY name, token LIMIT {limit}",
        columns(NOW),
        text(pool.config.prefix())
    );
    Ok(pool.query(&sql).await?.rows)
}

fn assemble(rows: &[MySqlRow], name: String) -> Result<Queue, sqlx::Error> {
    let mut holders = rows.iter().map(entry).collect::<Result<Vec<_>, _>>()?;
    let mut waiters = holders.split_off(Mode::granted(holders.iter().map(|entry| entry.mode)));
    waiters.iter_mut().for_each(|waiter| waiter.held_for = None);
    Ok(Queue { name, holders, waiters })
}

fn entry(row: &MySqlRow) -> Result<Entry, sqlx::Error> {
    let claim = Row::parse(row)?;
    Ok(Entry {
        label: String::from_utf8_lossy(row.try_get_unchecked(7)?).into(),
        mode: claim.mode,
        token: Some(claim.token),
        held_for: Some(span(row.try_get_unchecked(8)?)),
        lease_left: Some(claim.lease_left),
        revoked: claim.is_revoked,
    })
}

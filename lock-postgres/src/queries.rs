//! The requests that take no stripe: reading queues, stamps, and the sweep.

use std::time::Duration;

use lock_core::Token;
use lock_core::store::{
    Claim, ClaimId, ClaimQueue, Page, Stamp, StampPage, StoreError, StoredClaim,
};
use lock_sql::encoding::mode;
use lock_sql::pool::Purpose;

use crate::client::{Client, Needs};
use crate::connection::{DURABLE, bytea, decode};

/// The most names in one page of a listing.
const PAGE: usize = 500;

/// How many of a table's pages one sweep reads.
const SWEPT_PAGES: u64 = 2048;

/// These keep the planner to the index that a query names by its order, and off the dead rows.
const SETTINGS: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off; \
    SET LOCAL enable_incremental_sort = off; SET LOCAL jit = off; SET LOCAL bytea_output = hex;";

/// The condition that a row has this name.
pub(crate) fn named(name: &str) -> String {
    format!("name = {}", bytea(name))
}

/// The condition that a row's name starts with `start`, and comes after `cursor`.
pub(crate) fn starting(start: &str, cursor: Option<&str>) -> String {
    let [from, after] = [start, cursor.unwrap_or_default()].map(bytea);
    format!(
        "name >= {from} AND name > {after} AND name < {}",
        bytea([start.as_bytes(), &[0xff]].concat())
    )
}

/// The queues of the first names that meet the condition, in order, and the store's time.
async fn read(
    client: &Client,
    condition: &str,
) -> Result<(Vec<(String, ClaimQueue)>, Duration), StoreError> {
    // As in `queue.sql`, the order picks the indexes in which old rows are passed over at once.
    let live = |names: &str| {
        let part = |granted: &str| {
            format!(
                "(SELECT * FROM fencelock_claims WHERE prefix = '{}' AND {names} AND granted_at IS {granted} \
             AND expires_at > (SELECT fencelock_now()) ORDER BY name, expires_at)",
                client.config().prefix()
            )
        };
        format!("({} UNION ALL {}) live", part("NULL"), part("NOT NULL"))
    };
    let sql = format!(
        "{SETTINGS} SELECT name, replace(id::text, '-', ''), token, slots, label, expires_at, granted_at, revoked, fencelock_now() \
         FROM (SELECT DISTINCT name FROM {} ORDER BY name LIMIT {PAGE}) page (listed), LATERAL {} ORDER BY listed",
        live(condition),
        live("name = listed")
    );
    type Row = (Vec<u8>, String, Token, i64, Vec<u8>, i64, Option<i64>, bool, i64);
    let rows: Vec<Row> = decode(&client.request(Purpose::Query, Needs::Record, &sql).await?.0)?;
    let claim =
        |(_, id, token, slots, label, expires_at, granted_at, revoked, _): &Row| StoredClaim {
            id: id.parse().unwrap_or(ClaimId(0)),
            mode: mode(*slots),
            token: *token,
            label: String::from_utf8_lossy(label).into(),
            client: 0,
            expires_at: micros(*expires_at),
            granted_at: granted_at.map(micros),
            revoked: *revoked,
        };
    let queue = |rows: &[Row]| {
        Some((String::from_utf8_lossy(&rows.first()?.0).into(), rows.iter().map(claim).collect()))
    };
    let now = rows.iter().map(|(.., now)| micros(*now)).max().unwrap_or_default();
    Ok((rows.chunk_by(|a, b| a.0 == b.0).filter_map(queue).collect(), now))
}

pub(crate) async fn queues(client: &Client, condition: &str) -> Result<Page, StoreError> {
    let (found, now) = read(client, condition).await?;
    let next = found.get(PAGE - 1).map(|(name, _)| name.clone());
    let queues = found.into_iter().map(|(name, mut queue)| queue.inspect(&name, now));
    Ok(Page { queues: queues.filter(|queue| !queue.holders.is_empty()).collect(), next })
}

/// The claim on `name` that has this token.
pub(crate) async fn find(
    client: &Client,
    name: &str,
    token: Token,
) -> Result<Option<Claim>, StoreError> {
    let (found, _) = read(client, &named(name)).await?;
    let stored =
        found.iter().flat_map(|(_, queue)| queue.claims()).find(|claim| claim.token == token);
    Ok(stored.map(|stored| Claim { name: name.into(), id: stored.id, mode: stored.mode }))
}

pub(crate) async fn stamps(client: &Client, condition: &str) -> Result<StampPage, StoreError> {
    let sql = format!(
        "{SETTINGS} SELECT name, now - stamped_at, expires_at - now FROM fencelock_stamps, fencelock_now() now \
         WHERE prefix = '{}' AND {condition} AND expires_at > now ORDER BY name LIMIT {PAGE}",
        client.config().prefix()
    );
    let rows: Vec<(Vec<u8>, i64, i64)> =
        decode(&client.request(Purpose::Query, Needs::Record, &sql).await?.0)?;
    let stamp = |(name, age, left): &(Vec<u8>, _, _)| Stamp {
        name: String::from_utf8_lossy(name).into(),
        age: micros(*age),
        left: micros(*left),
    };
    let stamps: Vec<_> = rows.iter().map(stamp).collect();
    Ok(StampPage { next: stamps.get(PAGE - 1).map(|last| last.name.clone()), stamps })
}

/// No pause would make up for a lost stamp, so it commits durably.
pub(crate) async fn stamp(client: &Client, name: &str, keep: Duration) -> Result<(), StoreError> {
    let (prefix, name, keep) =
        (client.config().prefix(), bytea(name), keep.as_micros().min(1 << 62));
    let sql = format!(
        "{DURABLE} \
         INSERT INTO fencelock_stamps SELECT '{prefix}', {name}, now, now + {keep} FROM fencelock_now() now \
         ON CONFLICT (prefix, name) DO UPDATE SET stamped_at = excluded.stamped_at, expires_at = excluded.expires_at"
    );
    client.request(Purpose::Query, Needs::Nothing, &sql).await.map(drop)
}

/// Deletes the expired rows of all prefixes. No request sees such a row, so a large table can be
/// swept one part at a time, and dead rows add nothing to the cost. `turn` picks the part.
pub(crate) async fn sweep(client: &Client, turn: u32) -> Result<(), StoreError> {
    let delete = |table: &str| {
        let parts = format!(
            "pg_relation_size('{table}') / current_setting('block_size')::int / {SWEPT_PAGES} + 1"
        );
        let [first, end] = [0, 1].map(|next| {
            format!("(SELECT format('(%s,0)', (part + {next}) * {SWEPT_PAGES})::tid FROM chosen)")
        });
        format!(
            "WITH chosen (part) AS (SELECT {turn} % ({parts})) DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT ctid FROM {table} \
             WHERE ctid >= {first} AND ctid < {end} AND expires_at - (SELECT fencelock_now()) <= 0 FOR UPDATE SKIP LOCKED))"
        )
    };
    let sql = format!("{SETTINGS} {}; {}", delete("fencelock_claims"), delete("fencelock_stamps"));
    client.request(Purpose::Sweep, Needs::Nothing, &sql).await.map(drop)
}

fn micros(count: i64) -> Duration {
    Duration::from_micros(count.try_into().unwrap_or(0))
}

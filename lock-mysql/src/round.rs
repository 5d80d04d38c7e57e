//! One round trip: a transaction's writes, and then the reads that show what came of them.

use std::collections::BTreeSet;

use lock_core::Config;
use lock_core::store::{ClaimId, Moment};
use rustc_hash::FxHashMap;

use crate::addition::{self, Addition};
use crate::failure::Failure;
use crate::front::Front;
use crate::pool::Link;
use crate::row::{self, BY_ID, BY_NAME, LIVE, NOW, Row};
use crate::schema::stripe;
use crate::sql::{MICROS, after, among, list, text};

/// What to write and to read.
#[derive(Default)]
pub(crate) struct Round<'a> {
    pub withdraw: Vec<ClaimId>,
    pub extend: Vec<ClaimId>,
    /// Claims to delete if they have expired.
    pub reap: Vec<ClaimId>,
    /// Claims whose grant to record.
    pub mark: Vec<ClaimId>,
    pub add: Vec<Addition<'a>>,
    pub read: Vec<ClaimId>,
    /// The queues to read, and how many rows of each.
    pub windows: FxHashMap<&'a str, usize>,
}

/// What a round saw.
pub(crate) struct Sight<'a> {
    pub sent: Moment,
    /// The withdrawn claims, as they were just before.
    pub withdrawn: FxHashMap<ClaimId, Row>,
    pub rows: FxHashMap<ClaimId, Row>,
    pub fronts: FxHashMap<&'a str, Front>,
}

impl<'a> Round<'a> {
    pub(crate) async fn run(
        self,
        link: &mut Link<'_>,
        config: &Config,
    ) -> Result<Sight<'a>, Failure> {
        let prefix = config.prefix();
        let stripes: BTreeSet<u32> =
            self.add.iter().map(|new| stripe(prefix, &new.claim.name)).collect();
        let writes = self.writes(config, &stripes);

        // The client adds what is left of a lease to the time of sending. So count it from the
        // request's start, or a slow commit would be taken off twice.
        let is_timed = !writes.is_empty() && !self.read.is_empty();
        let mut sql = Vec::from_iter(is_timed.then(|| format!("SET @start = {NOW}")));
        let columns = row::columns(if is_timed { "@start" } else { NOW });

        // Reads stay outside the transaction, where a client that stops reading blocks nobody.
        let before = push_if(&mut sql, prefix, &self.withdraw, |these| {
            format!("SELECT {columns} FROM {BY_ID} WHERE {these}")
        });
        let is_transaction = writes.len() > 1;
        sql.extend(is_transaction.then(|| "BEGIN".to_owned()));
        let first_write = sql.len();
        sql.extend(writes);
        sql.extend(is_transaction.then(|| "COMMIT".to_owned()));
        let own = push_if(&mut sql, prefix, &self.read, |these| {
            let holds = link.epoch.holds();
            format!(
                "SELECT {columns} FROM fencelock_marker LEFT JOIN {BY_ID} ON {these} WHERE {holds}"
            )
        });
        let first_front = sql.len();
        sql.extend(self.windows.iter().map(|(name, window)| {
            let queue = format!("prefix = {} AND name = {}", text(prefix), text(name));
            format!("SELECT {columns} FROM {BY_NAME} WHERE {queue} ORDER BY token LIMIT {window}")
        }));

        let (replies, sent) = link.request(&sql.join(";")).await?;
        let reply = |place: Option<usize>| replies.get(place?);
        let locked = reply(Some(first_write)).map_or(0, |reply| reply.found);
        if replies.len() != sql.len()
            || locked < stripes.len() as u64
            || reply(own).is_some_and(|reply| reply.rows.is_empty())
        {
            return Err(link.outdated());
        }
        let by_id = |place: Option<usize>| -> Result<_, Failure> {
            let rows = reply(place).map(Row::all).transpose()?.unwrap_or_default();
            Ok(rows.into_iter().map(|row| (row.id, row)).collect())
        };
        let mut sight = Sight {
            sent,
            withdrawn: by_id(before)?,
            rows: by_id(own)?,
            fronts: FxHashMap::default(),
        };
        for ((name, window), reply) in self.windows.iter().zip(replies.iter().skip(first_front)) {
            sight.fronts.insert(name, Front::new(Row::all(reply)?, *window));
        }
        Ok(sight)
    }

    /// Only additions take stripes, and take them first. So whoever waits for a stripe has no
    /// claim locked, and no stuck stripe can hold up a renewal.
    fn writes(&self, config: &Config, stripes: &BTreeSet<u32>) -> Vec<String> {
        let (prefix, mut sql) = (config.prefix(), Vec::new());
        if !stripes.is_empty() {
            sql.push(format!(
                "UPDATE fencelock_stripes FORCE INDEX (PRIMARY) \
                 SET ticket = GREATEST(ticket, {MICROS}) + {} WHERE stripe IN ({})",
                self.add.len(),
                list(stripes)
            ));
        }
        push_if(&mut sql, prefix, &self.withdraw, |these| row::delete(&these));
        push_if(&mut sql, prefix, &self.reap, |these| {
            row::delete(&format!("{these} AND NOT {LIVE}"))
        });
        push_if(&mut sql, prefix, &self.extend, |these| {
            // A renewal that waited for a row still has the time at which it began.
            let end = format!("GREATEST(expires_at, {})", after(config.lease()));
            format!(
                "UPDATE {BY_ID} SET expires_at = {end} WHERE {these} AND {LIVE} AND NOT revoked"
            )
        });
        push_if(&mut sql, prefix, &self.mark, |these| {
            format!(
                "UPDATE {BY_ID} SET granted_at = UTC_TIMESTAMP(6) WHERE {these} AND granted_at IS NULL"
            )
        });
        if !stripes.is_empty() {
            sql.push(addition::insert(&self.add, config));
        }
        sql
    }
}

/// Adds a statement about these claims if there are any, and gives its place.
fn push_if(
    sql: &mut Vec<String>,
    prefix: &str,
    ids: &[ClaimId],
    statement: impl FnOnce(String) -> String,
) -> Option<usize> {
    (!ids.is_empty()).then(|| {
        sql.push(statement(among(prefix, ids.iter().copied())));
        sql.len() - 1
    })
}

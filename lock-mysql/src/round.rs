//! One round trip: a transaction's writes, and then the reads that show what came of them.
//!
//! In the usual case the counts of rows tell enough. So a round first leaves out the reads that
//! they could replace, and is sent again with them if a count falls short.

use std::collections::BTreeSet;

use foldhash::HashMap;
use lock_core::store::{ClaimId, Moment, State};
use lock_core::{Config, Token};
use sqlx::Row as _;

use crate::addition::{self, Addition};
use crate::failure::Failure;
use crate::front::Front;
use crate::pool::Link;
use crate::row::{self, BY_ID, BY_NAME, LIVE, NOW, Row};
use crate::session::Reply;
use crate::sql::{after, among, list, text};
use crate::stripes;

/// What to write and to read.
#[derive(Default)]
pub(crate) struct Round<'a> {
    pub withdraw: Vec<ClaimId>,
    pub extend: Vec<ClaimId>,
    /// Claims to delete if they have expired.
    pub reap: Vec<ClaimId>,
    /// Grants to record. A claim that has expired and joined again has another token.
    pub record: Vec<(ClaimId, Token)>,
    pub add: Vec<Addition<'a>>,
    /// Claims to read. All additions are among them.
    pub read: Vec<ClaimId>,
    /// The queues to read, and how many rows of each.
    pub windows: HashMap<&'a str, usize>,
}

/// What a round saw.
pub(crate) struct Sight<'a> {
    pub sent: Moment,
    /// The answers to the withdrawals that found a live claim.
    pub withdrawn: HashMap<ClaimId, State>,
    pub rows: HashMap<ClaimId, Row>,
    pub fronts: HashMap<&'a str, Front>,
}

/// Which writes go by their counts, with no read.
#[derive(Clone, Copy, Default)]
struct Blind {
    withdraw: bool,
    add: bool,
}

impl<'a> Round<'a> {
    pub(crate) async fn run(
        mut self,
        link: &mut Link<'_>,
        config: &Config,
    ) -> Result<Sight<'a>, Failure> {
        let blind = Blind {
            // Of several, a count cannot tell which one was gone.
            withdraw: self.withdraw.len() == 1,
            add: self.add.len() == self.read.len()
                && self.add.iter().all(|new| new.is_granted)
                && self.windows.is_empty()
                && !link.epoch.logs_statements,
        };
        let first = self.send(link, config, blind).await?;
        let has_withdrawn = !blind.withdraw || !first.withdrawn.is_empty();
        if has_withdrawn && (!blind.add || first.rows.len() == self.add.len()) {
            return Ok(first);
        }
        if has_withdrawn {
            self.withdraw.clear();
            // These would fail in the same way, and cost a commit.
            self.add.retain(|new| !new.needs_view);
        }
        let mut second = self.send(link, config, Blind::default()).await?;
        second.withdrawn.extend(first.withdrawn);
        Ok(second)
    }

    async fn send(
        &self,
        link: &mut Link<'_>,
        config: &Config,
        blind: Blind,
    ) -> Result<Sight<'a>, Failure> {
        let stripes: BTreeSet<u32> =
            self.add.iter().map(|new| stripes::of(config.prefix(), &new.claim.name)).collect();
        let read: &[ClaimId] = if blind.add { &[] } else { &self.read };
        let record: Vec<ClaimId> = self.record.iter().map(|(id, _)| *id).collect();
        let changes = [&self.withdraw, &self.reap, &self.extend, &record];
        let writes = changes.iter().filter(|ids| !ids.is_empty()).count();
        let is_transaction = writes > 1 || !self.add.is_empty();
        let mut sql = Statements::default();

        // The client adds what is left of a lease to the time of sending. So count it from the
        // request's start, or a slow commit would be taken off twice.
        let is_timed = (is_transaction || writes > 0) && !read.is_empty();
        sql.0.extend(is_timed.then(|| format!("SET @start = {NOW}")));
        // Reads stay outside the transaction, where a client that stops reading blocks nobody.
        let before = sql.about(if blind.withdraw { &[] } else { &self.withdraw }, |these| {
            format!("SELECT id, revoked FROM {BY_ID} WHERE {these} AND {LIVE}")
        });

        sql.0.extend(is_transaction.then(|| "BEGIN".to_owned()));
        // Only additions take stripes, and take them first. So whoever waits for a stripe has no
        // claim locked, and no stuck stripe can hold up a renewal.
        let drawn = stripes::draw(&stripes, self.add.len())
            .into_iter()
            .fold(None, |_, draw| sql.push(draw));
        let withdrawn = sql.about(&self.withdraw, |these| match blind.withdraw {
            true => row::delete(&format!("{these} AND {LIVE} AND NOT revoked")),
            false => row::delete(these),
        });
        sql.about(&self.reap, |these| row::delete(&format!("{these} AND NOT {LIVE}")));
        sql.about(&self.extend, |these| {
            // A renewal that waited for a row still has the time at which it began.
            let end = format!("GREATEST(expires_at, {})", after(config.lease()));
            format!(
                "UPDATE {BY_ID} SET expires_at = {end} WHERE {these} AND {LIVE} AND NOT revoked"
            )
        });
        sql.about(&record, |these| {
            let grants = list(self.record.iter().map(|(id, token)| format!("(x'{id}',{token})")));
            let unrecorded = format!("(id, token) IN ({grants}) AND granted_at IS NULL");
            format!("UPDATE {BY_ID} SET granted_at = {NOW} WHERE {these} AND {unrecorded}")
        });
        let added = stripes.first().and_then(|&stripe| match blind.add {
            true => sql.push(addition::insert_granted(&self.add, stripe, config, link.epoch)),
            false => sql.push(addition::insert(&self.add, stripe, config)),
        });
        sql.0.extend(is_transaction.then(|| "COMMIT".to_owned()));

        let columns = row::columns(if is_timed { "@start" } else { NOW });
        let own = sql.about(read, |these| {
            let holds = link.epoch.holds();
            format!(
                "SELECT {columns} FROM fencelock_marker LEFT JOIN {BY_ID} ON {these} WHERE {holds}"
            )
        });
        let first_front = sql.0.len();
        sql.0.extend(self.windows.iter().map(|(name, window)| {
            let queue = format!("prefix = {} AND name = {}", text(config.prefix()), text(name));
            format!("SELECT {columns} FROM {BY_NAME} WHERE {queue} ORDER BY token LIMIT {window}")
        }));

        let (replies, sent) = link.request(&sql.0.join(";")).await?;
        let reply = |place: Option<usize>| replies.get(place?);
        let found = |place: Option<usize>| reply(place).map_or(0, |reply| reply.found as usize);
        if replies.len() != sql.0.len()
            || found(drawn) < stripes.len()
            || reply(own).is_some_and(|reply| reply.rows.is_empty())
        {
            return Err(link.outdated());
        }
        let withdrawn = match reply(before) {
            Some(before) => withdrawals(before)?,
            None => self
                .withdraw
                .iter()
                .take(found(withdrawn))
                .map(|&id| (id, State::Withdrawn))
                .collect(),
        };
        let rows = match (reply(own), reply(drawn)) {
            (Some(own), _) => Row::all(own)?,
            (_, Some(drawn)) if found(added) == self.add.len() => self.granted(drawn, config)?,
            _ => Vec::new(),
        };
        let mut fronts = HashMap::default();
        for ((name, window), reply) in self.windows.iter().zip(replies.iter().skip(first_front)) {
            fronts.insert(*name, Front::new(Row::all(reply)?, *window));
        }
        Ok(Sight {
            sent,
            withdrawn,
            rows: rows.into_iter().map(|row| (row.id, row)).collect(),
            fronts,
        })
    }

    /// The rows that the additions have become, if each was added and granted.
    fn granted(&self, drawn: &Reply, config: &Config) -> Result<Vec<Row>, sqlx::Error> {
        let row = |(new, token): (&Addition<'_>, u64)| {
            Ok(Row {
                id: new.claim.id,
                token: Token::try_from(token).map_err(sqlx::Error::decode)?,
                mode: new.claim.mode,
                is_revoked: false,
                is_recorded: true,
                lease_left: config.lease(),
            })
        };
        self.add.iter().rev().zip((0..=drawn.last_id).rev()).map(row).collect()
    }
}

fn withdrawals(before: &Reply) -> Result<HashMap<ClaimId, State>, sqlx::Error> {
    let state = |is_revoked: bool| if is_revoked { State::Revoked } else { State::Withdrawn };
    before.rows.iter().map(|row| Ok((row::id(row)?, state(row.try_get_unchecked(1)?)))).collect()
}

/// A request in the making. Each statement's place is that of its reply.
#[derive(Default)]
struct Statements(Vec<String>);

impl Statements {
    fn push(&mut self, statement: String) -> Option<usize> {
        self.0.push(statement);
        self.0.len().checked_sub(1)
    }

    /// Adds a statement about these claims, if there are any.
    fn about(&mut self, ids: &[ClaimId], statement: impl FnOnce(&str) -> String) -> Option<usize> {
        if ids.is_empty() { None } else { self.push(statement(&among(ids))) }
    }
}

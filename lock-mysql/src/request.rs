//! One round trip: a transaction with a batch's writes, and then the reads that show the result.

use std::collections::BTreeSet;

use foldhash::HashMap;
use lock_core::store::{Claim, ClaimId, Moment, Op};
use lock_core::{Config, Token};
use sqlx::Row as _;

use crate::connection::{Reply, incomplete_reply, transaction_timeout};
use crate::failure::Failure;
use crate::insert::{self, NewClaim};
use crate::pool::PooledConnection;
use crate::queue_head::QueueHead;
use crate::queue_reads::QueueReads;
use crate::row::{self, Row};
use crate::server_check::ServerCheck;
use crate::sql::{BY_ID, BY_NAME, Hex, LIVE, NOW, after, id_in, list, text};
use crate::{queue_tail, stripes};

/// The most names for which a request looks for the successors of withdrawn claims, or for the
/// predecessors of new ones. For more, the search would cost more than it saves.
const SMALL_BATCH: usize = 16;

/// What to write and to read.
#[derive(Default)]
pub(crate) struct Request<'a> {
    pub withdraw: Vec<&'a Claim>,
    pub renew: Vec<ClaimId>,
    pub delete_if_expired: Vec<ClaimId>,
    /// The token is part of the key, since a claim that expires and joins again keeps its id.
    pub grant: Vec<(ClaimId, Token)>,
    pub add: Vec<NewClaim<'a>>,
    pub read_claims: Vec<ClaimId>,
    pub read_queues: QueueReads<'a>,
    /// How many joins each name has that are not yet answered.
    pub joins: HashMap<&'a str, usize>,
}

/// What a request has read.
pub(crate) struct Snapshot<'a> {
    pub sent: Moment,
    /// False if the store has changed since the server check. The claims and queues then prove nothing.
    pub is_current: bool,
    /// The withdrawn claims, as they were just before the transaction.
    pub withdrawn: HashMap<ClaimId, Row>,
    pub claims: HashMap<ClaimId, Row>,
    pub queues: HashMap<&'a str, QueueHead>,
    /// For a claim directly behind an exclusive one of its own client, the token of that one.
    pub predecessors: HashMap<ClaimId, Token>,
}

/// Which replies tell what a transaction did, as indexes among the request's statements.
#[derive(Default)]
struct Transaction {
    /// How many stripes it locks. The reply `drawn` matches fewer if some have been lost.
    stripes: u64,
    drawn: Option<usize>,
}

impl<'a> Request<'a> {
    /// Reads the claim of an operation that has no answer yet.
    pub(crate) fn read_claim(&mut self, op: &'a Op) {
        self.read_claims.push(op.claim().id);
        if let Op::Join(claim) = op {
            *self.joins.entry(&claim.name).or_default() += 1;
        }
    }

    /// `may_grant` says whether the caller may tell a client that it has got a lock. The request then
    /// also asks about a restored dump and a restart, which would slow the others for nothing.
    pub(crate) async fn send(
        &self,
        connection: &mut PooledConnection<'_>,
        may_grant: bool,
        config: &Config,
    ) -> Result<Snapshot<'a>, Failure> {
        let mut sql = Statements::default();
        // All reads are outside the transaction, where a client that stops reading blocks nobody.
        let withdrawn = (!self.withdraw.is_empty()).then(|| {
            let these = id_in(self.withdraw.iter().map(|claim| &claim.id));
            sql.push(format!("SELECT {} FROM {BY_ID} WHERE {these}", row::columns(NOW)))
        });
        let transaction = self.push_transaction(&mut sql, &connection.server, config);
        // The client adds what is left of a lease to the time of sending. So the server counts it
        // from the transaction's start, or else the time of the commit would be taken off twice.
        let columns = row::columns(if transaction.is_some() { "@start" } else { NOW });
        let claims = (!self.read_claims.is_empty()).then(|| {
            // The join gives no row at all if the server check is out of date.
            let (these, is_current) = (id_in(&self.read_claims), &connection.server.is_current);
            sql.push(format!(
                "SELECT {columns} FROM fencelock_marker LEFT JOIN {BY_ID} ON {these} \
                 WHERE {is_current}"
            ))
        });
        let (scans, first_scan) = (self.read_queues.scans(), sql.0.len());
        sql.0.extend(scans.iter().map(|scan| scan.statement(&columns, config)));
        // A queue is read only if it may be contended, so a free name does not pay for this.
        let (contended, first_tail) =
            (self.joins.iter().filter(|(name, _)| self.read_queues.contains(name)), sql.0.len());
        sql.0.extend(
            contended
                .take(SMALL_BATCH)
                .map(|(name, &joins)| queue_tail::statement(name, joins, &columns, config)),
        );
        let tails = first_tail..sql.0.len();
        let creation = match may_grant && claims.is_some() {
            true => Some(sql.push(connection.creation_query().await?)),
            false => None,
        };

        let (replies, sent) = connection.request(&sql.0.join(";")).await?;
        let reply = |index: Option<usize>| replies.get(index?);
        let Transaction { stripes, drawn } = transaction.unwrap_or_default();
        if replies.len() != sql.0.len() {
            return Err(incomplete_reply());
        }
        let is_current = reply(drawn).is_none_or(|reply| reply.matched >= stripes)
            && reply(claims).is_none_or(|reply| !reply.rows.is_empty())
            && reply(creation).map_or(Ok(true), |reply| connection.server.is_same_table(reply))?;
        let mut queues = HashMap::default();
        for (scan, reply) in scans.iter().zip(replies.iter().skip(first_scan)) {
            scan.parse(reply, &mut queues)?;
        }
        let mut predecessors = HashMap::default();
        for tail in tails {
            queue_tail::find_predecessors(&parse_rows(reply(Some(tail)))?, &mut predecessors);
        }
        let by_id = |rows: Vec<Row>| rows.into_iter().map(|row| (row.id, row)).collect();
        let withdrawn = by_id(parse_rows(reply(withdrawn))?);
        Ok(Snapshot {
            sent,
            is_current,
            withdrawn,
            claims: by_id(parse_rows(reply(claims))?),
            queues,
            predecessors,
        })
    }

    /// Adds the request's writes to `sql`, if it has any.
    fn push_transaction(
        &self,
        sql: &mut Statements,
        server: &ServerCheck,
        config: &Config,
    ) -> Option<Transaction> {
        let changes = self.changes(server, config);
        if changes.is_empty() && self.add.is_empty() {
            return None;
        }
        sql.push(format!("SET @start = {NOW}, wait_timeout = {}", transaction_timeout(config)));
        sql.push("BEGIN".into());
        // The stripes are locked first. So a transaction that waits for one has locked no claim,
        // and cannot hold up a renewal.
        let stripes = self.add.iter().map(|new| stripes::of(config.prefix(), &new.claim.name));
        let (stripes, mut drawn): (BTreeSet<u32>, _) = (stripes.collect(), None);
        for statement in stripes::draw_tokens(&stripes, self.add.len()) {
            drawn = Some(sql.push(statement));
        }
        sql.0.extend(changes);
        sql.0.extend(stripes.first().map(|&stripe| insert::statement(&self.add, stripe, config)));
        sql.push("COMMIT".into());
        sql.push("SET wait_timeout = @idle_timeout".into());
        Some(Transaction { stripes: stripes.len() as u64, drawn })
    }

    /// The statements that change or delete existing claims.
    fn changes(&self, server: &ServerCheck, config: &Config) -> Vec<String> {
        let mut sql = Vec::new();
        // Only the form of DELETE for several tables takes an index hint.
        let delete = format!("DELETE fencelock_claims FROM {BY_ID}");
        if !self.withdraw.is_empty() {
            let these = id_in(self.withdraw.iter().map(|claim| &claim.id));
            sql.push(format!("{delete} WHERE {these}"));
            let names: BTreeSet<&str> = self.withdraw.iter().map(|claim| &*claim.name).collect();
            if names.len() <= SMALL_BATCH && server.epoch.check_pause(config).is_ok() {
                sql.extend(grant_successors(&names, &server.is_current, config));
            }
        }
        if !self.delete_if_expired.is_empty() {
            sql.push(format!("{delete} WHERE {} AND NOT {LIVE}", id_in(&self.delete_if_expired)));
        }
        if !self.renew.is_empty() {
            // A renewal that waited for a row lock has an old time, and must not undo a later one.
            let expiry = format!("GREATEST(expires_at, {})", after(config.lease()));
            sql.push(format!(
                "UPDATE {BY_ID} SET expires_at = {expiry} WHERE {} AND {LIVE} AND NOT revoked",
                id_in(&self.renew)
            ));
        }
        if !self.grant.is_empty() {
            let json = list(self.grant.iter().map(|(id, token)| format!(r#"["{id}",{token}]"#)));
            sql.push(grant(&format!("'[{json}]'")));
        }
        sql
    }
}

/// Grants the claim that is now first in each of these queues, whatever its mode.
///
/// So a hand-off takes one commit. A waiter that is not granted here records its own grant when it
/// is next checked, which takes a second commit.
fn grant_successors(names: &BTreeSet<&str>, is_current: &str, config: &Config) -> [String; 2] {
    let names = list(names.iter().map(|name| format!(r#""{}""#, Hex(name))));
    let first_claim = format!(
        "SELECT IF(granted_at IS NULL, CONCAT('[\"', HEX(id), '\",', token, ']'), NULL) \
         FROM {BY_NAME} WHERE prefix = {} AND name = UNHEX(n.hex) \
         ORDER BY prefix, name, token LIMIT 1",
        text(config.prefix()),
    );
    // As a part of the UPDATE, this search would lock every row that it looks at.
    let search = format!(
        "SELECT GROUP_CONCAT(({first_claim})) INTO @successors \
         FROM fencelock_marker, JSON_TABLE('[{names}]', '$[*]' COLUMNS ( \
           hex VARCHAR(2048) CHARACTER SET latin1 PATH '$')) n WHERE {is_current}"
    );
    [search, grant("CONCAT('[', CONVERT(@successors USING utf8mb4), ']')")]
}

/// Records grants. `json` is an SQL expression for an array of `[id, token]` pairs.
fn grant(json: &str) -> String {
    format!(
        "UPDATE JSON_TABLE({json}, '$[*]' COLUMNS ( \
           claim CHAR(32) CHARACTER SET latin1 PATH '$[0]', claim_token BIGINT PATH '$[1]')) g \
         STRAIGHT_JOIN {BY_ID} ON id = UNHEX(g.claim) \
         SET granted_at = {NOW} WHERE token = g.claim_token AND granted_at IS NULL"
    )
}

/// The claims in a reply, without the row of NULLs that an outer join gives if it finds none.
fn parse_rows(reply: Option<&Reply>) -> Result<Vec<Row>, sqlx::Error> {
    let rows = reply.iter().flat_map(|reply| &reply.rows);
    let claims = rows.filter(|row| !matches!(row.try_get_unchecked(0), Ok(None::<&[u8]>)));
    claims.map(Row::parse).collect()
}

#[derive(Default)]
struct Statements(Vec<String>);

impl Statements {
    /// Adds a statement, and returns the index that its reply will have.
    fn push(&mut self, statement: String) -> usize {
        self.0.push(statement);
        self.0.len() - 1
    }
}

//! Adds claims to the ends of their queues.
//!
//! The client decides from its last read of a queue which new claims are granted. If it has not
//! read the queue, it decides as if the queue were empty. The `INSERT` then checks, under the lock
//! of the name's stripe, that nobody has joined since. That somebody has left does no harm.

use lock_core::store::{Claim, Op};
use lock_core::{Config, Mode, Token};

use crate::queue_head::QueueHead;
use crate::row;
use crate::sql::{BY_NAME, Hex, NOW, after, list, text};

/// A transaction that has waited longer than this for its locks adds no claim.
///
/// The client gives up on a request after 2.5 s, and the server may go on waiting. A claim that was
/// added after that could follow its own withdrawal, and block its queue for a lease.
const LONGEST_WAIT: &str = "INTERVAL 2 SECOND";

pub(crate) struct NewClaim<'a> {
    pub claim: &'a Claim,
    /// The last token that the client saw in the queue.
    last_seen: Option<Token>,
    /// Whether the claim is granted, provided that nobody has joined since.
    is_granted: bool,
    /// Whether to leave the claim out if somebody has joined since.
    is_conditional: bool,
}

/// Decides which of one name's joins and tries the next request adds.
///
/// Those that it leaves out are decided again, on a read of the queue that shows the added ones.
pub(crate) fn plan<'a>(ops: &[&'a Op], head: Option<&QueueHead>) -> Vec<NewClaim<'a>> {
    // A try must not be added as a waiter, and the joins beside it must not overtake it.
    let is_conditional = ops.iter().any(|op| matches!(op, Op::Try(_)));
    let last_seen = head.and_then(QueueHead::last_token);
    // The modes in the queue, for as long as the client knows them all and nobody waits.
    let mut holders: Option<Vec<Mode>> = match head {
        Some(head) => head.is_complete.then(|| head.modes().collect()),
        None => Some(Vec::new()),
    };
    let (mut planned, mut semaphore) = (Vec::new(), None);
    for op in ops {
        let claim = op.claim();
        // The statement compares a semaphore's size only with the rows that are there already.
        if let Mode::Slots(slots) = claim.mode
            && *semaphore.get_or_insert(slots) != slots
        {
            break;
        }
        let is_granted = holders.as_ref().is_some_and(|modes| {
            Mode::granted(modes.iter().copied().chain([claim.mode])) > modes.len()
        });
        match (&mut holders, op) {
            (Some(modes), _) if is_granted => modes.push(claim.mode),
            (_, Op::Try(_)) => continue,
            _ => holders = None,
        }
        planned.push(NewClaim { claim, last_seen, is_granted, is_conditional });
    }
    planned
}

/// The statement that adds `claims` in order, with the tokens that were just drawn from `stripe`.
///
/// Each claim becomes a row of the table `n`. A claim whose id is stored already is skipped, so
/// that a join can be repeated.
pub(crate) fn statement(claims: &[NewClaim<'_>], stripe: u32, config: &Config) -> String {
    let (prefix, label) = (text(config.prefix()), text(config.label()));
    let queue = format!("FROM {BY_NAME} WHERE prefix = {prefix} AND name = UNHEX(n.hex)");
    let nobody_joined = format!("(SELECT 1 {queue} AND token > n.last_seen LIMIT 1) IS NULL");
    let mut conditions = format!("s.stripe = {stripe} AND {NOW} - {LONGEST_WAIT} < @start");
    if claims.iter().any(|new| new.is_conditional) {
        conditions += &format!(" AND (NOT n.conditional OR {nobody_joined})");
    }
    if claims.iter().any(|new| matches!(new.claim.mode, Mode::Slots(_))) {
        // All semaphore claims of a queue have the same size, so any one of them will do.
        let their_size = format!("(SELECT slots {queue} AND slots > 0 LIMIT 1)");
        conditions += &format!(" AND (n.mode <= 0 OR n.mode = IFNULL({their_size}, n.mode))");
    }
    let json = list(claims.iter().map(|new| {
        let (Claim { name, id, mode }, last_seen) = (new.claim, new.last_seen.map_or(0, i64::from));
        let (name, mode) = (Hex(&**name), row::slots(*mode));
        let (granted, conditional) = (u8::from(new.is_granted), u8::from(new.is_conditional));
        format!(r#"["{id}","{name}",{mode},{last_seen},{granted},{conditional}]"#)
    }));
    let (count, expiry) = (claims.len(), after(config.lease()));
    format!(
        "INSERT IGNORE INTO fencelock_claims \
           (prefix, name, token, id, label, slots, granted_at, expires_at) \
         SELECT {prefix}, UNHEX(n.hex), s.token - {count} + n.place, UNHEX(n.claim), \
           _utf8mb4 {label}, n.mode, IF(n.granted AND {nobody_joined}, {NOW}, NULL), {expiry} \
         FROM fencelock_stripes s, JSON_TABLE('[{json}]', '$[*]' COLUMNS ( \
           place FOR ORDINALITY, claim CHAR(32) CHARACTER SET latin1 PATH '$[0]', \
           hex VARCHAR(2048) CHARACTER SET latin1 PATH '$[1]', mode BIGINT PATH '$[2]', \
           last_seen BIGINT PATH '$[3]', granted INT PATH '$[4]', conditional INT PATH '$[5]')) n \
         WHERE {conditions}"
    )
}

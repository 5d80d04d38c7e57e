//! Adding claims.
//!
//! The client decides on a view of the queue, and the server checks under the stripe's lock that
//! nobody has joined since. That somebody has left does no harm: it never takes a grant away.

use lock_core::store::{Claim, Op};
use lock_core::{Config, Mode, Token};
use rustc_hash::FxHashMap;

use crate::front::Front;
use crate::row::{self, BY_NAME};
use crate::schema::stripe;
use crate::sql::{Hex, after, list, text};

/// A new claim, and what was decided for it on a view of its queue that may be out of date.
pub(crate) struct Addition<'a> {
    pub claim: &'a Claim,
    /// The last token in that view. The view holds if the queue has no later one.
    last: Option<Token>,
    /// Whether it is granted, if the view holds.
    is_granted: bool,
    /// Whether to leave it out unless the view holds.
    needs_view: bool,
}

/// Plays joins and tries against `fronts`, taking a queue that was not read to be empty.
pub(crate) fn additions<'a>(
    entrants: &[&'a Op],
    fronts: &FxHashMap<&str, Front>,
) -> Vec<Addition<'a>> {
    // For each name: its modes while all are granted, and whether it has a try.
    let mut queues: FxHashMap<&str, (Option<Vec<Mode>>, bool)> = FxHashMap::default();
    for op in entrants {
        let name = &*op.claim().name;
        let holders = || match fronts.get(name) {
            Some(front) => (front.rows.len() < front.window).then(|| front.modes().collect()),
            None => Some(Vec::new()),
        };
        queues.entry(name).or_insert_with(|| (holders(), false)).1 |= matches!(op, Op::Try(_));
    }
    let add = |op: &&'a Op| {
        let claim = op.claim();
        let (holders, has_try) = queues.get_mut(&*claim.name)?;
        let admits = |modes: &Vec<Mode>| {
            Mode::granted(modes.iter().copied().chain([claim.mode])) > modes.len()
        };
        let is_granted = holders.as_ref().is_some_and(admits);
        match (holders.as_mut(), op) {
            (Some(modes), _) if is_granted => modes.push(claim.mode),
            (_, Op::Try(_)) => return None,
            _ => *holders = None,
        }
        let last = fronts.get(&*claim.name).and_then(|front| Some(front.rows.last()?.token));
        Some(Addition { claim, last, is_granted, needs_view: *has_try })
    };
    entrants.iter().filter_map(add).collect()
}

/// Each stripe has advanced by one ticket per addition, and each takes its own among those.
pub(crate) fn insert(additions: &[Addition<'_>], config: &Config) -> String {
    let rows = additions.iter().zip((0..additions.len()).rev()).map(|(new, behind)| {
        let Claim { name, id, mode } = new.claim;
        format!(
            r#"["{id}","{}",{},{},{behind},{},{},{}]"#,
            Hex(&**name),
            row::slots(*mode),
            stripe(config.prefix(), name),
            new.last.map_or(0, i64::from),
            u8::from(new.is_granted),
            u8::from(new.needs_view),
        )
    });
    let prefix = text(config.prefix());
    let queue = format!("FROM {BY_NAME} WHERE prefix = {prefix} AND name = UNHEX(n.hex)");
    let view_holds = format!("(SELECT 1 {queue} AND token > n.last LIMIT 1) IS NULL");
    let mut conditions = String::new();
    if additions.iter().any(|new| new.needs_view) {
        conditions += &format!(" AND (NOT n.needs_view OR {view_holds})");
    }
    if additions.iter().any(|new| row::slots(new.claim.mode) > 0) {
        // A queue's semaphore claims all agree, so any one of them will do.
        let theirs = format!("(SELECT slots {queue} AND slots > 0 LIMIT 1)");
        conditions += &format!(" AND (n.mode <= 0 OR n.mode = IFNULL({theirs}, n.mode))");
    }
    format!(
        "INSERT IGNORE INTO fencelock_claims (prefix, name, token, id, label, slots, granted_at, expires_at) \
             SELECT {prefix}, UNHEX(n.hex), s.ticket - n.behind, UNHEX(n.claim), _utf8mb4 {}, n.mode, \
               IF(n.granted AND {view_holds}, UTC_TIMESTAMP(6), NULL), {} \
             FROM JSON_TABLE('[{}]', '$[*]' COLUMNS (\
               claim CHAR(32) CHARACTER SET latin1 PATH '$[0]', hex VARCHAR(2048) CHARACTER SET latin1 PATH '$[1]', \
               mode BIGINT PATH '$[2]', stripe INT PATH '$[3]', behind INT PATH '$[4]', \
               last BIGINT PATH '$[5]', granted INT PATH '$[6]', needs_view INT PATH '$[7]')) n \
             STRAIGHT_JOIN fencelock_stripes s FORCE INDEX (PRIMARY) WHERE s.stripe = n.stripe{conditions}",
        text(config.label()),
        after(config.lease()),
        list(rows),
    )
}

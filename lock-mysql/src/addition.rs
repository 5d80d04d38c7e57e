//! Adding claims.
//!
//! The client decides on a view of the queue, and the server checks under the stripe's lock that
//! nobody has joined since. That somebody has left does no harm: it never takes a grant away.

use std::fmt::{self, Display};

use foldhash::HashMap;
use lock_core::store::{Claim, Op};
use lock_core::{Config, Mode, Token};

use crate::front::Front;
use crate::marker::Epoch;
use crate::row::{self, BY_NAME, NOW};
use crate::sql::{Hex, after, list, text};

/// A new claim, and what was decided for it on a view of its queue that may be out of date.
#[derive(Clone, Copy)]
pub(crate) struct Addition<'a> {
    pub claim: &'a Claim,
    /// The last token in that view. The view holds if the queue has no later one.
    last: Option<Token>,
    /// Whether it is granted, if the view holds.
    pub is_granted: bool,
    /// Whether to leave it out unless the view holds.
    pub needs_view: bool,
}

/// Plays joins and tries against `fronts`, taking a queue that was not read to be empty.
pub(crate) fn additions<'a>(
    entrants: &[&'a Op],
    fronts: &HashMap<&str, Front>,
) -> Vec<Addition<'a>> {
    // For each name: its modes while all are granted, and whether it has a try.
    let mut queues: HashMap<&str, (Option<Vec<Mode>>, bool)> = HashMap::default();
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

/// The statement that adds claims, in order, with the tokens that were just drawn from `stripe`.
pub(crate) fn insert(additions: &[Addition<'_>], stripe: u32, config: &Config) -> String {
    let queue = queue(LISTED.name, config);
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
    let rows = additions.iter().map(|new| {
        let (last, flags) = (new.last.map_or(0, i64::from), [new.is_granted, new.needs_view]);
        format!("[{},{last},{}]", fields(new.claim), list(flags.map(u8::from)))
    });
    let source = format!(
        "JSON_TABLE('[{}]', '$[*]' COLUMNS ({FIELDS}, \
           last BIGINT PATH '$[3]', granted INT PATH '$[4]', needs_view INT PATH '$[5]')) n",
        list(rows)
    );
    let granted_at = format!("IF(n.granted AND {view_holds}, {NOW}, NULL)");
    let select = select(LISTED, additions.len(), &granted_at, config);
    format!("{select}, {source} WHERE s.stripe = {stripe}{conditions}")
}

/// Like [`insert`], but adds only claims whose queues are empty, and only during `epoch`.
///
/// So a count of the rows can tell that all are granted.
pub(crate) fn insert_granted(
    additions: &[Addition<'_>],
    stripe: u32,
    config: &Config,
    epoch: Epoch,
) -> String {
    let statement = |new: Columns<'_>, source: &str| {
        format!(
            "{}, fencelock_marker{source} WHERE s.stripe = {stripe} AND {} AND (SELECT 1 {} LIMIT 1) IS NULL",
            select(new, additions.len(), NOW, config),
            epoch.holds(),
            queue(new.name, config),
        )
    };
    // A lone claim is spared the temporary table.
    if let [Addition { claim: Claim { name, id, mode }, .. }] = additions {
        let (name, id, mode) = (text(&**name), format!("x'{id}'"), row::slots(*mode).to_string());
        return statement(Columns { place: "1", id: &id, name: &name, mode: &mode }, "");
    }
    let rows = additions.iter().map(|new| fmt::from_fn(|f| write!(f, "[{}]", fields(new.claim))));
    statement(LISTED, &format!(", JSON_TABLE('[{}]', '$[*]' COLUMNS ({FIELDS})) n", list(rows)))
}

/// The expressions that give a new claim.
#[derive(Clone, Copy)]
struct Columns<'a> {
    place: &'a str,
    id: &'a str,
    name: &'a str,
    mode: &'a str,
}

/// Those for a row of the table `n`.
const LISTED: Columns<'_> =
    Columns { place: "n.place", id: "UNHEX(n.claim)", name: "UNHEX(n.hex)", mode: "n.mode" };

/// The columns of `n` that [`fields`] fills.
const FIELDS: &str = "place FOR ORDINALITY, claim CHAR(32) CHARACTER SET latin1 PATH '$[0]', \
    hex VARCHAR(2048) CHARACTER SET latin1 PATH '$[1]', mode BIGINT PATH '$[2]'";

fn fields(Claim { name, id, mode }: &Claim) -> impl Display {
    fmt::from_fn(move |f| write!(f, r#""{id}","{}",{}"#, Hex(&**name), row::slots(*mode)))
}

fn select(new: Columns<'_>, count: usize, granted_at: &str, config: &Config) -> String {
    let Columns { place, id, name, mode } = new;
    format!(
        "INSERT IGNORE INTO fencelock_claims (prefix, name, token, id, label, slots, granted_at, expires_at) \
         SELECT {}, {name}, s.token - {count} + {place}, {id}, _utf8mb4 {}, {mode}, \
           {granted_at}, {} FROM fencelock_stripes s",
        text(config.prefix()),
        text(config.label()),
        after(config.lease()),
    )
}

fn queue(name: &str, config: &Config) -> String {
    format!("FROM {BY_NAME} WHERE prefix = {} AND name = {name}", text(config.prefix()))
}

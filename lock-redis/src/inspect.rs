//! Shows who holds what.

use std::time::Duration;

use lock_core::store::{Page, StoreError};
use lock_core::{Entry, Mode, Queue, Token};
use redis::Value;

use crate::client::{Calls, Client};
use crate::error::{parse, parse_script_reply, unexpected_reply};
use crate::info::Info;
use crate::script::INSPECT;
use crate::settings::Kind;

/// How many keys a page looks at. Its script then runs for a few milliseconds.
const PAGE: usize = 1000;

/// A claim as `lua/inspect.lua` gives it.
type Row = (Vec<u8>, String, i64, i64, i64, bool);

/// The queues of `names`, in any order.
pub(crate) async fn queues(client: &Client, names: &[&str]) -> Result<Vec<Queue>, StoreError> {
    let keys = &client.settings.keys;
    let groups = keys.by_slot(names.iter().map(|&name| (name, name)));
    let calls = Calls::<Vec<&str>> {
        script: &INSPECT,
        recheck_if_before: None,
        is_batch: false,
        arguments: &|call, slot, names, _| {
            call.arg(1 + 2 * names.len()).arg(keys.ledger(slot));
            names.iter().for_each(|name| _ = call.arg(keys.lock(name)));
            names.iter().for_each(|name| _ = call.arg(keys.queue(slot, name)));
        },
    };
    let mut queues = Vec::with_capacity(names.len());
    for (names, reply) in client.call_each(&groups, &calls).await {
        let answers: Vec<Vec<Value>> = parse_script_reply(reply?.value, &client.settings)?;
        for (name, rows) in names.iter().zip(answers) {
            let mut queue = Queue { name: (*name).into(), holders: vec![], waiters: vec![] };
            for row in rows {
                let entry = entry(parse(row)?)?;
                let holds = entry.held_for.is_some() || entry.is_foreign();
                if holds { &mut queue.holders } else { &mut queue.waiters }.push(entry);
            }
            queues.push(queue);
        }
    }
    Ok(queues)
}

/// One page of the held names. A cursor is `<part>:<that part's cursor>`.
///
/// The parts are the shards' lock keys. A single primary that evicts keys has one more, its ledger.
pub(crate) async fn page(client: &Client, prefix: &str, cursor: &str) -> Result<Page, StoreError> {
    let (part, cursor) = (cursor.split_once(':'))
        .and_then(|(part, cursor)| Some((part.parse::<usize>().ok()?, cursor)))
        .ok_or_else(|| StoreError::Unfit("the cursor is not from an earlier page".into()))?;
    let (keys, primaries) = (&client.settings.keys, client.topology.primaries().await?);
    let Some(primary) = primaries.get(part).or(primaries.first()) else {
        return Ok(Page::default());
    };
    let is_ledger = part >= primaries.len();
    let mut scan = redis::cmd(if is_ledger { "HSCAN" } else { "SCAN" });
    scan.arg(is_ledger.then(|| keys.ledger(0))).arg(cursor);
    scan.arg("MATCH").arg(keys.pattern(prefix)).arg("COUNT").arg(PAGE);
    let reply = primary.node.connection().await?.request(scan).await?;
    let (cursor, found): (u64, Vec<Vec<u8>>) = parse(reply)?;

    // `HSCAN` gives each field's value too.
    let lock_keys = found.iter().step_by(if is_ledger { 2 } else { 1 });
    let names: Vec<&str> = lock_keys.filter_map(|key| keys.name(key)).collect();
    let mut queues = queues(client, &names).await?;
    queues.retain(|queue| !queue.holders.is_empty());

    let check = primary.node.last_check.lock().clone();
    let evicts = check.is_some_and(|it| it.info.as_ref().and_then(Info::eviction_policy).is_some());
    let parts = primaries.len() + usize::from(evicts && client.settings.kind != Kind::Cluster);
    let part = part + usize::from(cursor == 0);
    Ok(Page { queues, next: (part < parts).then(|| format!("{part}:{cursor}")) })
}

fn entry((label, mode, token, held_for, lease_left, revoked): Row) -> Result<Entry, StoreError> {
    let span = |millis: i64| u64::try_from(millis).ok().map(Duration::from_millis);
    Ok(Entry {
        label: String::from_utf8_lossy(&label).into_owned(),
        mode: match mode.as_str() {
            "exclusive" => Mode::Exclusive,
            "shared" => Mode::Shared,
            slots => Mode::Slots(slots.parse().map_err(|_| unexpected_reply())?),
        },
        token: Token::try_from(token).ok(),
        held_for: span(held_for),
        lease_left: span(lease_left),
        revoked,
    })
}

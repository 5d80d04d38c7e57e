//! Shows who holds what.

use std::time::Duration;

use lock_core::store::{Page, StoreError};
use lock_core::{Entry, Mode, Queue, Token};
use redis::Value;

use crate::client::{Calls, Client};
use crate::error::{parse, parse_script_reply, unexpected_reply};
use crate::script::INSPECT;
use crate::settings::Kind;

/// How many keys a page looks at. Its script then runs for a few milliseconds.
const PAGE: usize = 1000;

/// A claim as `lua/inspect.lua` gives it.
type Row = (Vec<u8>, String, i64, i64, i64, bool);

/// The queues of `names`, in any order.
pub(crate) async fn queues(client: &Client, names: &[&str]) -> Result<Vec<Queue>, StoreError> {
    let keys = &client.settings.keys;
    let mut groups = keys.by_slot(names.iter().map(|&name| (name, name)));
    groups.retain(|(_, names)| !names.is_empty());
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
/// The parts are the shards' lock keys. Outside a Cluster the last part is the ledger, which also
/// has the names whose lock keys were evicted or deleted.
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
    let connection = primary.node.connection().await?;
    let (cursor, mut found): (u64, Vec<Vec<u8>>) = parse(connection.request(scan).await?)?;
    if is_ledger && !found.is_empty() {
        // `HSCAN` gives each field's value too.
        let lock_keys: Vec<Vec<u8>> = found.into_iter().step_by(2).collect();
        let mut read = redis::cmd("MGET");
        read.arg(&lock_keys);
        let values: Vec<Value> = parse(connection.request(read).await?)?;
        let missing = lock_keys.into_iter().zip(values).filter(|(_, value)| *value == Value::Nil);
        found = missing.map(|(key, _)| key).collect();
    }

    let names: Vec<&str> = found.iter().filter_map(|key| keys.name(key)).collect();
    let mut queues = queues(client, &names).await?;
    queues.retain(|queue| !queue.holders.is_empty());
    let parts = primaries.len() + usize::from(client.settings.kind != Kind::Cluster);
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

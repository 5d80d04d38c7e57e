//! Shows who holds what.

use std::time::Duration;

use lock_core::store::{Page, StoreError};
use lock_core::{Entry, Mode, Queue, Token};
use redis::Value;

use crate::client::{Calls, Client};
use crate::error::{parse, parse_script_reply, unexpected_reply};
use crate::scan::scan;
use crate::script::INSPECT;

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

/// One page of the held names.
pub(crate) async fn page(
    client: &Client,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<Page, StoreError> {
    let keys = &client.settings.keys;
    let (found, next) = scan(client, &keys.pattern(prefix), cursor).await?;
    let names: Vec<&str> = found.iter().filter_map(|key| keys.name(key)).collect();
    let mut queues = queues(client, &names).await?;
    queues.retain(|queue| !queue.holders.is_empty());
    Ok(Page { queues, next })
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

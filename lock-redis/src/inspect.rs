//! Shows who holds what.

use std::time::Duration;

use lock_core::store::{Page, StoreError};
use lock_core::{Entry, Mode, Queue, Token};
use redis::Value;

use crate::client::Client;
use crate::error::garbled;
use crate::node::Lane;
use crate::script::INSPECT;

/// How many keys a page looks at. Its script then runs for a few milliseconds.
const PAGE: usize = 1000;

/// A claim as `lua/inspect.lua` gives it.
type Row = (Vec<u8>, String, i64, i64, i64, bool);

impl Client {
    /// The queues of `names`, in any order.
    pub(crate) async fn queues(&self, names: &[&str]) -> Result<Vec<Queue>, StoreError> {
        let calls = self.keys.by_slot(names.iter().map(|&name| (name, name)));
        let replies = self
            .run(&INSPECT, Lane::Work, &calls, &|call, slot, names, _| {
                call.arg(2 * names.len());
                names.iter().for_each(|name| _ = call.arg(self.keys.lock(name)));
                names.iter().for_each(|name| _ = call.arg(self.keys.queue(slot, name)));
            })
            .await;
        let mut queues = Vec::with_capacity(names.len());
        for (names, reply) in replies {
            for (name, rows) in names.iter().zip(self.read::<Vec<Vec<Value>>>(reply?.value)?) {
                let mut queue = Queue { name: (*name).into(), holders: vec![], waiters: vec![] };
                for row in rows {
                    let entry = entry(self.read(row)?)?;
                    let holds = entry.held_for.is_some() || entry.is_foreign();
                    if holds { &mut queue.holders } else { &mut queue.waiters }.push(entry);
                }
                queues.push(queue);
            }
        }
        Ok(queues)
    }

    /// A cursor is `<position of the primary>:<its SCAN cursor>`.
    pub(crate) async fn page(&self, prefix: &str, cursor: &str) -> Result<Page, StoreError> {
        let (position, cursor) = (cursor.split_once(':'))
            .and_then(|(position, cursor)| Some((position.parse::<usize>().ok()?, cursor)))
            .ok_or_else(|| StoreError::Unfit("the cursor is not from an earlier page".into()))?;
        let primaries = self.topology.primaries().await?;
        let Some(node) = primaries.get(position) else { return Ok(Page::default()) };
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(self.keys.pattern(prefix)).arg("COUNT").arg(PAGE);
        let (cursor, keys): (u64, Vec<Vec<u8>>) = node.query(Lane::Work, &scan).await?;

        let names: Vec<&str> = keys.iter().filter_map(|key| self.keys.name(key)).collect();
        let mut queues = self.queues(&names).await?;
        queues.retain(|queue| !queue.holders.is_empty());
        let position = position + usize::from(cursor == 0);
        let next = (position < primaries.len()).then(|| format!("{position}:{cursor}"));
        Ok(Page { queues, next })
    }
}

fn entry((label, mode, ticket, held_for, lease_left, revoked): Row) -> Result<Entry, StoreError> {
    let span = |millis: i64| u64::try_from(millis).ok().map(Duration::from_millis);
    Ok(Entry {
        label: String::from_utf8_lossy(&label).into_owned(),
        mode: match mode.as_str() {
            "exclusive" => Mode::Exclusive,
            "shared" => Mode::Shared,
            slots => Mode::Slots(slots.parse().map_err(|_| garbled())?),
        },
        token: Token::try_from(ticket).ok(),
        held_for: span(held_for),
        lease_left: span(lease_left),
        revoked,
    })
}

//! `status` and `list` for people. The columns of free text come last where they can.

use std::time::Duration;

use fencelock::{Entry, Queue};

use crate::columns::align;
use crate::text::human;

pub(crate) fn status(queue: &Queue) -> String {
    if queue.holders.is_empty() && queue.waiters.is_empty() {
        return format!("lock {:?} is free\n", queue.name);
    }
    let holders = queue.holders.iter().map(|holder| (state(holder).into(), holder));
    let waiters = (1..).zip(&queue.waiters).map(|(n, waiter)| (format!("waits #{n}"), waiter));
    let rows = holders.chain(waiters).map(|(state, entry)| {
        let [mode, token, held, lease, label] = cells(entry);
        [state, mode, token, held, lease, label]
    });
    align(["STATE", "MODE", "TOKEN", "HELD", "LEASE", "LABEL"], rows)
}

pub(crate) fn list(queues: &[Queue]) -> String {
    let rows = queues.iter().flat_map(|queue| {
        queue.holders.iter().map(|holder| {
            let [mode, token, held, lease, label] = cells(holder);
            let (name, waiters) = (queue.name.clone(), queue.waiters.len().to_string());
            [name, state(holder).into(), mode, token, held, lease, waiters, label]
        })
    });
    align(["NAME", "STATE", "MODE", "TOKEN", "HELD", "LEASE", "WAITERS", "LABEL"], rows)
}

fn state(holder: &Entry) -> &'static str {
    if holder.revoked { "revoked" } else { "holds" }
}

fn cells(entry: &Entry) -> [String; 5] {
    let time = |span: Option<Duration>| span.map_or("-".into(), human);
    let token = entry.token.map_or("foreign".into(), |token| token.to_string());
    let label = entry.label.clone();
    [entry.mode.to_string(), token, time(entry.held_for), time(entry.lease_left), label]
}

//! `status` and `list` for people. The columns of free text come last where they can.

use std::time::Duration;

use fencelock::{ActiveCooldown, Entry, Queue};

use crate::columns::align;
use crate::show::Lock;
use crate::text::{human, looked_under};

pub(crate) fn status(Lock { queue, cooldown }: &Lock, prefix: &str) -> String {
    let (name, is_free) = (&queue.name, queue.holders.is_empty() && queue.waiters.is_empty());
    let mut text = if is_free { String::new() } else { claims(queue) };
    match cooldown {
        Some(cooldown) => text += &format!("lock {name:?} is {}\n", in_cooldown(cooldown)),
        None if is_free => text += &format!("lock {name:?} is free {}\n", looked_under(prefix)),
        None => {}
    }
    text
}

pub(crate) fn in_cooldown(cooldown: &ActiveCooldown) -> String {
    let (left, ago) = (human(cooldown.left), human(cooldown.ago));
    format!("in its cooldown for another {left}, after a run that ended {ago} ago")
}

fn claims(queue: &Queue) -> String {
    let holders = queue.holders.iter().map(|holder| (state(holder).into(), holder));
    let waiters = (1..).zip(&queue.waiters).map(|(n, waiter)| (format!("waits #{n}"), waiter));
    let rows = holders.chain(waiters).map(|(state, entry)| {
        let [mode, token, held, lease, label] = cells(entry);
        [state, mode, token, held, lease, label]
    });
    align(["STATE", "MODE", "TOKEN", "HELD", "LEASE", "LABEL"], rows)
}

pub(crate) fn list(found: &[Lock], prefix: &str) -> String {
    let tables = [
        found.iter().any(|lock| !lock.queue.holders.is_empty()).then(|| holders(found)),
        found.iter().any(|lock| lock.cooldown.is_some()).then(|| cooldowns(found)),
    ];
    match tables {
        [None, None] => {
            format!("no lock is held or in its cooldown {}\n", looked_under(prefix))
        }
        tables => tables.into_iter().flatten().collect::<Vec<_>>().join("\n"),
    }
}

fn cooldowns(found: &[Lock]) -> String {
    let cooldowns = found.iter().filter_map(|lock| lock.cooldown.as_ref());
    let rows = cooldowns
        .map(|it| [it.name.clone(), "cooldown".into(), human(it.left), human(it.ago) + " ago"]);
    align(["NAME", "STATE", "LEFT", "LAST RUN ENDED"], rows)
}

fn holders(found: &[Lock]) -> String {
    let rows = found.iter().flat_map(|Lock { queue, .. }| {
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

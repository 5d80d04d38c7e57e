//! `status` and `list` for programs. Scripts rely on these fields, so they are only ever added to.

use fencelock::{Entry, Mode, Token};
use serde::Serialize;

use crate::show;
use crate::text::is_hidden;

#[derive(Serialize)]
struct Lock<'a> {
    name: &'a str,
    holders: Vec<Claim<'a>>,
    waiters: Vec<Claim<'a>>,
    cooldown: Option<Cooldown>,
    prefix: &'a str,
}

#[derive(Serialize)]
struct Cooldown {
    left_ms: u128,
    ended_ago_ms: u128,
}

#[derive(Serialize)]
struct Claim<'a> {
    label: &'a str,
    mode: &'static str,
    slots: Option<u32>,
    token: Option<Token>,
    held_for_ms: Option<u128>,
    lease_left_ms: Option<u128>,
    revoked: bool,
    foreign: bool,
}

pub(crate) fn status(found: &show::Lock, prefix: &str) -> String {
    line(&lock(found, prefix))
}

pub(crate) fn list(found: &[show::Lock], prefix: &str) -> String {
    line(&found.iter().map(|found| lock(found, prefix)).collect::<Vec<_>>())
}

fn lock<'a>(show::Lock { queue, cooldown }: &'a show::Lock, prefix: &'a str) -> Lock<'a> {
    Lock {
        name: &queue.name,
        holders: queue.holders.iter().map(claim).collect(),
        waiters: queue.waiters.iter().map(claim).collect(),
        cooldown: cooldown.as_ref().map(|cooldown| Cooldown {
            left_ms: cooldown.left.as_millis(),
            ended_ago_ms: cooldown.ago.as_millis(),
        }),
        prefix,
    }
}

fn claim(entry: &Entry) -> Claim<'_> {
    let (mode, slots) = match entry.mode {
        Mode::Exclusive => ("exclusive", None),
        Mode::Shared => ("shared", None),
        Mode::Slots(slots) => ("slots", Some(slots)),
    };
    Claim {
        label: &entry.label,
        mode,
        slots,
        token: entry.token,
        held_for_ms: entry.held_for.map(|span| span.as_millis()),
        lease_left_ms: entry.lease_left.map(|span| span.as_millis()),
        revoked: entry.revoked,
        foreign: entry.is_foreign(),
    }
}

/// JSON need only escape the ASCII controls, and terminals obey others too.
fn line(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).unwrap_or_default();
    let mut line = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        if is_hidden(c) { line += &format!("\\u{:04x}", u32::from(c)) } else { line.push(c) }
    }
    line + "\n"
}

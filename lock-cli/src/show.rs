//! `fencelock status` and `fencelock list`, once or as they change.

use std::collections::BTreeMap;
use std::time::Duration;

use fencelock::{ActiveCooldown, Error, Health, Locks, Queue};
use tokio::time::sleep;

use crate::args::View;
use crate::exit::Exit;
use crate::output::{print, print_to_reader, say};
use crate::text::{escape, paused};
use crate::{json, screen, table};

const REFRESH: Duration = Duration::from_secs(1);

/// What to show.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Lock(&'a str),
    /// The locks whose names start with this.
    List(&'a str),
}

/// All that is known of one name.
#[derive(Clone, PartialEq)]
pub(crate) struct Lock {
    pub queue: Queue,
    pub cooldown: Option<ActiveCooldown>,
}

pub(crate) async fn show(locks: &Locks, subject: Subject<'_>, view: View) -> Result<(), Exit> {
    let prefix = locks.config().prefix();
    let render = |found: &[Lock]| match (subject, found, view.json) {
        (Subject::Lock(_), [lock], true) => json::status(lock, prefix),
        (Subject::Lock(_), [lock], false) => table::status(lock, prefix),
        (_, _, true) => json::list(found, prefix),
        (_, _, false) => table::list(found, prefix),
    };
    if !view.watch {
        let found = read(locks, subject).await?;
        // A lock that looks free may have commands waiting for the pause to end.
        if !view.json
            && let Health::Paused(left) = locks.health().await
        {
            say(paused(left));
        }
        return print(&render(&found));
    }
    let (redraws, mut last) = (!view.json && screen::can_redraw(&std::io::stdout()), None);
    loop {
        let found = match read(locks, subject).await {
            Err(error) if !error.is_retryable() => return Err(error.into()),
            found => found,
        };
        let state = Some(found.as_deref().ok().map(without_times));
        let has_changed = state != last;
        let gap = if view.json || last.is_none() { "" } else { "\n" };
        let text = match found {
            Ok(found) if redraws => screen::page(&render(&found)),
            Err(error) if redraws => screen::page(&escape(&error.to_string())),
            Ok(found) if has_changed => gap.to_owned() + &render(&found),
            Err(error) if has_changed => {
                say(error);
                String::new()
            }
            _ => String::new(),
        };
        if !print_to_reader(&text)? {
            return Ok(());
        }
        last = state;
        sleep(REFRESH).await;
    }
}

async fn read(locks: &Locks, subject: Subject<'_>) -> Result<Vec<Lock>, Error> {
    match subject {
        Subject::Lock(name) => {
            let queue = locks.inspect(name).await?;
            Ok(vec![Lock { queue, cooldown: unless_denied(locks.inspect_cooldown(name).await)? }])
        }
        Subject::List(start) => {
            let queues = locks.list(start).await?.into_iter();
            let mut found: BTreeMap<_, _> =
                queues.map(|queue| (queue.name.clone(), Lock { queue, cooldown: None })).collect();
            for cooldown in unless_denied(locks.list_cooldowns(start).await)? {
                let queue = Queue { name: cooldown.name.clone(), holders: vec![], waiters: vec![] };
                let lock =
                    found.entry(queue.name.clone()).or_insert(Lock { queue, cooldown: None });
                lock.cooldown = Some(cooldown);
            }
            Ok(found.into_values().collect())
        }
    }
}

/// A user who may only read ZooKeeper cannot learn its time, and should still see the holders.
fn unless_denied<T: Default>(cooldowns: Result<T, Error>) -> Result<T, Error> {
    static SAID: std::sync::Once = std::sync::Once::new();
    if let Err(error @ Error::Denied { .. }) = &cooldowns {
        SAID.call_once(|| say(format_args!("cooldowns are not shown: {error}")));
        return Ok(T::default());
    }
    cooldowns
}

/// The passing of time alone is no change.
fn without_times(found: &[Lock]) -> Vec<Lock> {
    let mut found = found.to_vec();
    for Lock { queue, cooldown } in &mut found {
        for entry in queue.holders.iter_mut().chain(&mut queue.waiters) {
            (entry.held_for, entry.lease_left) = (None, None);
        }
        if let Some(cooldown) = cooldown {
            (cooldown.ago, cooldown.left) = Default::default();
        }
    }
    found
}

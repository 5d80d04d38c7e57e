//! The line that a terminal shows during a wait.

use std::cell::Cell;
use std::io::{Write, stderr};
use std::time::{Duration, Instant};

use fencelock::{Health, Locks, Queue, Token};
use tokio::time::sleep;

use super::tree;
use crate::screen;
use crate::text::{escape, human, paused};

/// A shorter wait shows nothing.
const DELAY: Duration = Duration::from_millis(250);
const REFRESH: Duration = Duration::from_secs(1);

pub(super) struct Progress {
    since: Instant,
    wanted: Cell<bool>,
    shown: Cell<bool>,
}

impl Progress {
    pub(super) fn new() -> Self {
        let wanted = Cell::new(screen::can_redraw(&stderr()));
        Self { since: Instant::now(), wanted, shown: Cell::new(false) }
    }

    /// Keeps the line up to date, until [`end`](Self::end).
    pub(super) async fn show(&self, locks: &Locks, name: &str) {
        let (label, mut ours) = (locks.config().label(), None);
        sleep(DELAY).await;
        while self.wanted.get() {
            let mut state = match locks.inspect(name).await {
                Ok(queue) => describe(&queue, label, &mut ours),
                Err(error) => error.to_string(),
            };
            // A store in its pause takes no new claim.
            if ours.is_none()
                && let Health::Paused(left) = locks.health().await
            {
                state = paused(left);
            }
            if self.wanted.get() && is_in_foreground() {
                let waited = human(self.since.elapsed());
                draw(&escape(&format!("waiting {waited}: {state}")));
                self.shown.set(true);
            }
            sleep(REFRESH).await;
        }
    }

    /// Wipes the line for good.
    pub(super) fn end(&self) {
        self.wanted.set(false);
        if self.shown.take() && is_in_foreground() {
            draw("");
        }
    }
}

/// What matters most comes first, since a narrow window cuts the rest.
fn describe(queue: &Queue, label: &str, ours: &mut Option<Token>) -> String {
    // Others may have the same label, but the last of them at first sight is most likely this one.
    let waiters = &queue.waiters;
    let index = (waiters.iter().position(|waiter| ours.is_some() && waiter.token == *ours))
        .or_else(|| waiters.iter().rposition(|waiter| waiter.label == label));
    *ours = index.and_then(|index| waiters.get(index)?.token);
    let place = index.map_or("not yet".into(), |index| format!("#{}", index + 1));
    let Some((first, others)) = queue.holders.split_first() else {
        return "nobody holds it; a store pauses after a restart or failover".into();
    };
    let who = if first.is_foreign() { "another library" } else { &first.label };
    let age = first.held_for.map(|age| format!(" for {}", human(age))).unwrap_or_default();
    let more = Some(others.len()).filter(|&more| more > 0).map(|more| format!(", and {more} more"));
    format!("{place} in line, held by {who}{age}{}", more.unwrap_or_default())
}

/// A job in the background would draw over the prompt.
fn is_in_foreground() -> bool {
    let stat = tree::stat(rustix::process::getpid());
    stat.is_some_and(|stat| stat.foreground == stat.group || stat.foreground < 0)
}

fn draw(text: &str) {
    let _ = stderr().write_all(screen::line(text).as_bytes());
}

//! The line that a terminal shows during a wait.

use std::cell::Cell;
use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use fencelock::{Locks, Queue, Token};
use tokio::time::sleep;
use unicode_width::UnicodeWidthChar;

use super::tree;
use crate::text::{escape, human};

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
        let is_able = std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let wanted = Cell::new(is_able && stderr().is_terminal());
        Self { since: Instant::now(), wanted, shown: Cell::new(false) }
    }

    /// Keeps the line up to date, until [`end`](Self::end).
    pub(super) async fn show(&self, locks: &Locks, name: &str) {
        let (label, mut ours) = (locks.config().label(), None);
        sleep(DELAY).await;
        while self.wanted.get() {
            let state = match locks.inspect(name).await {
                Ok(queue) => describe(&queue, label, &mut ours),
                Err(error) => error.to_string(),
            };
            if self.wanted.get() && is_in_foreground() {
                let waited = human(self.since.elapsed());
                draw(&fit(&escape(&format!("waiting {waited}: {state}")), columns()));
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

/// A line that wraps cannot be drawn over, so it leaves room for the cursor and an echoed `^C`.
fn fit(line: &str, columns: usize) -> String {
    let mut width = 0;
    let fits = |c: &char| {
        width += c.width().unwrap_or(0);
        width + 3 <= columns
    };
    line.chars().take_while(fits).collect()
}

fn columns() -> usize {
    let size = rustix::termios::tcgetwinsize(stderr()).ok();
    size.map(|size| size.ws_col.into()).filter(|&columns| columns > 0).unwrap_or(80)
}

/// A job in the background would draw over the prompt.
fn is_in_foreground() -> bool {
    let stat = tree::stat(rustix::process::getpid());
    stat.is_some_and(|stat| stat.foreground == stat.group || stat.foreground < 0)
}

fn draw(line: &str) {
    let _ = stderr().write_all(format!("\r{line}\x1b[K").as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_leaves_three_columns_free() {
        assert_eq!([fit("ab鍵c", 6), fit("ab鍵c", 7), fit("ab鍵c", 8)], ["ab", "ab鍵", "ab鍵c"]);
    }
}

//! `status` and `list` for people. The columns of free text come last where they can.

use std::time::Duration;

use fencelock::{Entry, Queue};
use unicode_width::UnicodeWidthStr;

use crate::text::{escape, human};

/// A wider cell sticks out, so that one long name does not widen every row.
const WIDEST: usize = 48;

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

/// Escapes the cells, and lines them up under `head`.
pub(crate) fn align<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows = std::iter::once(head.map(String::from)).chain(rows);
    let rows: Vec<[String; N]> = rows.map(|row| row.map(|cell| escape(&cell))).collect();
    let mut widths = [0; N];
    for row in &rows {
        for (cell, width) in row.iter().zip(&mut widths) {
            *width = cell.width().clamp(*width, WIDEST);
        }
    }
    let mut table = String::new();
    for row in &rows {
        let mut gap = 0;
        for (cell, width) in row.iter().zip(widths) {
            table.extend(std::iter::repeat_n(' ', gap));
            table += cell;
            gap = width.saturating_sub(cell.width()) + 2;
        }
        table.push('\n');
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_their_width_on_screen() {
        let rows = [["鍵鍵鍵", "1"], ["\t", "2"]].map(|row| row.map(String::from));
        assert_eq!(align(["A", "B"], rows.into_iter()), "A       B\n鍵鍵鍵  1\n\\t      2\n");
    }
}

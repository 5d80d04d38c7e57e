//! Reads the last rows of a queue, to find the claim that each new one has joined behind.

use foldhash::HashMap;
use lock_core::store::ClaimId;
use lock_core::{Config, Mode, Token};

use crate::row::Row;
use crate::sql::{BY_NAME, text};

/// Other clients may have joined between the commit and the read.
const SPARE_ROWS: usize = 8;

/// The statement that reads a queue from its end, past the `joins` that have just been added.
pub(crate) fn statement(name: &str, joins: usize, columns: &str, config: &Config) -> String {
    format!(
        "SELECT {columns} FROM {BY_NAME} WHERE prefix = {} AND name = {} ORDER BY token DESC LIMIT {}",
        text(config.prefix()),
        text(name),
        joins + SPARE_ROWS,
    )
}

/// Notes each of those rows that directly follows an exclusive claim of its own client, with that claim's token.
pub(crate) fn find_predecessors(last_first: &[Row], found: &mut HashMap<ClaimId, Token>) {
    for [row, ahead] in last_first.array_windows() {
        if ahead.mode == Mode::Exclusive && ahead.id.has_same_client(row.id) {
            found.insert(row.id, ahead.token);
        }
    }
}

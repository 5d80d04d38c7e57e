//! The counters that tokens are drawn from.
//!
//! A transaction locks a name's stripe before it draws a token, so tokens commit in order.

use std::collections::BTreeSet;

use crate::sql::{MICROS, list};

/// Enough that lone claims of many clients seldom meet, and few enough for a batch to take all.
pub(crate) const STRIPES: u32 = 32;

/// FNV-1a. It is part of the stored format: all clients must pick the same stripe.
pub(crate) fn of(prefix: &str, name: &str) -> u32 {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = prefix.bytes().chain(name.bytes()).fold(0x811c_9dc5, step);
    (hash ^ (hash >> 16)) % STRIPES
}

/// The statements that lock `stripes` and draw `count` tokens, which rise above those of each.
///
/// Each stripe is left at the last of them, and the last statement's reply has it too.
pub(crate) fn draw(stripes: &BTreeSet<u32>, count: usize) -> Vec<String> {
    let (table, these) = ("fencelock_stripes FORCE INDEX (PRIMARY)", list(stripes));
    let raise = |top: &str| {
        format!(
            "UPDATE {table} SET token = LAST_INSERT_ID(GREATEST({top}, {MICROS}) + {count}) \
             WHERE stripe IN ({these})"
        )
    };
    match stripes.len() {
        0 => Vec::new(),
        1 => vec![raise("token")],
        _ => vec![
            format!(
                "SELECT MAX(token) INTO @top FROM {table} WHERE stripe IN ({these}) FOR UPDATE"
            ),
            raise("@top"),
        ],
    }
}

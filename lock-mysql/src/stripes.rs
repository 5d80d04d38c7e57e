//! The counters that tokens are drawn from. Each name hashes to one of them, its stripe.
//!
//! A transaction locks a name's stripe before it draws a token, so tokens commit in order.

use std::collections::BTreeSet;

use lock_core::Config;
pub(crate) use lock_sql::stripes::{STRIPES, of};

use crate::sql::{NOW_MICROS, list};

/// The statements that lock `stripes` and draw `count` tokens, higher than any stripe's last one.
///
/// They leave each stripe at the highest new token.
/// The last statement matches one row per stripe.
pub(crate) fn draw_tokens(stripes: &BTreeSet<u32>, count: usize) -> Vec<String> {
    let (table, these) = ("fencelock_stripes FORCE INDEX (PRIMARY)", list(stripes));
    let raise = |top: &str| {
        format!(
            "UPDATE {table} SET token = GREATEST({top}, {NOW_MICROS}) + {count} \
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

/// The statement that adds the stripes that are missing.
pub(crate) fn fill() -> String {
    let stripes = list((0..STRIPES).map(|stripe| format!("({stripe})")));
    format!("INSERT IGNORE INTO fencelock_stripes (stripe) VALUES {stripes}")
}

/// The statements that keep new tokens above those that a loss of data has erased.
///
/// The clock usually does that. If it is behind the stripes, as on a replica with a slow clock, they
/// skip as many tokens as `max_lease` has microseconds. Only the client that has `@written` the loss does so.
pub(crate) fn skip_lost_tokens(config: &Config) -> [String; 2] {
    [
        "SELECT MAX(token) INTO @top FROM fencelock_stripes".into(),
        format!(
            "UPDATE fencelock_stripes SET token = GREATEST(token, @top + {}) \
             WHERE @written > 0 AND @top > {NOW_MICROS}",
            config.max_lease().as_micros()
        ),
    ]
}

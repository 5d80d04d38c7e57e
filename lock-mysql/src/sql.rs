//! Pieces of SQL.
//!
//! A request has several statements, so it cannot have bound parameters. Text goes in as
//! hexadecimal digits, which mean the same under every character set and `sql_mode`.

use std::fmt;
use std::time::Duration;

use lock_core::store::ClaimId;
pub(crate) use lock_sql::encoding::{Hex, list};

/// The statements that create the four tables, for a program whose database user may not do so.
///
/// ```
/// assert_eq!(fencelock::mysql::DDL.matches("CREATE TABLE IF NOT EXISTS").count(), 4);
/// ```
pub const DDL: &str = include_str!("schema.sql");

/// The store's time at the start of the statement.
pub(crate) const NOW: &str = "UTC_TIMESTAMP(6)";

/// The same in microseconds since 1970.
pub(crate) const NOW_MICROS: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";

/// The condition that a claim or a stamp has not expired.
pub(crate) const LIVE: &str = "expires_at > UTC_TIMESTAMP(6)";

/// The table of claims, for a lookup by id. Without the hint the optimizer scans a small table,
/// and a write then waits for the rows of other clients.
pub(crate) const BY_ID: &str = "fencelock_claims FORCE INDEX (PRIMARY)";

/// The table of claims, for reading a queue.
pub(crate) const BY_NAME: &str = "fencelock_claims FORCE INDEX (queue)";

/// Longer spans are cut to this, so that a `DATETIME` holds their end.
const FOREVER: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

/// A binary string literal.
pub(crate) fn text(text: impl AsRef<[u8]>) -> String {
    format!("x'{}'", Hex(text))
}

/// The condition that a row of `fencelock_claims` is one of these claims.
pub(crate) fn id_in<'a>(ids: impl IntoIterator<Item = &'a ClaimId>) -> String {
    let literals = ids.into_iter().map(|id| fmt::from_fn(move |f| write!(f, "x'{id}'")));
    format!("id IN ({})", list(literals))
}

/// The store's time, `span` from now.
pub(crate) fn after(span: Duration) -> String {
    format!("UTC_TIMESTAMP(6) + INTERVAL {} MICROSECOND", span.min(FOREVER).as_micros())
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_text_becomes_digits_that_spell_it(name: String) {
            let digits: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
            assert_eq!(text(&name), format!("x'{digits}'"));
        }
    }
}

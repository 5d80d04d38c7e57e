//! Rows of `fencelock_claims` that are not claims, but keep a text in their `label`.
//!
//! They are in that table so that whatever erases the claims erases them too. Each prefix has room
//! for one. It never expires, and no lock has its name.

use lock_core::store::ClaimId;

use crate::sql::BY_NAME;

/// No UTF-8 text has this byte, and a listing of locks ends just before it.
pub(crate) const NAME: &str = "x'ff'";

pub(crate) const NEVER: &str = "'9999-01-01'";

/// The condition that a row is the reserved one of `prefix`, which is an SQL literal.
pub(crate) fn key(prefix: &str) -> String {
    format!("prefix = {prefix} AND name = {NAME} AND token = 0")
}

/// The `FROM` and `WHERE` that find the row.
pub(crate) fn find(prefix: &str) -> String {
    format!("FROM {BY_NAME} WHERE {}", key(prefix))
}

/// An expression for the row's text, which is `NULL` if the row is missing.
pub(crate) fn text(prefix: &str) -> String {
    format!("(SELECT CAST(label AS BINARY) {})", find(prefix))
}

/// What stands between `INSERT` and `FROM` in a statement that adds the row.
pub(crate) fn values(prefix: &str, text: &str) -> String {
    named_values(prefix, NAME, text)
}

/// Like [`values`], for a further row whose `name` starts with [`NAME`].
pub(crate) fn named_values(prefix: &str, name: &str, text: &str) -> String {
    format!(
        "INTO fencelock_claims (prefix, name, token, id, label, slots, expires_at) \
         SELECT {prefix}, {name}, 0, x'{}', {text}, 0, {NEVER}",
        ClaimId::random()
    )
}

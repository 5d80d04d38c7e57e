//! Short forms for what `diagnose` reports.

use lock_core::Finding;

/// A fact that needs no change.
pub fn fine(topic: &'static str, found: &str) -> Finding {
    Finding { topic, found: found.into(), fix: None }
}

/// A fault, with its fix.
pub fn wrong(topic: &'static str, found: &str, fix: &str) -> Finding {
    Finding { fix: Some(fix.into()), ..fine(topic, found) }
}

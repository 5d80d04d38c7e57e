//! How a backend reports a failure.

use std::time::Duration;

/// Why the store gave no answer. The text names the cause and the fix, and never a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The request may or may not have taken effect. It is worth repeating.
    #[error("{0}")]
    Unavailable(String),
    /// The store may have lost a grant, so it makes none for this much longer.
    #[error("it may have lost data in a restart or failover, so it grants nothing for another {:.1} s", .0.as_secs_f64())]
    Paused(Duration),
    /// The server is up, but takes no more connections. The client waits for one to become free.
    #[error("{0}")]
    Overloaded(String),
    /// The password is wrong, or a right is missing.
    #[error("{0}")]
    Denied(String),
    /// The store's settings, or the client's, rule out safe locks.
    #[error("{0}")]
    Unfit(String),
    /// The store has no room for another claim.
    #[error("{0}")]
    Full(String),
}

impl StoreError {
    /// Whether the same request is likely to work soon.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Paused(_) | Self::Overloaded(_))
    }
}

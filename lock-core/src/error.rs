//! What can go wrong.

use std::time::Duration;

use crate::store::StoreError;

/// Why a call failed. No variant shows a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The timeout ran out, and the store confirmed that someone else has the lock.
    #[error("lock {name:?} was still busy after {waited:?}")]
    TimedOut {
        /// The lock's name.
        name: String,
        /// The timeout.
        waited: Duration,
    },
    /// The store cannot tell who has the lock.
    #[error("{store} is unavailable: {cause}")]
    Unavailable {
        /// The store's address.
        store: String,
        /// What went wrong last.
        cause: String,
    },
    /// The lock was held, and can no longer be trusted.
    #[error("lock {name:?} was lost: {cause}")]
    Lost {
        /// The lock's name.
        name: String,
        /// How it was lost.
        cause: Loss,
    },
    /// The client was closed, or the runtime that it ran on has ended.
    #[error("the lock client is closed")]
    Closed,
    /// A URL, an option or a setting of the store is wrong.
    #[error("bad configuration: {0}")]
    Config(String),
    /// The name is empty or too long.
    #[error("bad lock name: {0}")]
    Name(String),
    /// The password is wrong, or a right is missing.
    #[error("{store} denied access: {cause}")]
    Denied {
        /// The store's address.
        store: String,
        /// What the store said.
        cause: String,
    },
    /// The name is in use in a mode that contradicts this call's.
    #[error("lock {name:?} is in use in another way: {cause}")]
    Mismatch {
        /// The lock's name.
        name: String,
        /// The two modes.
        cause: String,
    },
    /// The client or the store has no room for another claim.
    #[error("no room for another claim on {store}: {cause}")]
    Full {
        /// The store's address.
        store: String,
        /// The limit that was reached.
        cause: String,
    },
}

/// How a lock was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// The store was out of reach, or this process was paused.
    #[error("its lease ran out before it could be renewed")]
    Expired,
    /// The store expired the claim, or forgot it.
    #[error("the store no longer has it")]
    Gone,
    /// A waiter took it over, or an operator broke it.
    #[error("it was revoked")]
    Revoked,
    /// It was held for as long as `max_hold` allows.
    #[error("it reached its max_hold")]
    MaxHold,
    /// The client was closed, or the runtime that it ran on has ended.
    #[error("its client was closed")]
    Closed,
    /// Its guard was released or dropped.
    #[error("it was released")]
    Released,
}

impl StoreError {
    /// The error for users, given the store's address.
    pub(crate) fn at(&self, store: &str) -> Error {
        let (store, cause) = (store.to_owned(), self.to_string());
        match self {
            Self::Unavailable(_) | Self::Paused(_) | Self::Overloaded(_) => {
                Error::Unavailable { store, cause }
            }
            Self::Denied(_) => Error::Denied { store, cause },
            Self::Unfit(_) => Error::Config(format!("{store}: {cause}")),
            Self::Full(_) => Error::Full { store, cause },
        }
    }
}

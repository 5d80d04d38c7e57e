//! What can go wrong.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::time::Duration;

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
    #[non_exhaustive]
    Unavailable {
        /// The store's address.
        store: String,
        /// What went wrong last.
        cause: String,
        /// The rest of the store's pause, if that is the cause.
        retry_after: Option<Duration>,
    },
    /// The lock was held, and can no longer be trusted.
    #[error("lock {name:?} was lost: {cause}")]
    Lost {
        /// The lock's name.
        name: String,
        /// How it was lost.
        cause: Loss,
    },
    /// This caller of `single_flight` waited for others to load the value, and their loads failed.
    #[error(
        "the value for lock {name:?} could not be loaded; the callers that tried have the cause"
    )]
    #[non_exhaustive]
    LoadFailed {
        /// The lock's name.
        name: String,
    },
    /// The client was closed.
    #[error("the lock client is closed")]
    Closed,
    /// The client was made before a `fork`, and this is the child.
    #[error("the lock client belongs to the parent process; connect again after a fork")]
    Forked,
    /// fencelock or its backend has a bug.
    ///
    /// If the panic was in the work on claims, all of the client's locks are lost and it is closed.
    #[error("the lock client of {store} panicked: {message}")]
    Panicked {
        /// The store's address.
        store: String,
        /// The panic's message.
        message: String,
    },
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

impl Error {
    /// Whether the same call may succeed later, with no change to the program or its set-up.
    ///
    /// After [`Error::Lost`], a part of the work may have been done already.
    ///
    /// ```
    /// # fencelock::doctest(async |locks| {
    /// let _holder = locks.lock("report").await?;
    /// let error = locks.lock("report").timeout(std::time::Duration::ZERO).await.unwrap_err();
    /// assert!(error.is_retryable());
    /// tokio::time::sleep(error.retry_after().unwrap_or(std::time::Duration::from_millis(10))).await;
    /// # Ok(()) });
    /// ```
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::TimedOut { .. }
            | Self::Unavailable { .. }
            | Self::LoadFailed { .. }
            | Self::Full { .. } => true,
            Self::Lost { cause, .. } => {
                !matches!(cause, Loss::Closed | Loss::Forked | Loss::Panicked)
            }
            Self::Closed
            | Self::Forked
            | Self::Panicked { .. }
            | Self::Config(_)
            | Self::Name(_)
            | Self::Denied { .. }
            | Self::Mismatch { .. } => false,
        }
    }

    /// How long a retry is sure to fail, if that is known. It is the rest of the store's pause.
    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Unavailable { retry_after, .. } = self { *retry_after } else { None }
    }

    pub(crate) fn panicked(store: String, panic: &(dyn Any + Send)) -> Self {
        let literal = || panic.downcast_ref::<&str>().map(|&message| message.to_owned());
        let message = panic.downcast_ref::<String>().cloned().or_else(literal).unwrap_or_default();
        Self::Panicked { store, message }
    }
}

/// The original error is kept inside, where `io::Error::downcast` finds it.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::TimedOut { .. } => ErrorKind::TimedOut,
            Error::Unavailable { .. } | Error::Closed | Error::Forked => ErrorKind::NotConnected,
            Error::Config(_) | Error::Name(_) | Error::Mismatch { .. } => ErrorKind::InvalidInput,
            Error::Denied { .. } => ErrorKind::PermissionDenied,
            Error::Full { .. } => ErrorKind::QuotaExceeded,
            // `Interrupted` would suit a loss, but much code repeats a call on that without a word.
            Error::Lost { .. } | Error::LoadFailed { .. } | Error::Panicked { .. } => {
                ErrorKind::Other
            }
        };
        Self::new(kind, error)
    }
}

/// It becomes `sqlx::Error::Io`, so that work that returns `sqlx::Result` suits every recipe.
#[cfg(feature = "sqlx")]
impl From<Error> for sqlx::Error {
    fn from(error: Error) -> Self {
        Self::Io(error.into())
    }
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
    /// The client was closed.
    #[error("its client was closed")]
    Closed,
    /// The guard was inherited through a `fork`. The parent process still has the lock.
    #[error("it belongs to the parent process")]
    Forked,
    /// The client ended with [`Error::Panicked`].
    #[error("its client panicked")]
    Panicked,
    /// Its guard was released or dropped.
    #[error("it was released")]
    Released,
}

/// Why the store gave no answer. The text names the cause and the fix, and never a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The request may or may not have taken effect. It is worth repeating.
    #[error("{0}")]
    Unavailable(String),
    /// The store may have lost a grant, so it makes none for this much longer.
    #[error(
        "it is new to this prefix, or has restarted, failed over or been emptied, so it grants \
         nothing for another {:.1} s, until every earlier lock has expired; in development, \
         safety=relaxed in the URL skips this pause",
        .0.as_secs_f64()
    )]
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

    /// The error for users, given the store's address.
    pub(crate) fn at(&self, store: &str) -> Error {
        let (store, cause) = (store.to_owned(), self.to_string());
        match self {
            Self::Unavailable(_) | Self::Overloaded(_) => {
                Error::Unavailable { store, cause, retry_after: None }
            }
            Self::Paused(left) => Error::Unavailable { store, cause, retry_after: Some(*left) },
            Self::Denied(_) => Error::Denied { store, cause },
            Self::Unfit(_) => Error::Config(format!("{store}: {cause}")),
            Self::Full(_) => Error::Full { store, cause },
        }
    }
}

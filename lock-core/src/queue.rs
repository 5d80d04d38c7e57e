//! What a store shows of its locks.

use std::time::Duration;

use crate::{Mode, Token};

/// A name's holders and waiters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queue {
    /// The lock's name.
    pub name: String,
    /// The claims that are granted, oldest first.
    pub holders: Vec<Entry>,
    /// The claims that wait, in the order in which they will be served.
    pub waiters: Vec<Entry>,
}

impl Queue {
    /// The first holder that is not revoked.
    pub(crate) fn into_leader(self) -> Option<Entry> {
        self.holders.into_iter().find(|holder| !holder.revoked)
    }
}

/// One claim in a [`Queue`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its client's `label` option. Anyone can write it, so escape it before you display it.
    pub label: String,
    /// Which claims it can be granted beside.
    pub mode: Mode,
    /// The token that it has or will get. A foreign claim has none.
    pub token: Option<Token>,
    /// The time since it was granted, by the store's clock, if the store knows it.
    pub held_for: Option<Duration>,
    /// The longest that it stays if it is not renewed, if the store knows it.
    pub lease_left: Option<Duration>,
    /// Whether its holder has been asked to let go.
    pub revoked: bool,
}

impl Entry {
    /// Whether another library made this claim.
    pub fn is_foreign(&self) -> bool {
        self.token.is_none()
    }
}

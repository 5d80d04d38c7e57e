//! Stamps, which record that a run has succeeded.

use std::time::Duration;

use crate::error::StoreError;

/// A stamp that the store still keeps. Its times are by the store's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The name that was stamped.
    pub name: String,
    /// The time since the stamp was made.
    pub age: Duration,
    /// The time until the store drops it.
    pub left: Duration,
}

/// Part of a listing of stamps.
#[derive(Clone, Debug, Default)]
pub struct StampPage {
    /// Any number of stamps, even none. A name may come again on a later page.
    pub stamps: Vec<Stamp>,
    /// The cursor for the next page, unless this is the last.
    pub next: Option<String>,
}

pub(super) fn cannot_be_shown() -> StoreError {
    StoreError::Unfit(
        "its backend cannot show cooldowns; it must implement inspect_stamp and list_stamps".into(),
    )
}

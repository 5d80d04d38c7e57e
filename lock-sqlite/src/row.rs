//! A row of the table `claims`.
//!
//! Rows travel to and from SQLite as one JSON array, so that a batch of any size takes the same few
//! prepared statements. Each statement costs a round trip to the driver's thread.

use std::sync::Arc;

use lock_core::store::StoredClaim;
use lock_core::{Mode, Token};
use serde::{Deserialize, Serialize};

use crate::clock::{duration, micros};
use crate::failure::{Failure, Result};

/// The fields are in the order in which `load.sql` gives them.
#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    pub token: Token,
    pub name: String,
    id: String,
    /// 0 is exclusive, -1 is shared, and any other is a number of slots.
    mode: i64,
    label: String,
    expires_at: i64,
    granted_at: Option<i64>,
    revoked: u8,
}

impl Row {
    pub(crate) fn new(name: &str, claim: &StoredClaim) -> Self {
        Self {
            token: claim.token,
            name: name.into(),
            id: claim.id.to_string(),
            mode: match claim.mode {
                Mode::Exclusive => 0,
                Mode::Shared => -1,
                Mode::Slots(slots) => slots.into(),
            },
            label: claim.label.to_string(),
            expires_at: micros(claim.expires_at),
            granted_at: claim.granted_at.map(micros),
            revoked: claim.revoked.into(),
        }
    }

    pub(crate) fn claim(&self) -> Result<StoredClaim> {
        Ok(StoredClaim {
            id: self.id.parse().map_err(Failure::damaged)?,
            mode: match self.mode {
                0 => Mode::Exclusive,
                -1 => Mode::Shared,
                slots => Mode::Slots(slots.try_into().map_err(Failure::damaged)?),
            },
            token: self.token,
            label: Arc::from(&*self.label),
            client: 0,
            expires_at: duration(self.expires_at),
            granted_at: self.granted_at.map(duration),
            revoked: self.revoked != 0,
        })
    }
}

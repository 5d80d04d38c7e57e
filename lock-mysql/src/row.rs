//! A claim as its table has it.

use std::time::Duration;

use lock_core::store::ClaimId;
use lock_core::{Mode, Token};
use sqlx::Row as _;
use sqlx::mysql::MySqlRow;

use crate::session::Reply;

/// The store's time at the start of the statement.
pub(crate) const NOW: &str = "UTC_TIMESTAMP(6)";

/// Left to itself the optimizer scans a small table, and a write then waits for others' rows.
pub(crate) const BY_ID: &str = "fencelock_claims FORCE INDEX (PRIMARY)";
pub(crate) const BY_NAME: &str = "fencelock_claims FORCE INDEX (queue)";

pub(crate) const LIVE: &str = "expires_at > UTC_TIMESTAMP(6)";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub id: ClaimId,
    pub token: Token,
    pub mode: Mode,
    pub is_revoked: bool,
    /// Whether its grant is on record. A claim can be granted before it is.
    pub is_recorded: bool,
    /// Zero once it has expired.
    pub lease_left: Duration,
}

impl Row {
    pub(crate) fn parse(row: &MySqlRow) -> Result<Self, sqlx::Error> {
        Ok(Self {
            id: id(row)?,
            token: Token::try_from(row.try_get_unchecked::<i64, _>(1)?)
                .map_err(sqlx::Error::decode)?,
            mode: mode(row.try_get_unchecked(2)?),
            is_revoked: row.try_get_unchecked(3)?,
            is_recorded: row.try_get_unchecked(4)?,
            lease_left: span(row.try_get_unchecked(5)?),
        })
    }

    /// The reply's claims, less the empty row that an outer join gives for none.
    pub(crate) fn all(reply: &Reply) -> Result<Vec<Self>, sqlx::Error> {
        let is_claim = |row: &&MySqlRow| !matches!(row.try_get_unchecked(0), Ok(None::<&[u8]>));
        reply.rows.iter().filter(is_claim).map(Self::parse).collect()
    }

    pub(crate) fn is_expired(&self) -> bool {
        self.lease_left.is_zero()
    }
}

/// The columns that [`Row::parse`] reads, with the lease that was left at `time`.
pub(crate) fn columns(time: &str) -> String {
    format!(
        "id, token, slots, revoked, granted_at IS NOT NULL AS recorded, \
         TIMESTAMPDIFF(MICROSECOND, {time}, expires_at) AS lease"
    )
}

/// The id in the row's first column.
pub(crate) fn id(row: &MySqlRow) -> Result<ClaimId, sqlx::Error> {
    let bytes: &[u8] = row.try_get_unchecked(0)?;
    Ok(ClaimId(u128::from_be_bytes(bytes.try_into().map_err(sqlx::Error::decode)?)))
}

pub(crate) fn span(micros: i64) -> Duration {
    Duration::from_micros(micros.try_into().unwrap_or(0))
}

/// A mode as the `slots` column has it.
pub(crate) fn slots(mode: Mode) -> i64 {
    match mode {
        Mode::Exclusive => 0,
        Mode::Shared => -1,
        Mode::Slots(slots) => slots.into(),
    }
}

fn mode(slots: i64) -> Mode {
    match u32::try_from(slots) {
        Ok(0) => Mode::Exclusive,
        Ok(slots) => Mode::Slots(slots),
        Err(_) => Mode::Shared,
    }
}

/// Deletes the claims that meet `condition`.
pub(crate) fn delete(condition: &str) -> String {
    // Only the form for several tables takes an index hint.
    format!("DELETE fencelock_claims FROM {BY_ID} WHERE {condition}")
}

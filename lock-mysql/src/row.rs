//! A row of `fencelock_claims`.

use std::time::Duration;

use lock_core::store::ClaimId;
use lock_core::{Mode, Token};
use lock_sql::encoding::mode;
pub(crate) use lock_sql::encoding::slots;
use sqlx::Row as _;
use sqlx::mysql::MySqlRow;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub id: ClaimId,
    pub token: Token,
    pub mode: Mode,
    pub is_revoked: bool,
    /// Whether its grant is recorded. A claim can be at the head of its queue before that.
    pub is_granted: bool,
    /// Zero once it has expired.
    pub lease_left: Duration,
}

impl Row {
    pub(crate) fn parse(row: &MySqlRow) -> Result<Self, sqlx::Error> {
        let id: &[u8] = row.try_get_unchecked(0)?;
        Ok(Self {
            id: ClaimId(u128::from_be_bytes(id.try_into().map_err(sqlx::Error::decode)?)),
            token: Token::try_from(row.try_get_unchecked::<i64, _>(1)?)
                .map_err(sqlx::Error::decode)?,
            mode: mode(row.try_get_unchecked(2)?),
            is_revoked: row.try_get_unchecked(3)?,
            is_granted: row.try_get_unchecked(4)?,
            lease_left: span(row.try_get_unchecked(5)?),
        })
    }

    pub(crate) fn is_expired(&self) -> bool {
        self.lease_left.is_zero()
    }
}

/// The columns that [`Row::parse`] reads, with the lease that was left at `time`.
pub(crate) fn columns(time: &str) -> String {
    format!(
        "id, token, slots, revoked, granted_at IS NOT NULL AS granted, \
         TIMESTAMPDIFF(MICROSECOND, {time}, expires_at) AS lease"
    )
}

/// The lock's name, in a row that has it directly after [`columns`].
pub(crate) fn name(row: &MySqlRow) -> &[u8] {
    row.try_get_unchecked(6).unwrap_or_default()
}

/// A number of microseconds from the server. A negative one becomes zero.
pub(crate) fn span(micros: i64) -> Duration {
    Duration::from_micros(micros.try_into().unwrap_or(0))
}

//! What the first rows of a queue say about a claim. Reading no more keeps long queues cheap.

use lock_core::store::{ClaimId, State};
use lock_core::{Mode, Token};

use crate::row::Row;

/// The first rows of one queue, as one statement read them.
pub(crate) struct QueueHead {
    pub rows: Vec<Row>,
    /// Whether the queue has no other rows.
    pub is_complete: bool,
    /// How many of the rows the admission rule grants.
    granted: usize,
}

/// Where a claim is in its queue.
#[derive(Debug, PartialEq)]
pub(crate) enum Position {
    Granted,
    /// At least this many claims must leave before it is granted.
    Waiting(u32),
    /// That depends on rows that were not read.
    Unknown,
}

/// Whether a new claim may be added to a queue.
#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    Allowed,
    Refused(State),
    /// That depends on rows that were not read.
    Unknown,
}

impl QueueHead {
    pub(crate) fn new(rows: Vec<Row>, is_complete: bool) -> Self {
        let granted = Mode::granted(rows.iter().map(|row| row.mode));
        Self { rows, is_complete, granted }
    }

    pub(crate) fn modes(&self) -> impl Iterator<Item = Mode> {
        self.rows.iter().map(|row| row.mode)
    }

    pub(crate) fn expired(&self) -> impl Iterator<Item = ClaimId> {
        self.rows.iter().filter(|row| row.is_expired()).map(|row| row.id)
    }

    pub(crate) fn position(&self, claim: &Row) -> Position {
        let ahead = match self.rows.binary_search_by_key(&claim.token, |row| row.token) {
            Ok(index) if index < self.granted => return Position::Granted,
            Ok(index) => index,
            Err(index) if index == self.rows.len() && !self.would_grant(claim.mode) => index,
            Err(_) => return Position::Unknown,
        };
        let other_modes = self.modes().take(ahead).filter(|&mode| mode != claim.mode).count();
        let must_leave = other_modes.max((ahead + 1).saturating_sub(claim.mode.capacity()));
        Position::Waiting(u32::try_from(must_leave).unwrap_or(u32::MAX))
    }

    pub(crate) fn admission(&self, mode: Mode, may_wait: bool) -> Admission {
        if let Some(theirs) = mode.mismatch(self.modes()) {
            return Admission::Refused(State::Mismatch(theirs));
        }
        let is_semaphore = |mode: Mode| matches!(mode, Mode::Slots(_));
        if is_semaphore(mode) && !self.is_complete && !self.modes().any(is_semaphore) {
            Admission::Unknown
        } else if may_wait {
            Admission::Allowed
        } else if !self.would_grant(mode) {
            Admission::Refused(State::Busy)
        } else if self.is_complete {
            Admission::Allowed
        } else {
            Admission::Unknown
        }
    }

    pub(crate) fn last_token(&self) -> Option<Token> {
        self.rows.last().map(|row| row.token)
    }

    /// Whether a claim directly behind these rows would be granted.
    fn would_grant(&self, mode: Mode) -> bool {
        Mode::granted(self.modes().chain([mode])) > self.rows.len()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    fn mode() -> impl Strategy<Value = Mode> {
        prop::sample::select(vec![Mode::Exclusive, Mode::Shared, Mode::Shared, Mode::Slots(3)])
    }

    fn queue() -> impl Strategy<Value = Vec<Row>> {
        let row = |(mode, number): (Mode, u64)| Row {
            id: ClaimId(number.into()),
            token: number.try_into().unwrap(),
            mode,
            is_revoked: false,
            is_granted: false,
            lease_left: Duration::from_secs(1),
        };
        let runs = prop::collection::vec((mode(), 1..5_usize), 0..4);
        runs.prop_map(move |runs| {
            let modes = runs.into_iter().flat_map(|(mode, count)| vec![mode; count]);
            modes.zip(1..).map(row).collect()
        })
    }

    proptest! {
        #[test]
        fn the_first_rows_agree_with_the_whole_queue_or_say_nothing(
            rows in queue(), limit in 0..8_usize, mode in prop_oneof![mode(), Just(Mode::Slots(2))], may_wait: bool,
        ) {
            let part = QueueHead::new(rows.iter().copied().take(limit).collect(), rows.len() < limit);
            let granted = Mode::granted(rows.iter().map(|row| row.mode));
            for (index, row) in rows.iter().enumerate() {
                match part.position(row) {
                    Position::Granted => assert!(index < granted),
                    Position::Waiting(ahead) => assert!(index >= granted && ahead > 0),
                    Position::Unknown => assert!(index >= limit),
                }
            }
            let whole = QueueHead::new(rows, true).admission(mode, may_wait);
            assert_ne!(whole, Admission::Unknown);
            assert!([whole, Admission::Unknown].contains(&part.admission(mode, may_wait)));
        }
    }
}

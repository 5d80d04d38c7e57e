//! What the first rows of a queue say about a claim.

use std::time::Duration;

use lock_core::store::{ClaimId, State};
use lock_core::{Mode, Token};

use crate::row::Row;

/// The start of a queue, in one snapshot. Reading no more keeps long queues cheap.
pub(crate) struct Front {
    pub rows: Vec<Row>,
    /// How many rows were asked for.
    pub window: usize,
    granted: usize,
    /// When the first of the blockers expires.
    pub recheck: Option<Duration>,
}

/// Whether a new claim may be added.
#[derive(Debug, PartialEq)]
pub(crate) enum Entry {
    Allowed,
    Refused(State),
    /// That depends on rows past the window.
    Unknown,
}

impl Front {
    pub(crate) fn new(rows: Vec<Row>, window: usize) -> Self {
        let granted = Mode::granted(rows.iter().map(|row| row.mode));
        let recheck = rows.iter().take(granted + 1).map(|row| row.lease_left).min();
        Self { rows, window, granted, recheck }
    }

    pub(crate) fn modes(&self) -> impl Iterator<Item = Mode> {
        self.rows.iter().map(|row| row.mode)
    }

    /// Whether it shows a claim that waits. All claims behind that one wait too.
    pub(crate) fn is_blocked(&self) -> bool {
        self.granted < self.rows.len()
    }

    pub(crate) fn last_holder(&self) -> Option<&Row> {
        self.rows.get(self.granted.checked_sub(1)?)
    }

    /// Whether the claim with this token is granted, if the window is wide enough to tell.
    pub(crate) fn grants(&self, token: Token) -> Option<bool> {
        match self.rows.binary_search_by_key(&token, |row| row.token) {
            Ok(place) => Some(place < self.granted),
            Err(_) => self.is_blocked().then_some(false),
        }
    }

    /// How many waiters it shows ahead of this token.
    pub(crate) fn waiters_before(&self, token: Token) -> usize {
        self.rows.partition_point(|row| row.token < token).saturating_sub(self.granted)
    }

    pub(crate) fn entry(&self, mode: Mode, may_wait: bool) -> Entry {
        if let Some(theirs) = mode.mismatch(self.modes()) {
            return Entry::Refused(State::Mismatch(theirs));
        }
        let is_whole = self.rows.len() < self.window;
        let is_slots = |mode: Mode| matches!(mode, Mode::Slots(_));
        if is_slots(mode) && !is_whole && !self.modes().any(is_slots) {
            Entry::Unknown
        } else if may_wait {
            Entry::Allowed
        } else if Mode::granted(self.modes().chain([mode])) <= self.rows.len() {
            Entry::Refused(State::Busy)
        } else if is_whole {
            Entry::Allowed
        } else {
            Entry::Unknown
        }
    }

    /// Nobody else is granted until one of these claims has left.
    pub(crate) fn blockers(&self) -> Vec<ClaimId> {
        let Some((holder, waiter)) = self.last_holder().zip(self.rows.get(self.granted)) else {
            return Vec::new();
        };
        // A waiter of another mode needs every holder gone, so one stands for all.
        let skip = if holder.mode == waiter.mode { 0 } else { self.granted - 1 };
        self.rows.iter().take(self.granted + 1).skip(skip).map(|row| row.id).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn mode() -> impl Strategy<Value = Mode> {
        prop::sample::select(vec![Mode::Exclusive, Mode::Shared, Mode::Shared, Mode::Slots(3)])
    }

    fn queue() -> impl Strategy<Value = Vec<Row>> {
        let row = |(mode, place): (Mode, u64)| Row {
            id: ClaimId(place.into()),
            token: place.try_into().unwrap(),
            mode,
            is_revoked: false,
            is_marked: false,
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
        fn a_window_agrees_with_the_whole_queue_or_says_nothing(
            rows in queue(), window in 1..8_usize, mode in prop_oneof![mode(), Just(Mode::Slots(2))], may_wait: bool,
        ) {
            let part = Front::new(rows.iter().copied().take(window).collect(), window);
            let granted = Mode::granted(rows.iter().map(|row| row.mode));
            for (place, row) in rows.iter().enumerate() {
                assert_ne!(part.grants(row.token), Some(place >= granted));
            }
            let whole = Front::new(rows, usize::MAX).entry(mode, may_wait);
            assert_ne!(whole, Entry::Unknown);
            assert!([whole, Entry::Unknown].contains(&part.entry(mode, may_wait)));
        }

        #[test]
        fn no_waiter_is_granted_while_all_blockers_stay(rows in queue(), leaves: u16) {
            let before = Front::new(rows.clone(), usize::MAX);
            let stays = |row: &Row| before.blockers().contains(&row.id) || leaves >> row.id.0 & 1 == 0;
            let after = Front::new(rows.into_iter().filter(stays).collect(), usize::MAX);
            for row in &after.rows {
                assert_eq!(after.grants(row.token), before.grants(row.token));
            }
        }
    }
}

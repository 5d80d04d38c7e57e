//! What the first rows of a queue say about a claim.

use std::time::Duration;

use lock_core::store::{ClaimId, State};
use lock_core::{Mode, Token};

use crate::row::Row;

/// The most blockers that a poll follows for one waiter, beyond its semaphore's holders.
const NEAREST: usize = 32;

/// The start of a queue, in one snapshot. Reading no more keeps long queues cheap.
pub(crate) struct Front {
    pub rows: Vec<Row>,
    /// How many rows were asked for.
    pub window: usize,
    granted: usize,
    /// When the first of them expires.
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
        let recheck = rows.iter().map(|row| row.lease_left).min();
        Self { rows, window, granted, recheck }
    }

    pub(crate) fn modes(&self) -> impl Iterator<Item = Mode> {
        self.rows.iter().map(|row| row.mode)
    }

    /// Whether the claim with this token is granted, if the window is wide enough to tell.
    pub(crate) fn grants(&self, token: Token) -> Option<bool> {
        match self.rows.binary_search_by_key(&token, |row| row.token) {
            Ok(place) => Some(place < self.granted),
            // All that are behind a waiter wait too.
            Err(_) => (self.granted < self.rows.len()).then_some(false),
        }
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

    /// What stands in the way of the waiter with this token and mode.
    pub(crate) fn blockers(&self, token: Token, mode: Mode) -> Blockers {
        let ahead = || self.rows.iter().take_while(move |row| row.token < token);
        let has_others = ahead().any(|row| row.mode != mode);
        let room = if has_others { 0 } else { mode.capacity().saturating_sub(1) };
        let blocks = |row: &&Row| !has_others || row.mode != mode || mode == Mode::Exclusive;
        let mut ids: Vec<ClaimId> = ahead().filter(blocks).map(|row| row.id).collect();
        ids.drain(..ids.len().saturating_sub(room.saturating_add(NEAREST)));
        Blockers { ids, room, waiters: ahead().skip(self.granted).count() }
    }
}

/// Claims ahead of a waiter, which waits as long as more than `room` of them are there.
///
/// So a poll can follow a queue that moves, with no check until the waiter's turn.
#[derive(Default)]
pub(crate) struct Blockers {
    pub ids: Vec<ClaimId>,
    room: usize,
    /// How many claims ahead were waiting too.
    waiters: usize,
}

impl Blockers {
    pub(crate) fn are_clear(&self) -> bool {
        self.ids.len() <= self.room
    }

    /// About how many are served before the waiter.
    pub(crate) fn turns(&self) -> usize {
        self.waiters.min(self.ids.len().saturating_sub(self.room).saturating_sub(1))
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
            is_recorded: false,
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
        fn no_waiter_is_granted_until_its_blockers_are_clear(rows in queue(), window in 1..16_usize, leaves: u16) {
            let before = Front::new(rows.iter().copied().take(window).collect(), window);
            let stays = |id: &ClaimId| leaves >> id.0 & 1 == 0;
            let after = Front::new(rows.into_iter().filter(|row| stays(&row.id)).collect(), usize::MAX);
            for row in after.rows.iter().filter(|row| before.grants(row.token) == Some(false)) {
                let mut blockers = before.blockers(row.token, row.mode);
                assert!(!blockers.are_clear());
                blockers.ids.retain(stays);
                assert!(blockers.are_clear() || after.grants(row.token) == Some(false));
            }
        }
    }
}

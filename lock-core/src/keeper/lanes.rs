//! How many batches are under way at once, and how large they are.

use crate::store::{MAX_BATCH, MAX_IN_FLIGHT};

/// So many operations under way are a crowd.
const CROWD: usize = 16;

/// Splitting a batch further costs the store more than it gains.
const SMALLEST_HALF: usize = 64;

/// The batches that are under way.
#[derive(Default)]
pub(super) struct Lanes {
    batches: usize,
    ops: usize,
}

impl Lanes {
    /// How many operations may leave now, when `ready` names have one.
    ///
    /// A crowd goes in two halves: the store works on one while its callers take the other, and
    /// smaller parts would only cost it more calls. A few callers, or a backlog, use every lane.
    pub(super) fn room(&self, ready: usize) -> usize {
        let lanes = if self.ops >= CROWD && ready < MAX_BATCH { 2 } else { MAX_IN_FLIGHT };
        // The last name needs room for a request and a check.
        let half = (self.ops + ready).div_ceil(2).clamp(SMALLEST_HALF, MAX_BATCH - 1);
        if self.batches < lanes { half } else { 0 }
    }

    /// Whether releases and new claims share a batch. In a crowd each kind has its own, since a
    /// store can take releases while new claims wait for each other.
    pub(super) fn may_mix(&self, ready: usize) -> bool {
        self.ops + ready < SMALLEST_HALF
    }

    pub(super) fn sent(&mut self, ops: usize) {
        (self.batches, self.ops) = (self.batches + 1, self.ops + ops);
    }

    pub(super) fn answered(&mut self, ops: usize) {
        (self.batches, self.ops) = (self.batches - 1, self.ops - ops);
    }
}

//! Queues the claims that are due for renewal, apart from the batches, so that new claims never
//! delay a renewal.

use std::collections::{BTreeMap, VecDeque};

use crate::store::{ClaimId, Limits, Moment, Partition};

/// Where one claim stands with its renewals.
#[derive(Clone, Copy)]
pub(super) struct Renewal {
    pub status: RenewalStatus,
    /// The number of the first call that can be about this claim. A waiter that joins again keeps
    /// its id, so an earlier call's answer would be about the claim that the store has lost.
    pub first_call: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RenewalStatus {
    DueAt(Moment),
    Queued,
    InFlight,
}

#[derive(Default)]
pub(super) struct Renewals {
    /// No claim is due before this.
    pub earliest: Option<Moment>,
    /// The number that the next call to `renew` gets.
    pub next_call: u64,
    partitions: BTreeMap<Partition, Backlog>,
}

#[derive(Default)]
struct Backlog {
    holders: VecDeque<ClaimId>,
    waiters: VecDeque<ClaimId>,
    calls_in_flight: usize,
}

impl Renewals {
    /// The status of a claim that is due `at` that moment.
    pub(super) fn schedule(&mut self, at: Moment) -> RenewalStatus {
        self.earliest = Some(self.earliest.map_or(at, |earliest| earliest.min(at)));
        RenewalStatus::DueAt(at)
    }

    pub(super) fn push(&mut self, partition: Partition, id: ClaimId, is_holder: bool) {
        let backlog = self.partitions.entry(partition).or_default();
        if is_holder { &mut backlog.holders } else { &mut backlog.waiters }.push_back(id);
    }

    /// A partition with claims to renew, and room for another call.
    ///
    /// Each call is filled before the next starts, so their number grows with the backlog.
    pub(super) fn next_partition(&self, limits: Limits) -> Option<Partition> {
        let is_ready = |backlog: &Backlog| {
            backlog.calls_in_flight < limits.renewals_in_flight.max(1)
                && !(backlog.holders.is_empty() && backlog.waiters.is_empty())
        };
        self.partitions.iter().find(|(_, backlog)| is_ready(backlog)).map(|(&ready, _)| ready)
    }

    /// The partition's next claim. Holders go first, since a waiter that expires only joins again.
    pub(super) fn pop(&mut self, partition: Partition) -> Option<ClaimId> {
        let backlog = self.partitions.get_mut(&partition)?;
        backlog.holders.pop_front().or_else(|| backlog.waiters.pop_front())
    }

    /// Notes that a call has left, and returns its number.
    pub(super) fn sent(&mut self, partition: Partition) -> u64 {
        self.partitions.entry(partition).or_default().calls_in_flight += 1;
        self.next_call += 1;
        self.next_call - 1
    }

    pub(super) fn answered(&mut self, partition: Partition) {
        self.partitions.entry(partition).or_default().calls_in_flight -= 1;
    }
}

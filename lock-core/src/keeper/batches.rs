//! Collects the claims' operations into batches.
//!
//! Whatever is pending when a batch can leave goes together, and no timer holds it back. A name is
//! in one batch at a time, which keeps its operations in order. Each partition has its own batches.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;

use crate::DistributedLock;
use crate::store::{Claim, ClaimId, Limits, MAX_BATCH, Op, Partition};

/// With this many operations pending or in flight on a partition, the client is under load.
const UNDER_LOAD: usize = 32;

/// The kinds of operation, in the order in which a name's pending ones get room in a batch.
///
/// A claim that is leaving is not renewed, so its withdrawal must not wait behind new claims.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Withdraw,
    Check,
    Join,
}

impl Kind {
    pub(super) fn of(op: &Op) -> Self {
        match op {
            Op::Withdraw(_) => Self::Withdraw,
            Op::Check(_) => Self::Check,
            Op::Join(_) | Op::Try(_) => Self::Join,
        }
    }
}

/// The claims of the next call to `apply`, in the order that the trait promises.
pub(super) struct Selection {
    pub partition: Partition,
    pub names: Vec<Arc<str>>,
    pub claims: Vec<(Kind, ClaimId)>,
}

pub(super) struct Batches {
    store: Arc<dyn DistributedLock>,
    /// A name with no waiter and nothing to send has no entry.
    names: HashMap<Arc<str>, NameState>,
    partitions: BTreeMap<Partition, PartitionState>,
}

#[derive(Default)]
struct NameState {
    /// The operations to send. Claim ids rise, so those of one kind are in the order of the calls.
    pending: BTreeSet<(Kind, ClaimId)>,
    /// This client's claims that wait in the store, in the store's order.
    waiters: BTreeMap<u64, ClaimId>,
    /// How many of the first waiters to check in the next batch.
    waiters_to_check: usize,
    status: Status,
    /// How many of the name's batches in a row have had a failure.
    failures: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Status {
    #[default]
    Idle,
    /// The name is in its partition's `withdrawals` if it has a withdrawal, and else in `others`.
    Queued { partition: Partition, has_withdrawal: bool },
    /// The name is in a batch, or is backing off after a failure.
    Busy,
}

#[derive(Default)]
struct PartitionState {
    withdrawals: VecDeque<Arc<str>>,
    others: VecDeque<Arc<str>>,
    /// Which of the two queues went first in the last batch. They take turns, so neither starves.
    withdrawals_went_first: bool,
    batches_in_flight: usize,
    ops_in_flight: usize,
}

impl Batches {
    pub(super) fn new(store: Arc<dyn DistributedLock>) -> Self {
        Self { store, names: HashMap::default(), partitions: BTreeMap::new() }
    }

    /// How many names have a waiter or an operation under way.
    pub(super) fn active_names(&self) -> usize {
        self.names.len()
    }

    /// Queues an operation for the claim.
    pub(super) fn push(&mut self, kind: Kind, claim: &Claim) {
        self.update(&claim.name, |name| name.pending.insert((kind, claim.id)));
    }

    /// Drops the claim's pending join, so that cancelled calls do not pile up during an outage.
    pub(super) fn cancel_join(&mut self, claim: &Claim) {
        if let Some(name) = self.names.get_mut(&claim.name) {
            name.pending.remove(&(Kind::Join, claim.id));
        }
    }

    /// Adds the claim behind this client's other waiters on its name, and returns its place.
    pub(super) fn add_waiter(&mut self, claim: &Claim) -> u64 {
        self.update(&claim.name, |name| {
            let place = name.waiters.last_key_value().map_or(0, |(last, _)| last + 1);
            name.waiters.insert(place, claim.id);
            place
        })
    }

    pub(super) fn remove_waiter(&mut self, name: &Arc<str>, place: u64) {
        self.update(name, |name| name.waiters.remove(&place));
    }

    pub(super) fn first_waiter(&self, name: &str) -> Option<ClaimId> {
        self.names.get(name)?.waiters.values().next().copied()
    }

    /// Has the next batch check so many more of the name's first waiters.
    pub(super) fn check_waiters(&mut self, name: &Arc<str>, count: usize) {
        self.update(name, |name| name.waiters_to_check += count);
    }

    /// Picks the claims for another batch, if some partition has work and room for it.
    pub(super) fn next(&mut self) -> Option<Selection> {
        let limits = self.store.limits();
        self.partitions
            .iter_mut()
            .find_map(|(&partition, state)| state.select(partition, &mut self.names, limits))
    }

    /// Notes that a batch has left with so many operations.
    pub(super) fn sent(&mut self, partition: Partition, ops: usize) {
        let state = self.partitions.entry(partition).or_default();
        state.batches_in_flight += 1;
        state.ops_in_flight += ops;
    }

    /// Notes that such a batch has ended. Its names stay busy until they `succeed` or `resume`.
    pub(super) fn answered(&mut self, partition: Partition, ops: usize) {
        let state = self.partitions.entry(partition).or_default();
        state.batches_in_flight -= 1;
        state.ops_in_flight -= ops;
    }

    /// Lets a name whose batch had no failure go into the next.
    pub(super) fn succeed(&mut self, name: &Arc<str>) {
        self.update(name, |name| (name.status, name.failures) = (Status::Idle, 0));
    }

    /// Counts a batch in which the name had a failure, and returns how many came before it.
    pub(super) fn count_failure(&mut self, name: &Arc<str>) -> u32 {
        self.update(name, |name| {
            let before = name.failures;
            name.failures = before.saturating_add(1);
            before
        })
    }

    /// Lets a name that has backed off go into the next batch.
    pub(super) fn resume(&mut self, name: &Arc<str>) {
        self.update(name, |name| name.status = Status::Idle);
    }

    /// The name's claims with a pending operation of this kind or a later one.
    pub(super) fn pending_from(&self, name: &str, kind: Kind) -> Vec<ClaimId> {
        let pending = self.names.get(name).map(|name| name.pending.range((kind, ClaimId(0))..));
        pending.into_iter().flatten().map(|&(_, id)| id).collect()
    }

    /// The claims that wait for room in one of the partition's batches.
    pub(super) fn backlog(&self, partition: Partition) -> Vec<ClaimId> {
        let state = self.partitions.get(&partition).into_iter();
        let names = state.flat_map(|state| state.withdrawals.iter().chain(&state.others));
        names.flat_map(|name| self.pending_from(name, Kind::Withdraw)).collect()
    }

    /// Changes a name's state. Then it queues the name if it has work, or drops it if it is empty.
    fn update<T>(&mut self, key: &Arc<str>, change: impl FnOnce(&mut NameState) -> T) -> T {
        let name = self.names.entry(key.clone()).or_default();
        let result = change(name);
        let has_withdrawal = matches!(name.pending.first(), Some((Kind::Withdraw, _)));
        let must_queue = match name.status {
            Status::Idle => !name.pending.is_empty() || name.waiters_to_check > 0,
            Status::Queued { has_withdrawal: had_withdrawal, .. } => {
                has_withdrawal && !had_withdrawal
            }
            Status::Busy => false,
        };
        if must_queue {
            let partition = self.store.partition(key);
            name.status = Status::Queued { partition, has_withdrawal };
            self.partitions
                .entry(partition)
                .or_default()
                .queue(has_withdrawal)
                .push_back(key.clone());
        } else if name.status == Status::Idle && name.waiters.is_empty() {
            self.names.remove(key);
        }
        result
    }
}

impl PartitionState {
    fn queue(&mut self, withdrawals: bool) -> &mut VecDeque<Arc<str>> {
        if withdrawals { &mut self.withdrawals } else { &mut self.others }
    }

    fn select(
        &mut self,
        partition: Partition,
        names: &mut HashMap<Arc<str>, NameState>,
        limits: Limits,
    ) -> Option<Selection> {
        let queued = self.withdrawals.len() + self.others.len();
        let is_loaded = self.ops_in_flight + queued >= UNDER_LOAD;
        let largest = limits.batch_size.clamp(4, MAX_BATCH);
        // Under load two batches are in flight, so the server runs one while the client handles
        // the other's replies. More batches would only be smaller, unless a backlog fills them.
        let wants_two = self.ops_in_flight >= UNDER_LOAD && queued < largest;
        let most_in_flight =
            limits.batches_in_flight.clamp(1, if wants_two { 2 } else { usize::MAX });
        if queued == 0 || self.batches_in_flight >= most_in_flight {
            return None;
        }

        let room = queued.min(largest);
        let (mut taken, mut claims) = (Vec::with_capacity(room), Vec::with_capacity(room));
        for has_withdrawal in [!self.withdrawals_went_first, self.withdrawals_went_first] {
            if taken.is_empty() {
                self.withdrawals_went_first = has_withdrawal;
            } else if is_loaded {
                // Under load withdrawals get batches of their own. On MySQL, batches with new claims
                // wait for each other's token counters, and withdrawals need not wait with them.
                break;
            }
            // The last name may need room for an operation and a check.
            while claims.len() + 2 <= largest
                && let Some(key) = self.queue(has_withdrawal).pop_front()
            {
                // A name that has moved to another queue leaves a stale entry in this one.
                if let Some(name) = names.get_mut(&key)
                    && name.status == (Status::Queued { partition, has_withdrawal })
                {
                    name.take_pending(largest - claims.len(), &mut claims);
                    taken.push(key);
                }
            }
        }
        // `apply` takes withdrawals, then joins, then checks. The order of `Kind` has only decided
        // which operations fit in the batch.
        claims.sort_by_key(|&(kind, _)| (kind != Kind::Withdraw, kind != Kind::Join));
        (!taken.is_empty()).then_some(Selection { partition, names: taken, claims })
    }
}

impl NameState {
    /// Moves up to `room` operations into a batch.
    ///
    /// The first waiter is always checked, so that a release and the grant that follows it take
    /// one round trip.
    fn take_pending(&mut self, room: usize, batch: &mut Vec<(Kind, ClaimId)>) {
        let end = batch.len() + room;
        let checks = std::mem::take(&mut self.waiters_to_check).clamp(1, room / 2);
        for &id in self.waiters.values().take(checks) {
            self.pending.remove(&(Kind::Check, id));
            batch.push((Kind::Check, id));
        }
        while batch.len() < end
            && let Some(op) = self.pending.pop_first()
        {
            batch.push(op);
        }
        self.status = Status::Busy;
    }
}

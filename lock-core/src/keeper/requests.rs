//! Builds the keeper's next calls to the store.

use std::sync::Arc;

use super::batches::Selection;
use super::record::Phase;
use super::renewals::RenewalStatus;
use super::state::Keeper;
use crate::store::{Claim, ClaimId, MAX_BATCH, Moment, Op, Partition, StoreError};

/// One call to `apply`.
pub(super) struct Batch {
    pub partition: Partition,
    pub sent: Moment,
    pub names: Vec<Arc<str>>,
    pub ops: Vec<Op>,
}

/// One call to `renew`.
#[derive(Clone)]
pub(super) struct RenewalCall {
    pub partition: Partition,
    pub sent: Moment,
    pub number: u64,
    pub claims: Arc<[Claim]>,
}

impl Keeper {
    pub(super) fn next_batch(&mut self) -> Option<Batch> {
        loop {
            let Selection { partition, names, claims } = self.batches.next()?;
            let observations = self.observations.entry(partition).or_default();
            let capacity = observations.renewal_capacity(self.store.limits(), self.lease);
            let mut ops = Vec::with_capacity(claims.len());
            for (kind, id) in claims {
                // The claim may have moved on since the operation was queued.
                let record = self.records.get_mut(&id);
                let Some(record) = record.filter(|record| record.phase.next_kind() == kind) else {
                    continue;
                };
                if matches!(record.phase, Phase::Unsent(_)) {
                    if self.claims_sent >= capacity {
                        self.refuse_for_lack_of_capacity(id);
                        continue;
                    }
                    self.claims_sent += 1;
                    record.phase.mark_sent();
                }
                ops.push(record.next_op());
            }
            if !ops.is_empty() {
                self.batches.sent(partition, ops.len());
                return Some(Batch { partition, sent: self.now, names, ops });
            }
            names.iter().for_each(|name| self.batches.resume(name));
        }
    }

    /// A client that took on more than it can renew would lose locks that it already holds.
    fn refuse_for_lack_of_capacity(&mut self, id: ClaimId) {
        let full = StoreError::Full(format!(
            "it answers too slowly for this client to renew more than its {} claims in time; \
             use a longer lease, or more clients",
            self.claims_sent
        ));
        self.refuse(id, Err(full.at(&self.address)));
    }

    pub(super) fn next_renewal(&mut self) -> Option<RenewalCall> {
        let limits = self.store.limits();
        loop {
            let partition = self.renewals.next_partition(limits)?;
            let mut claims = Vec::new();
            while claims.len() < limits.batch_size.clamp(1, MAX_BATCH)
                && let Some(id) = self.renewals.pop(partition)
            {
                claims.extend(self.start_renewal(id));
            }
            if !claims.is_empty() {
                let number = self.renewals.sent(partition);
                return Some(RenewalCall {
                    partition,
                    sent: self.now,
                    number,
                    claims: claims.into(),
                });
            }
        }
    }

    /// The claim to renew, unless it has left or is lost since it was queued.
    fn start_renewal(&mut self, id: ClaimId) -> Option<Claim> {
        let record = self.records.get_mut(&id)?;
        if matches!(&record.phase, Phase::Holding { grant, .. } if grant.loss().is_some()) {
            self.withdraw_when_over(id);
            return None;
        }
        let renewal = record.phase.renewal().filter(|it| it.status == RenewalStatus::Queued)?;
        renewal.status = RenewalStatus::InFlight;
        Some(record.claim.clone())
    }
}

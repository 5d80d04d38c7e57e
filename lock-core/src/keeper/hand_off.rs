//! Passes a lock to the client's own next waiter without a round trip.
//!
//! The store has said that the waiter is directly behind the holder, and claims join only at the end
//! of a queue. So once the holder has let go, the store grants no other claim for as long as it keeps
//! the waiter. The waiter is a holder from then on, on its own lease, and the withdrawal of its
//! predecessor follows in the next batch.

use super::record::Phase;
use super::state::Keeper;
use crate::store::{ClaimId, Moment};
use crate::{Loss, Mode, Token};

/// What a waiter needs to be granted by its predecessor's release.
#[derive(Clone, Copy)]
pub(super) struct HandOff {
    pub token: Token,
    /// A token, since a claim that the store has lost joins again under its id, at another place.
    pub predecessor: Token,
    /// When a holder would stop trusting the waiter's lease.
    pub deadline: Moment,
}

impl Keeper {
    /// Grants the waiter behind the claim `id`, if that claim's guard has just released a valid lock.
    pub(super) fn hand_off(&mut self, id: ClaimId) {
        if let Some((next, HandOff { token, deadline, .. }, until)) = self.successor(id) {
            self.grant(next, token, self.now, until, deadline);
            if let Some(Phase::Holding { is_handed_off, .. }) =
                self.records.get_mut(&next).map(|record| &mut record.phase)
            {
                *is_handed_off = true;
            }
            // The check has the store record the grant, where inspection and revocation find it.
            self.queue_next_op(next);
        }
    }

    /// The waiter that may follow `id` at once, and the end of its lease.
    fn successor(&self, id: ClaimId) -> Option<(ClaimId, HandOff, Moment)> {
        let Phase::Holding { grant, .. } = &self.records.get(&id)?.phase else { return None };
        let next = self.batches.first_waiter(&grant.claim.name)?;
        let Phase::Waiting { hand_off: Some(hand_off), until, .. } = self.records.get(&next)?.phase
        else {
            return None;
        };
        let is_next = hand_off.predecessor == grant.token
            && grant.claim.mode == Mode::Exclusive
            && grant.loss() == Some(Loss::Released);
        // While renewals are failing, waiting is better than a lock that is soon lost.
        let observations = self.observations.get(&self.store.partition(&grant.claim.name))?;
        let will_last =
            observations.is_working() && hand_off.deadline.since(self.now) > self.lease / 3;
        (is_next && will_last).then_some((next, hand_off, until))
    }
}

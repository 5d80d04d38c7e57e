//! Passes a lock to the client's own next waiter without a round trip.
//!
//! The store has said that the waiter is directly behind the holder, and claims join only at the end
//! of a queue. So the store grants no other claim for as long as it keeps either of the two. The
//! withdrawal and a check of the new holder follow in the next batch. Until the store has confirmed
//! the grant, it is trusted for no longer than the earlier holder's was.

use super::record::Phase;
use super::state::Keeper;
use crate::grant::Grant;
use crate::store::{ClaimId, Moment};
use crate::{Loss, Mode, Token};

/// What a waiter needs to be granted by its predecessor's release.
#[derive(Clone, Copy)]
pub(super) struct HandOff {
    pub token: Token,
    /// A token, since a claim that the store has lost joins again under its id, at another place.
    pub predecessor: Token,
    /// When a holder would stop trusting the waiter's own lease.
    pub deadline: Moment,
}

impl Keeper {
    /// Grants the waiter behind the claim `id`, if that claim's guard has just released a valid lock.
    pub(super) fn hand_off(&mut self, id: ClaimId) -> Option<()> {
        let Phase::Holding { grant, exclusive_until, .. } = &self.records.get(&id)?.phase else {
            return None;
        };
        let next = self.batches.first_waiter(&grant.claim.name)?;
        let Phase::Waiting { hand_off: Some(hand_off), until, .. } = self.records.get(&next)?.phase
        else {
            return None;
        };
        let deadline = hand_off.deadline.min(*exclusive_until);
        // If the store may not confirm the grant in time, waiting is better than a lock that is soon lost.
        let will_be_confirmed =
            deadline.since(self.now) > self.lease / 3 && self.is_store_working(grant);
        if hand_off.predecessor == grant.token
            && grant.claim.mode == Mode::Exclusive
            && grant.loss() == Some(Loss::Released)
            && will_be_confirmed
        {
            self.grant(next, hand_off.token, self.now, until, deadline);
            self.queue_next_op(next);
        }
        Some(())
    }

    fn is_store_working(&self, grant: &Grant) -> bool {
        let partition = self.store.partition(&grant.claim.name);
        self.observations.get(&partition).is_some_and(|seen| seen.is_working())
    }
}

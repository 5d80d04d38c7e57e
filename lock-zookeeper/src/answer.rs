//! Says where claims stand, and renews them.

use lock_core::store::{Claim, Moment, Op, State, StoreError};
use zookeeper_client::Error;

use crate::book::Book;
use crate::connection::{Connection, lock};
use crate::error::{Result, lost};
use crate::layout::Mark;
use crate::view::mismatch;

impl Connection {
    pub(crate) async fn renew(&self, claims: &[Claim]) -> Result<Vec<Result<State>>> {
        self.confirm().await?;
        let refusals = self.refresh(claims.iter().map(|claim| (claim, false)).collect()).await?;
        let expires = Moment::now() + self.lease();
        let mut book = self.book()?;
        let answers = claims.iter().map(|claim| {
            match book.find(claim).and_then(|(view, index)| view.own(index)) {
                // This renewal is from before the claim was gone, and it is being made again.
                Some(own) if !own.is_accepted => return Err(lost()),
                Some(own) if !own.is_revoked => own.expires = expires,
                _ => {}
            }
            self.answer(&mut book, claim, refusals.get(&claim.name))
        });
        let answers = answers.collect();
        self.attend(&mut book, claims.iter().map(|claim| &claim.name));
        Ok(answers)
    }

    /// Accepts a claim that `op` has just added, or gives the answer with which it must go again.
    pub(crate) fn judge(
        &self,
        book: &mut Book,
        op: &Op,
        refusal: Option<&StoreError>,
    ) -> Option<Result<State>> {
        let (view, index) = book.find(op.claim())?;
        if view.own(index)?.is_accepted || matches!(op, Op::Check(_)) {
            return None;
        }
        let ahead = view.nodes().range(..index).map(|node| node.place.mode);
        match (refusal, mismatch(op.claim().mode, ahead)) {
            (Some(refusal), _) => Some(Err(refusal.clone())),
            (_, Some(slots)) => Some(Ok(State::Mismatch(slots))),
            _ if matches!(op, Op::Try(_)) && index >= view.granted() => Some(Ok(State::Busy)),
            _ => {
                view.own(index)?.is_accepted = true;
                None
            }
        }
    }

    /// Where a claim stands by the book. A new grant is recorded in its node.
    pub(crate) fn answer(
        &self,
        book: &mut Book,
        claim: &Claim,
        refusal: Option<&StoreError>,
    ) -> Result<State> {
        let Some((view, index)) = book.find(claim) else { return Ok(State::Gone) };
        if let Some(refusal) = refusal {
            return Err(refusal.clone());
        }
        let is_granted = index < view.granted();
        let node = view.node_mut(index).ok_or_else(lost)?;
        let own = node.own.as_mut().ok_or_else(lost)?;
        let until = own.expires.min(lock(&self.heartbeat).until());
        if own.is_revoked {
            own.is_told = true;
            return Ok(State::Revoked);
        }
        if !is_granted && !own.is_told {
            return Ok(State::Waiting { until, recheck: None });
        }
        own.is_told = true;
        if !own.is_marked {
            (own.is_marked, own.version) = (true, Some(1));
            let path = self.settings.layout.node(&claim.name, &node.child);
            let data = Mark::Held.write(self.settings.config.label());
            // The grant does not wait for this. If it gets lost, the next renewal sends it again.
            let marked = self.client.set_data(&path, &data, Some(0));
            let (wakes, id) = (self.wakes.clone(), claim.id);
            tokio::spawn(async move {
                // The claim has been revoked, or its node deleted by hand.
                if matches!(marked.await, Err(Error::BadVersion | Error::NoNode)) {
                    wakes.claim(id);
                }
            });
        }
        Ok(State::Held { token: own.token.ok_or_else(lost)?, until })
    }
}

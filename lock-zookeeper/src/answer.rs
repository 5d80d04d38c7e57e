//! Says where claims stand, and renews them.

use lock_core::Mode;
use lock_core::store::{Claim, Moment, Op, State, StoreError};

use crate::book::Book;
use crate::connection::{Connection, lock};
use crate::error::{Result, lost};
use crate::layout::Mark;
use crate::multi::Write;

impl Connection {
    /// Commits a write that changes nothing, which proves earlier heartbeats.
    pub(crate) async fn confirm(&self) -> Result<()> {
        let check = Write::Check(self.settings.layout.locks.clone(), -1);
        self.commit_one(vec![check]).await.map(drop)
    }

    pub(crate) async fn renew(&self, claims: &[Claim]) -> Result<Vec<Result<State>>> {
        self.confirm().await?;
        let ops: Vec<Op> = claims.iter().cloned().map(Op::Check).collect();
        let refusals = self.refresh(&ops.iter().collect::<Vec<_>>()).await?;
        let expires = Moment::now() + self.lease();
        let mut book = self.book()?;
        let answers = claims.iter().map(|claim| {
            let own = book.find(claim).and_then(|(line, at)| line.node_mut(at)?.own.as_mut());
            match own {
                // This renewal is from before the claim was gone, and it is being made again.
                Some(own) if !own.accepted => return Err(lost()),
                Some(own) if !own.revoked => own.expires = expires,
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
        let (line, index) = book.find(op.claim())?;
        if line.nodes().get(index)?.own.as_ref()?.accepted || matches!(op, Op::Check(_)) {
            return None;
        }
        let ahead = line.nodes().range(..index).map(|node| node.place.mode);
        match (refusal, mismatch(op.claim().mode, ahead)) {
            (Some(refusal), _) => Some(Err(refusal.clone())),
            (_, Some(slots)) => Some(Ok(State::Mismatch(slots))),
            _ if matches!(op, Op::Try(_)) && index >= line.granted() => Some(Ok(State::Busy)),
            _ => {
                line.node_mut(index)?.own.as_mut()?.accepted = true;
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
        let Some((line, index)) = book.find(claim) else { return Ok(State::Gone) };
        if let Some(refusal) = refusal {
            return Err(refusal.clone());
        }
        let is_granted = index < line.granted();
        let node = line.node_mut(index).ok_or_else(lost)?;
        let own = node.own.as_mut().ok_or_else(lost)?;
        let until = own.expires.min(lock(&self.heartbeat).until());
        if own.revoked {
            own.granted.get_or_insert_with(Moment::now);
            return Ok(State::Revoked);
        }
        if !is_granted && own.granted.is_none() {
            return Ok(State::Waiting { until, recheck: None });
        }
        own.granted.get_or_insert_with(Moment::now);
        if !own.is_marked {
            (own.is_marked, own.version) = (true, Some(1));
            let path = self.settings.layout.node(&claim.name, &node.child);
            let data = Mark::Held.write(self.settings.config.label());
            // It is sent without being awaited, since only inspection needs it. If it gets lost,
            // the next renewal reads that and sends it again.
            drop(self.client.set_data(&path, &data, Some(0)));
        }
        Ok(State::Held { token: own.token.ok_or_else(lost)?, until })
    }
}

/// Only the first claim with slots counts. One that contradicts it is about to be removed.
pub(crate) fn mismatch(mode: Mode, ahead: impl Iterator<Item = Mode>) -> Option<u32> {
    mode.mismatch(ahead.filter(|mode| matches!(mode, Mode::Slots(_))).take(1))
}

//! A caller's end of one claim.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::grant::Grant;
use crate::keeper::{Caller, Message, Outcome, Patience};
use crate::plan::Plan;
use crate::store::{Claim, ClaimId, Moment};
use crate::{Error, Loss};

/// Withdraws its claim when dropped. That only sends a message, so it works outside a runtime.
#[derive(Debug)]
struct Withdrawal {
    id: ClaimId,
    keeper: Option<UnboundedSender<Message>>,
}

impl Withdrawal {
    fn send(&self, message: Message) {
        // If the keeper has ended, a reply in the message is dropped, and so tells the caller.
        let _ = self.keeper.as_ref().map(|keeper| keeper.send(message));
    }
}

impl Drop for Withdrawal {
    fn drop(&mut self) {
        self.send(Message::Withdraw(self.id, None));
    }
}

/// A granted claim, which is released when dropped.
#[derive(Debug)]
pub(crate) struct Handle {
    pub grant: Arc<Grant>,
    withdrawal: Withdrawal,
}

impl Handle {
    /// Makes a claim. If the future is dropped, at any point, the claim is withdrawn.
    pub(crate) async fn claim(
        plan: &Plan,
        name: &Arc<str>,
        patience: Patience,
        queued: Option<oneshot::Sender<()>>,
    ) -> Result<Outcome<Self>, Error> {
        let claim = Claim { name: name.clone(), id: plan.locks.draw_id(), mode: plan.mode };
        let withdrawal = Withdrawal { id: claim.id, keeper: Some(plan.locks.keeper()?.clone()) };
        let (reply, outcome) = oneshot::channel();
        withdrawal.send(Message::Claim(claim, Caller { patience, queued, reply }));
        Ok(match outcome.await.map_err(|_| Error::Closed)?? {
            Outcome::Granted(grant) => Outcome::Granted(Self { grant, withdrawal }),
            Outcome::Busy => Outcome::Busy,
            Outcome::Missed => Outcome::Missed,
        })
    }

    /// Gives the claim up at `limit`.
    pub(crate) fn limit(&self, limit: Moment) {
        self.grant.limit(limit);
        self.withdrawal.send(Message::Limit(self.withdrawal.id));
    }

    /// Releases the claim now. The future only waits for the store to confirm it.
    pub(crate) fn release(mut self) -> impl Future<Output = Result<(), Error>> {
        let cause = self.grant.lose(Loss::Released);
        let (reply, confirmed) = oneshot::channel();
        self.withdrawal.send(Message::Withdraw(self.withdrawal.id, Some(reply)));
        self.withdrawal.keeper = None;
        async move {
            match cause {
                Loss::Released => return confirmed.await.unwrap_or(Err(Error::Closed)),
                // The store is probably out of reach, and drops the claim by itself.
                Loss::Expired => {}
                _ => drop(confirmed.await),
            }
            Err(self.grant.error(cause))
        }
    }
}

impl Drop for Handle {
    /// Views of the grant turn false before the withdrawal leaves.
    fn drop(&mut self) {
        self.grant.lose(Loss::Released);
    }
}

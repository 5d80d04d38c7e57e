//! A caller's end of one claim.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::client::Client;
use crate::grant::Grant;
use crate::keeper::{Caller, Confirmation, KeeperHandle, Message, Outcome, WaitPolicy};
use crate::store::{Claim, ClaimId, Moment};
use crate::{Error, Loss, Mode};

/// Withdraws its claim when dropped. That only sends a message, so it works on any thread.
#[derive(Debug)]
struct Withdrawal {
    /// It is `None` once the withdrawal has been sent.
    id: Option<ClaimId>,
    keeper: Arc<KeeperHandle>,
}

impl Withdrawal {
    fn send(&mut self, reply: Option<oneshot::Sender<Result<(), Error>>>) {
        if let Some(id) = self.id.take() {
            let exit_delay = self.keeper.runtime.delay_exit();
            self.keeper.send(Message::Withdraw(id, Confirmation { reply, exit_delay }));
        }
    }
}

impl Drop for Withdrawal {
    fn drop(&mut self) {
        self.send(None);
    }
}

/// A granted claim, which is released when dropped.
#[derive(Debug)]
pub(crate) struct ClaimHandle {
    pub grant: Arc<Grant>,
    withdrawal: Withdrawal,
}

impl ClaimHandle {
    /// Makes a claim. If the future is dropped, at any point, the claim is withdrawn.
    pub(crate) async fn claim(
        client: &Client,
        name: &Arc<str>,
        mode: Mode,
        wait: WaitPolicy,
        queued: Option<oneshot::Sender<()>>,
    ) -> Result<Outcome<Self>, Error> {
        let keeper = client.keeper()?;
        let claim = Claim { name: name.clone(), id: client.next_claim_id(), mode };
        let withdrawal = Withdrawal { id: Some(claim.id), keeper: keeper.clone() };
        let (reply, outcome) = oneshot::channel();
        keeper.send(Message::Claim(claim, Caller { wait, queued, reply }));
        Ok(match outcome.await.map_err(|_| keeper.no_reply())?? {
            Outcome::Granted(grant) => {
                client.in_memory.iter().for_each(|store| store.track(&grant));
                Outcome::Granted(Self { grant, withdrawal })
            }
            Outcome::Busy => Outcome::Busy,
            Outcome::ClaimAgain => Outcome::ClaimAgain,
        })
    }

    /// Gives the claim up at `end`.
    pub(crate) fn set_max_hold(&self, end: Moment) {
        self.grant.set_max_hold(end);
        self.withdrawal.keeper.send(Message::MaxHoldSet(self.grant.claim.id));
    }

    /// Releases the claim now. The future only waits for the store to confirm it.
    pub(crate) fn release(mut self) -> impl Future<Output = Result<(), Error>> {
        let cause = self.grant.lose(Loss::Released);
        let (reply, confirmed) = oneshot::channel();
        self.withdrawal.send(Some(reply));
        async move {
            match cause {
                Loss::Released => {
                    return confirmed.await.map_err(|_| self.withdrawal.keeper.no_reply())?;
                }
                // The store is probably out of reach, and drops the claim by itself.
                Loss::Expired => {}
                _ => drop(confirmed.await),
            }
            Err(self.grant.error(cause))
        }
    }
}

impl Drop for ClaimHandle {
    /// This runs before the fields are dropped, so `is_held()` is false before the withdrawal leaves.
    fn drop(&mut self) {
        self.grant.lose(Loss::Released);
    }
}

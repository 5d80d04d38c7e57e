//! A caller's end of its claims.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::client::Client;
use crate::grant::Grant;
use crate::held::PerName;
use crate::keeper::{Caller, Confirmation, KeeperHandle, Message, Outcome, WaitPolicy};
use crate::store::{Claim, ClaimId, Moment};
use crate::{Error, Loss, Mode};

/// Withdraws its claim when dropped. That only sends a message, so it works on any thread.
#[derive(Debug)]
struct Withdrawal {
    /// It is `None` once the message has been taken.
    id: Option<ClaimId>,
    keeper: Arc<KeeperHandle>,
}

impl Withdrawal {
    fn take_message(
        &mut self,
        reply: Option<oneshot::Sender<Result<(), Error>>>,
    ) -> Option<Message> {
        let id = self.id.take()?;
        Some(Message::Withdraw(
            id,
            Confirmation { reply, exit_delay: self.keeper.runtime.delay_exit() },
        ))
    }
}

impl Drop for Withdrawal {
    fn drop(&mut self) {
        if let Some(message) = self.take_message(None) {
            self.keeper.send(message);
        }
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
        let (message, outcome) = Self::prepare(client, keeper, name, mode, wait, queued);
        keeper.send(message);
        outcome.await
    }

    /// Claims `first` and tries all of `rest`, in one batch.
    ///
    /// With the outcome of the first, it gives the grants of the rest up to a name that is not free.
    /// If the first must wait, the rest are given back at once.
    pub(crate) async fn claim_together(
        client: &Client,
        first: &Arc<str>,
        rest: &[Arc<str>],
        mode: Mode,
        wait: WaitPolicy,
    ) -> Result<(Outcome<Self>, Vec<Self>), Error> {
        let (keeper, (queued, is_queued)) = (client.keeper()?, oneshot::channel());
        let (message, first) = Self::prepare(client, keeper, first, mode, wait, Some(queued));
        let try_one = |name| Self::prepare(client, keeper, name, mode, WaitPolicy::Never, None);
        let (tries, mut outcomes): (Vec<_>, Vec<_>) = rest.iter().map(try_one).unzip();
        keeper.send(Message::Together([message].into_iter().chain(tries).collect()));

        // The sender is dropped unused if the first claim ends without having waited.
        if is_queued.await.is_ok() {
            outcomes.clear();
        }
        let (first, mut free) = (first.await?, Vec::new());
        if let Outcome::Granted(_) = first {
            let take_free = async {
                for outcome in outcomes {
                    // After an error the caller claims that name again, which waits out an outage.
                    let Ok(Outcome::Granted(handle)) = outcome.await else { break };
                    free.push(handle);
                }
            };
            let deadline =
                if let WaitPolicy::Until(deadline) = wait { Some(deadline) } else { None };
            client.until(deadline, take_free).await?;
        }
        Ok((first, free))
    }

    /// The message that makes a claim, and its outcome once that has been sent.
    fn prepare<'a>(
        client: &'a Client,
        keeper: &'a Arc<KeeperHandle>,
        name: &Arc<str>,
        mode: Mode,
        wait: WaitPolicy,
        queued: Option<oneshot::Sender<()>>,
    ) -> (Message, impl Future<Output = Result<Outcome<Self>, Error>> + use<'a>) {
        let claim = Claim { name: name.clone(), id: client.next_claim_id(), mode };
        let withdrawal = Withdrawal { id: Some(claim.id), keeper: keeper.clone() };
        let (reply, outcome) = oneshot::channel();
        let outcome = async move {
            Ok(match outcome.await.map_err(|_| keeper.no_reply())?? {
                Outcome::Granted(grant) => {
                    client.in_memory.iter().for_each(|store| store.track(&grant));
                    Outcome::Granted(Self { grant, withdrawal })
                }
                Outcome::Busy => Outcome::Busy,
                Outcome::ClaimAgain => Outcome::ClaimAgain,
            })
        };
        (Message::Claim(claim, Caller { wait, queued, reply }), outcome)
    }

    /// Gives the claim up at `end`.
    pub(crate) fn set_max_hold(&self, end: Moment) {
        self.grant.set_max_hold(end);
        self.withdrawal.keeper.send(Message::MaxHoldSet(self.grant.claim.id));
    }

    /// Ends the grant, and returns the message that withdraws it and the wait for the store's answer.
    fn release(mut self) -> (Option<Message>, impl Future<Output = Result<(), Error>>) {
        let cause = self.grant.lose(Loss::Released);
        let (reply, confirmed) = oneshot::channel();
        let message = self.withdrawal.take_message(Some(reply));
        let result = async move {
            match cause {
                Loss::Released => {
                    return confirmed.await.map_err(|_| self.withdrawal.keeper.no_reply())?;
                }
                // The store is probably out of reach, and drops the claim by itself.
                Loss::Expired => {}
                _ => drop(confirmed.await),
            }
            Err(self.grant.error(cause))
        };
        (message, result)
    }
}

impl Drop for ClaimHandle {
    /// This runs before the fields are dropped, so `is_held()` is false before the withdrawal leaves.
    fn drop(&mut self) {
        self.grant.lose(Loss::Released);
    }
}

/// The claims of one request, in the order of their names. They are released in one batch.
///
/// The guards of one [`Owner`](crate::Owner) share claims, and the last to go releases them.
#[derive(Default)]
pub(crate) struct ClaimHandles(pub PerName<Arc<ClaimHandle>>);

impl ClaimHandles {
    /// Releases the claims now. The futures only wait for the store to confirm that.
    pub(crate) fn release(&mut self) -> PerName<impl Future<Output = Result<(), Error>> + use<>> {
        let keeper = self.0.first().map(|handle| handle.withdrawal.keeper.clone());
        let releases = self.0.drain(..).filter_map(Arc::into_inner).map(ClaimHandle::release);
        let (messages, results): (PerName<_>, _) = releases.unzip();
        keeper.inspect(|keeper| keeper.send_together(messages.into_iter().flatten().collect()));
        results
    }
}

impl Drop for ClaimHandles {
    fn drop(&mut self) {
        // A single claim withdraws itself, which needs no channel for a reply.
        if self.0.len() > 1 {
            drop(self.release());
        }
    }
}

//! What callers send to the keeper, and what they get back.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::Error;
use crate::grant::Grant;
use crate::runtime::ExitDelay;
use crate::store::{Claim, ClaimId, Moment};

pub(crate) type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub(crate) enum Message {
    /// Asks for a lock.
    Claim(Claim, Caller),
    /// Says that the claim's grant has a new `max_hold`, at which the claim is to be withdrawn.
    MaxHoldSet(ClaimId),
    /// Releases the claim, or gives up waiting for it.
    Withdraw(ClaimId, Confirmation),
    /// Several messages whose operations should share a batch.
    Together(Vec<Message>),
    /// Withdraws every claim, and then closes the store.
    Close(Reply<()>),
}

/// Someone who waits for a claim's outcome.
pub(crate) struct Caller {
    pub wait: WaitPolicy,
    /// Fires once the claim is known to wait behind another.
    pub queued: Option<oneshot::Sender<()>>,
    pub reply: Reply<Outcome>,
}

/// How long a caller waits behind others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitPolicy {
    Never,
    Until(Moment),
    Forever,
}

/// How a request for a lock ends, if not with an error.
pub(crate) enum Outcome<T = Arc<Grant>> {
    Granted(T),
    Busy,
    /// The claim is of no more use, so a new one is needed. It was revoked before the client learned
    /// of its grant, or it outlived its lease.
    ClaimAgain,
}

/// Who waits for the store to confirm a withdrawal: a call to `release`, the process's exit, or both.
#[derive(Default)]
pub(crate) struct Confirmation {
    pub reply: Option<Reply<()>>,
    pub exit_delay: Option<ExitDelay>,
}

impl Confirmation {
    pub(super) fn merge(&mut self, other: Self) {
        self.reply = other.reply.or(self.reply.take());
        self.exit_delay = other.exit_delay.or(self.exit_delay.take());
    }

    pub(super) fn send(self, result: Result<(), Error>) {
        if let Some(reply) = self.reply {
            let _ = reply.send(result);
        }
    }
}

//! What the keeper knows of one claim, and what callers tell it.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::Error;
use crate::grant::Grant;
use crate::store::{Claim, ClaimId, Moment, Op};

pub(crate) type Reply<T> = oneshot::Sender<Result<T, Error>>;

/// A caller's word to the keeper.
pub(crate) enum Message {
    Claim(Claim, Caller),
    /// The grant has a new `max_hold`, at which the claim is to be withdrawn.
    Limit(ClaimId),
    Withdraw(ClaimId, Option<Reply<()>>),
    Close(Reply<()>),
}

/// Someone who waits for a claim's outcome.
pub(crate) struct Caller {
    pub patience: Patience,
    /// Fires once the claim is known to wait behind another.
    pub queued: Option<oneshot::Sender<()>>,
    pub reply: Reply<Outcome>,
}

/// How long a caller waits behind others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    None,
    Until(Moment),
    Endless,
}

/// How a claim ends up.
pub(crate) enum Outcome<T = Arc<Grant>> {
    Granted(T),
    Busy,
    /// The grant was revoked before it got here, so a new claim is needed.
    Missed,
}

pub(super) struct Record {
    pub claim: Claim,
    pub phase: Phase,
    pub renewal: Renewal,
    /// Whether the store may have the claim.
    pub sent: bool,
    /// Whether its line has a request of it to send.
    pub in_line: bool,
    /// When the current run of failed requests began.
    pub failing_since: Option<Moment>,
    /// From then on, a failed request is the caller's answer.
    pub give_up: Option<Moment>,
}

pub(super) enum Phase {
    /// The store has not confirmed the claim.
    Asking(Caller),
    /// The claim is in the store's queue, and at this place in its line.
    Waiting(Caller, u64),
    Holding(Arc<Grant>),
    /// The store has not confirmed the withdrawal.
    Leaving(Option<Reply<()>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Renewal {
    Off,
    At(Moment),
    /// Since then. An answer to a request from before may be about a claim that has expired.
    Started(Moment),
}

impl Record {
    /// The request that moves the claim on.
    pub(super) fn op(&self) -> Op {
        let op = match self.phase {
            Phase::Asking(Caller { patience: Patience::None, .. }) => Op::Try,
            Phase::Asking(_) => Op::Join,
            Phase::Waiting(..) | Phase::Holding(_) => Op::Check,
            Phase::Leaving(_) => Op::Withdraw,
        };
        op(self.claim.clone())
    }
}

//! The requests that a backend gets, and the answers that it gives.

use std::time::Duration;

use crate::claim::{Claim, ClaimId};
use crate::clock::Moment;
use crate::{Queue, Token};

/// A request about one claim. Each is safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// Adds the claim to the end of its queue, unless it is there already.
    Join(Claim),
    /// Like `Join` if the claim is there already, or is granted at once. Otherwise it adds no
    /// claim: [`State::Busy`].
    Try(Claim),
    /// Deletes the expired claims ahead, grants what that admits, and says where the claim stands.
    Check(Claim),
    /// Deletes the claim and grants what that admits: [`State::Withdrawn`]. If the claim was
    /// revoked the answer is [`State::Revoked`], and if it was not there, [`State::Gone`].
    Withdraw(Claim),
}

impl Op {
    /// The claim that this is about.
    pub fn claim(&self) -> &Claim {
        let (Self::Join(claim) | Self::Try(claim) | Self::Check(claim) | Self::Withdraw(claim)) =
            self;
        claim
    }
}

/// Where a claim stands.
///
/// `until` is a moment before which the store is sure to keep the claim. Count it from when the
/// request was **sent**: the reply may have been on its way for any length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The claim is granted.
    Held {
        /// The claim's fencing token.
        token: Token,
        /// When its lease ends.
        until: Moment,
    },
    /// The claim is in the queue, and [`changed`](super::DistributedLock::changed) will say when it is granted.
    Waiting {
        /// When its lease ends.
        until: Moment,
        /// When the queue may move with no word from [`changed`](super::DistributedLock::changed), such as when
        /// the holder's lease ends. The client's first waiter on the name is checked then.
        recheck: Option<Duration>,
    },
    /// The claim is in the queue, and the store cannot say when the queue moves.
    ///
    /// The client then polls with [`Op::Check`] for its first waiter on the name.
    Polling {
        /// When its lease ends.
        until: Moment,
        /// How many claims must leave before it is granted, as far as the store can cheaply tell.
        ///
        /// The client polls less often the higher this is, and the longer it has stayed the same.
        ahead: u32,
    },
    /// The claim waits directly behind an exclusive claim of [the same client](ClaimId::has_same_client).
    ///
    /// Nobody can get between the two. So when that claim is released, the client grants this one
    /// without waiting for the store, and trusts this one's own lease, also while renewals still say
    /// that it waits. The store must protect that lease as it would a holder's.
    ///
    /// A backend may give this answer to an [`Op::Join`], in place of `Waiting` or `Polling`. It never has to.
    Behind {
        /// When its lease ends.
        until: Moment,
        /// The token that it will have.
        token: Token,
        /// The token of the claim ahead.
        predecessor: Token,
    },
    /// An [`Op::Try`] would have had to wait.
    Busy,
    /// The claim was not added, since the queue has claims with this other number of slots.
    Mismatch(u32),
    /// The claim is granted but revoked. It blocks its queue until it is withdrawn or expires.
    Revoked,
    /// An [`Op::Withdraw`] deleted the claim.
    Withdrawn,
    /// The store has no such claim.
    Gone,
}

impl State {
    /// Until when the store keeps the claim, if it is held or waits.
    pub fn until(self) -> Option<Moment> {
        match self {
            Self::Held { until, .. }
            | Self::Waiting { until, .. }
            | Self::Polling { until, .. }
            | Self::Behind { until, .. } => Some(until),
            _ => None,
        }
    }
}

/// Which claims are worth a check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wake {
    /// These. Ids that the client does not know are ignored.
    Claims(Vec<ClaimId>),
    /// Any, as when a connection broke or came back and hints may have been missed.
    All,
}

/// Whom to revoke.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Mark the holder with this token and wake its client. The claim is not deleted.
    Token(Token),
    /// Delete the holder if another library made it. Such a holder cannot be told.
    ///
    /// A backend that shares its locks with no other library answers `false`.
    Foreign,
}

/// Part of a listing.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Any number of queues, even none. A name may come again on a later page.
    pub queues: Vec<Queue>,
    /// The cursor for the next page, unless this is the last.
    pub next: Option<String>,
}

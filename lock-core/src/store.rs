//! What a backend implements.

use std::time::Duration;

use async_trait::async_trait;

pub use crate::claim::{Claim, ClaimId};
pub use crate::clock::Moment;
pub use crate::config::read_password;
use crate::{Config, Finding, Queue, Token};

/// The most operations or claims in one call.
pub const MAX_BATCH: usize = 512;

/// The most calls to [`DistributedLock::apply`] that run at once. They never share a name.
pub const MAX_IN_FLIGHT: usize = 4;

/// One client's connection to a store that keeps a queue of claims for each name.
///
/// A backend only talks to its store. [`Locks`](crate::Locks) does the rest: batching, retries,
/// timeouts, renewal, margins, loss and cancellation.
///
/// # What the store must do
///
/// - Give each new claim a ticket, greater than every earlier ticket of its name. It is the token.
/// - Grant the front of the queue, as [`Mode::granted`](crate::Mode::granted) says.
/// - Delete a claim that was not renewed for a lease, by the store's own clock, before it grants
///   anyone behind it. That goes for waiting claims too. A grant does not extend a waiter's lease.
/// - Keep nothing for a name that has no claim and no stamp.
///
/// # Cancel safety
///
/// Any call may be dropped, and one that takes too long is. Its connection may hang, so the next
/// call must not use it.
#[async_trait]
pub trait DistributedLock: Send + Sync + 'static {
    /// The configuration that this client was made from.
    fn config(&self) -> &Config;

    /// Reaches the store now, and checks that it is fit for locks.
    ///
    /// Every other method does the same by itself whenever it has no connection.
    async fn connect(&self) -> Result<(), StoreError>;

    /// Carries out `ops`, with one result each. Those on one name take effect in order.
    ///
    /// A fault that concerns one name must not fail the others.
    async fn apply(&self, ops: &[Op]) -> Vec<Result<State, StoreError>>;

    /// Extends each claim's lease, and answers as [`Op::Check`] does.
    ///
    /// It never creates a claim, or extends one that is expired or revoked. It may wait for a
    /// change to one of its names, but never for a connection that `apply` uses.
    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State, StoreError>>;

    /// Waits until some of this client's claims are worth a check: granted, revoked or gone.
    ///
    /// It is only a hint, and is called again as soon as it returns. So while the store is out of
    /// reach, wait between attempts to connect. A store that cannot notify never returns.
    async fn changed(&self) -> Wake;

    /// The name's live claims, in order.
    async fn inspect(&self, name: &str) -> Result<Queue, StoreError>;

    /// One page of the held names that start with `prefix`, in any order.
    ///
    /// `cursor` is `None` at first, and then the last page's [`Page::next`].
    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError>;

    /// Revokes a holder of `name`, and says whether there was such a holder.
    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError>;

    /// Records that a run of `name` has just succeeded. The store drops the stamp after `keep`.
    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError>;

    /// How long ago `name` was stamped, by the store's clock, if the stamp is still kept.
    async fn stamped(&self, name: &str) -> Result<Option<Duration>, StoreError>;

    /// What an operator should know of this store: version, rights, eviction, replication.
    async fn diagnose(&self) -> Result<Vec<Finding>, StoreError> {
        Ok(Vec::new())
    }

    /// Ends the connections. It is the last call.
    async fn close(&self) {}
}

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
        /// The claim's ticket.
        token: Token,
        /// When its lease ends.
        until: Moment,
    },
    /// The claim is in the queue.
    Waiting {
        /// When its lease ends.
        until: Moment,
        /// When the queue may move with no word from [`DistributedLock::changed`], such as when
        /// the holder's lease ends. The client's first waiter on the name is checked then.
        recheck: Option<Duration>,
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

/// Why the store gave no answer. The text names the cause and the fix, and never a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The request may or may not have taken effect. It is worth repeating.
    #[error("{0}")]
    Unavailable(String),
    /// The store may have lost a grant, so it makes none for this much longer.
    #[error("it may have lost data in a restart or failover, so it grants nothing for another {:.1} s", .0.as_secs_f64())]
    Paused(Duration),
    /// The password is wrong, or a right is missing.
    #[error("{0}")]
    Denied(String),
    /// The store's settings, or the client's, rule out safe locks.
    #[error("{0}")]
    Unfit(String),
    /// The store has no room for another claim.
    #[error("{0}")]
    Full(String),
}

impl StoreError {
    /// Whether the same request is likely to work soon.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Paused(_))
    }
}

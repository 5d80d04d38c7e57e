//! For the authors of backends: the trait to implement, and the parts that backends share.

mod claim_queue;
mod epoch;
mod epoch_record;
mod limits;
mod op;
mod stamp;

use std::any::Any;
use std::time::Duration;

use async_trait::async_trait;

pub use self::claim_queue::{ClaimQueue, Context, StoredClaim};
pub use self::epoch::Epoch;
pub use self::epoch_record::{EpochRecord, EpochTracker, ServerState};
pub use self::limits::{Limits, MAX_BATCH, MAX_IN_FLIGHT, Partition};
pub use self::op::{Op, Page, State, Target, Wake};
pub use self::stamp::{Stamp, StampPage};
pub use crate::claim::{Claim, ClaimId};
pub use crate::clock::Moment;
pub use crate::config::read_password;
pub use crate::error::StoreError;
pub use crate::time_limit::{login_step, restart_time_limit};
use crate::{Config, Finding, Queue};

/// One client's connection to a store that keeps a queue of claims for each name.
///
/// A backend only talks to its store. [`Locks`](crate::Locks) does the rest: batching, retries,
/// timeouts, renewal, polling, sweeps, loss and cancellation.
///
/// Every async method runs on fencelock's I/O thread, which has a single-threaded tokio runtime
/// and serves all clients of the process. So a method must never block.
///
/// # What the store must do
///
/// - Give each new claim a token that is greater than every earlier token of its name.
/// - Grant the front of the queue, as [`Mode::granted`](crate::Mode::granted) says.
/// - Delete a claim that was not renewed for a lease, by the store's own clock, before it grants
///   anyone behind it. That goes for waiting claims too. A grant does not extend a waiter's lease.
/// - Keep nothing for a name that has no claim and no stamp.
///
/// # Cancel safety
///
/// A call is dropped if it takes too long, but never because a user cancelled a future. The
/// connection of a dropped call may hang, so the next call must not use it. Wrap each step of
/// opening a connection in [`login_step`], so that its time does not count against the call.
#[async_trait]
pub trait DistributedLock: Any + Send + Sync {
    /// The configuration that this client was made from.
    fn config(&self) -> &Config;

    /// How large a call may be, and how many may run at once on one partition.
    ///
    /// The client asks again for each batch, so the answer may change once the server is known.
    fn limits(&self) -> Limits {
        Limits::default()
    }

    /// The part of the store that has `name`, as far as the backend knows without I/O.
    ///
    /// Each call to [`apply`](Self::apply) or [`renew`](Self::renew) has the names of one
    /// partition, so a slow partition delays no other. The answer may be out of date by the time
    /// of the call, so the backend must still get each name to the right server.
    fn partition(&self, _name: &str) -> Partition {
        Partition::default()
    }

    /// Says whether one client may have this many claims, with this many bytes of names in all.
    ///
    /// The client asks before it takes on a claim, so that a claim past a limit is refused with
    /// [`StoreError::Full`] at once, and not after all the claims before it have been sent.
    fn check_capacity(&self, _claims: usize, _name_bytes: usize) -> Result<(), StoreError> {
        Ok(())
    }

    /// Reaches the store now, and checks that it is fit for locks.
    ///
    /// Every other method does the same by itself whenever it has no connection.
    async fn connect(&self) -> Result<(), StoreError>;

    /// Carries out `ops`, with one result each.
    ///
    /// They come in a fixed order, and take effect in it: all withdrawals, then all joins and
    /// tries, then all checks. No claim has two operations in one call, and no name is in two
    /// calls at once. A fault that concerns one name must not fail the others.
    ///
    /// While the store is [paused](Epoch), no answer is [`State::Held`], even for a claim whose grant
    /// is stored: that grant may have been made before anyone noticed the loss of data.
    async fn apply(&self, ops: &[Op]) -> Vec<Result<State, StoreError>>;

    /// Extends each claim's lease, and answers as [`Op::Check`] does.
    ///
    /// It never creates a claim, or extends one that is expired or revoked. It must not depend on
    /// a new connection: if the server takes no more, use the one that the claim was granted on.
    ///
    /// It works during a pause too, and then still answers [`State::Held`] for a stored grant. The
    /// client confirms a waiter's grant through [`apply`](Self::apply) before it trusts it.
    async fn renew(&self, claims: &[Claim]) -> Vec<Result<State, StoreError>>;

    /// Waits until some of this client's claims are worth a check: granted, revoked or gone.
    ///
    /// It is only a hint, and is called again as soon as it returns. So while the store is out of
    /// reach, wait between attempts to connect. A store that cannot notify leaves this method
    /// out, and answers for its waiters with [`State::Polling`].
    async fn changed(&self) -> Wake {
        std::future::pending().await
    }

    /// The name's live claims, in order.
    async fn inspect(&self, name: &str) -> Result<Queue, StoreError>;

    /// One page of the held names that start with `prefix`, in any order.
    ///
    /// `cursor` is `None` at first, and then the last page's [`Page::next`].
    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError>;

    /// Revokes a holder of `name`, and says whether there was such a holder.
    async fn revoke(&self, name: &str, target: Target) -> Result<bool, StoreError>;

    /// Records that a run of `name` has just succeeded, in place of any earlier stamp of the name.
    /// The store drops the stamp after `keep`, which is at least a millisecond.
    async fn stamp(&self, name: &str, keep: Duration) -> Result<(), StoreError>;

    /// The stamp of `name`, if it is still kept.
    ///
    /// A backend may implement [`stamped`](Self::stamped) instead. Its cooldowns then work, but
    /// cannot be shown.
    async fn inspect_stamp(&self, _name: &str) -> Result<Option<Stamp>, StoreError> {
        Err(stamp::cannot_be_shown())
    }

    /// How long ago `name` was stamped, by the store's clock, if the stamp is still kept.
    async fn stamped(&self, name: &str) -> Result<Option<Duration>, StoreError> {
        Ok(self.inspect_stamp(name).await?.map(|stamp| stamp.age))
    }

    /// One page of the kept stamps whose names start with `prefix`, in any order.
    ///
    /// `cursor` is `None` at first, and then the last page's [`StampPage::next`].
    async fn list_stamps(
        &self,
        _prefix: &str,
        _cursor: Option<&str>,
    ) -> Result<StampPage, StoreError> {
        Err(stamp::cannot_be_shown())
    }

    /// The number that all clients of the prefix add to the store's tokens, or 0 if there is none.
    ///
    /// If the store has none and `proposed` is not 0, it records that, atomically and for good. The
    /// client calls this after every call that has given it a token, so answer from memory unless
    /// the offset may have been recorded before that call's reply.
    ///
    /// If a backend leaves this method out, each client uses its own `token_offset`.
    async fn token_offset(&self, proposed: u64) -> Result<u64, StoreError> {
        Ok(proposed)
    }

    /// Deletes the expired claims and stamps of this client's prefix, also on names that nobody
    /// asks for again. A store that expires its data by itself leaves this method out.
    ///
    /// The client calls it every few seconds, less often if it is slow, and about once a lease
    /// while it is idle. So a backend checks its [`EpochRecord`] here too, and an idle client has
    /// met any pause before it needs a lock. A client that ends sooner calls it briefly before
    /// [`close`](Self::close). It may be dropped, so work in steps.
    async fn sweep(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// What an operator should know of this store: version, rights, eviction, replication.
    async fn diagnose(&self) -> Result<Vec<Finding>, StoreError> {
        Ok(Vec::new())
    }

    /// Ends the connections. It is the last call.
    async fn close(&self) {}
}

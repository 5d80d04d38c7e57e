//! What the keeper knows of each claim.

use std::sync::Arc;
use std::time::Duration;

use super::batches::Kind;
use super::hand_off::HandOff;
use super::message::{Caller, Confirmation, WaitPolicy};
use super::renewals::Renewal;
use super::timing::SLOW_FIRST_REQUEST;
use crate::grant::Grant;
use crate::store::{Claim, Moment, Op, StoreError};

pub(super) struct Record {
    pub claim: Claim,
    pub phase: Phase,
}

/// A claim goes through these in order, and may skip ahead.
///
/// The one way back is from `Waiting` to `Joining`, when the store has lost a waiter.
pub(super) enum Phase {
    /// No request has left yet, so the claim can be dropped without telling the store.
    Unsent(Acquire),
    /// The store may have the claim, but has not confirmed it.
    Joining(Acquire),
    /// The claim is in the store's queue.
    Waiting {
        acquire: Acquire,
        /// Its place among this client's waiters on the name.
        place: u64,
        /// What the last poll said, if the store cannot notify.
        position: Option<Position>,
        /// The end of the lease that the store has last confirmed.
        until: Moment,
        /// It is set if the claim is directly behind an exclusive claim of this client.
        hand_off: Option<HandOff>,
        renewal: Renewal,
    },
    Holding {
        grant: Arc<Grant>,
        /// Whether its predecessor's release has granted it. The store may then still call it a waiter.
        is_handed_off: bool,
        renewal: Renewal,
    },
    /// The store has not confirmed the withdrawal.
    Leaving {
        confirmation: Confirmation,
        retries: Retries,
        /// Whether the store had confirmed the claim.
        was_stored: bool,
    },
}

/// How many claims a waiter has had ahead of it, and since when.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub ahead: u32,
    pub since: Moment,
}

/// A call to `lock` or `try_lock` that has no answer yet, and how its requests have gone.
pub(super) struct Acquire {
    pub caller: Caller,
    pub retries: Retries,
}

/// Decides for how long a claim's failed requests are repeated.
#[derive(Clone, Copy, Default)]
pub(super) struct Retries {
    /// When the current run of failed requests began.
    pub failing_since: Option<Moment>,
    /// From this moment on, the caller is told of a failure. It is `None` while the caller is
    /// willing to wait for the lock.
    pub report_errors_at: Option<Moment>,
}

impl Retries {
    pub(super) fn until(deadline: Moment) -> Self {
        Self { failing_since: None, report_errors_at: Some(deadline) }
    }

    /// Notes a failure, and returns for how long requests have been failing.
    pub(super) fn note_failure(&mut self, now: Moment) -> Duration {
        now.since(*self.failing_since.get_or_insert(now))
    }

    /// Whether the caller only needs to know how the lock stands now, as after its timeout.
    pub(super) fn has_stopped_waiting(self) -> bool {
        self.report_errors_at.is_some()
    }

    /// Whether to tell the caller of `error`, which has not been noted yet.
    ///
    /// A first request that was slow, and then broke, is still repeated once. One that timed out is not.
    pub(super) fn is_time_to_report(self, now: Moment, error: &StoreError) -> bool {
        let is_first = self.failing_since.is_none() && matches!(error, StoreError::Unavailable(_));
        let extra = if is_first { SLOW_FIRST_REQUEST } else { Duration::ZERO };
        self.report_errors_at.is_some_and(|deadline| deadline + extra <= now)
    }
}

impl Phase {
    pub(super) fn acquire(&mut self) -> Option<&mut Acquire> {
        match self {
            Self::Unsent(acquire) | Self::Joining(acquire) | Self::Waiting { acquire, .. } => {
                Some(acquire)
            }
            Self::Holding { .. } | Self::Leaving { .. } => None,
        }
    }

    pub(super) fn into_acquire(self) -> Option<Acquire> {
        match self {
            Self::Unsent(acquire) | Self::Joining(acquire) | Self::Waiting { acquire, .. } => {
                Some(acquire)
            }
            Self::Holding { .. } | Self::Leaving { .. } => None,
        }
    }

    pub(super) fn renewal(&mut self) -> Option<&mut Renewal> {
        match self {
            Self::Waiting { renewal, .. } | Self::Holding { renewal, .. } => Some(renewal),
            Self::Unsent(_) | Self::Joining(_) | Self::Leaving { .. } => None,
        }
    }

    /// The kind of operation that moves a claim on from this phase.
    pub(super) fn next_kind(&self) -> Kind {
        match self {
            Self::Unsent(_) | Self::Joining(_) => Kind::Join,
            Self::Waiting { .. } | Self::Holding { .. } => Kind::Check,
            Self::Leaving { .. } => Kind::Withdraw,
        }
    }

    pub(super) fn mark_sent(&mut self) {
        *self = match self.take() {
            Self::Unsent(acquire) => Self::Joining(acquire),
            other => other,
        };
    }

    /// Moves the phase out, and leaves the claim as one that is leaving with nobody waiting for that.
    pub(super) fn take(&mut self) -> Self {
        let (confirmation, retries, was_stored) = Default::default();
        std::mem::replace(self, Self::Leaving { confirmation, retries, was_stored })
    }
}

impl Record {
    /// The operation that moves the claim on.
    pub(super) fn next_op(&self) -> Op {
        let op = match &self.phase {
            Phase::Unsent(acquire) | Phase::Joining(acquire) => match acquire.caller.wait {
                WaitPolicy::Never => Op::Try,
                WaitPolicy::Until(_) | WaitPolicy::Forever => Op::Join,
            },
            Phase::Waiting { .. } | Phase::Holding { .. } => Op::Check,
            Phase::Leaving { .. } => Op::Withdraw,
        };
        op(self.claim.clone())
    }
}

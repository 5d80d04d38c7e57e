//! How long a granted claim can be trusted.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use tokio::sync::Notify;

use crate::runtime::Runtime;
use crate::store::{Claim, Moment};
use crate::{Error, Loss, Token, telemetry};

/// A granted claim. The keeper extends it, and guards read it.
#[derive(Debug)]
pub(crate) struct Grant {
    pub claim: Claim,
    pub token: Token,
    since: Moment,
    validity: Mutex<Validity>,
    changed: Notify,
    runtime: Runtime,
}

#[derive(Debug)]
struct Validity {
    deadline: Moment,
    /// The end of `max_hold`, which no renewal moves.
    limit: Option<Moment>,
    loss: Option<Loss>,
}

impl Grant {
    pub(crate) fn new(
        claim: Claim,
        token: Token,
        now: Moment,
        deadline: Moment,
        runtime: Runtime,
    ) -> Self {
        telemetry::granted();
        let validity = Mutex::new(Validity { deadline, limit: None, loss: None });
        Self { claim, token, since: now, validity, changed: Notify::new(), runtime }
    }

    /// Why it can no longer be trusted, if so.
    pub(crate) fn loss(&self) -> Option<Loss> {
        if self.runtime.is_inherited() { Some(Loss::Forked) } else { self.validity().loss }
    }

    /// The store grants no conflicting claim before this.
    pub(crate) fn deadline(&self) -> Moment {
        if self.runtime.is_inherited() { self.since } else { self.validity().deadline }
    }

    /// When the claim is to be withdrawn even if its guard lives on.
    pub(crate) fn withdraw_at(&self) -> Option<Moment> {
        let validity = self.validity();
        match validity.loss {
            None => validity.limit,
            // Its guard's own withdrawal is on the way, and wants the store's answer.
            Some(Loss::Released) => None,
            Some(_) => Some(validity.deadline),
        }
    }

    pub(crate) fn error(&self, cause: Loss) -> Error {
        Error::Lost { name: self.claim.name.to_string(), cause }
    }

    /// Moves the deadline on, unless the grant is lost.
    pub(crate) fn extend(&self, deadline: Moment) {
        let mut validity = self.validity();
        if validity.loss.is_none() {
            validity.deadline =
                validity.deadline.max(validity.limit.map_or(deadline, |limit| limit.min(deadline)));
        }
    }

    /// Keeps the deadline from passing `limit`.
    pub(crate) fn set_max_hold(&self, limit: Moment) {
        let mut validity = self.validity();
        validity.limit = Some(validity.limit.map_or(limit, |earlier| earlier.min(limit)));
        validity.deadline = validity.deadline.min(limit);
        drop(validity);
        self.changed.notify_waiters();
    }

    /// Ends the grant, and returns the first cause that ended it.
    pub(crate) fn lose(&self, cause: Loss) -> Loss {
        // A forked child must not take the mutex, which another of its parent's threads may have held.
        if self.runtime.is_inherited() {
            return Loss::Forked;
        }
        let mut validity = self.lock();
        // A revoked grant keeps its cause, but releasing it still brings its deadline forward.
        if let Some(first) = validity.loss.filter(|&first| first != Loss::Revoked) {
            return first;
        }
        let now = validity.expire();
        // A revoked claim stays in the store until its deadline, so that its work can wind down.
        if cause != Loss::Revoked {
            validity.deadline = validity.deadline.min(now);
        }
        let first = *validity.loss.get_or_insert(cause);
        drop(validity);
        self.changed.notify_waiters();
        first
    }

    /// Waits for the loss on a timer of its own, since the keeper may be stuck.
    pub(crate) async fn lost(&self) -> Error {
        loop {
            let changed = self.changed.notified();
            if let Some(cause) = self.loss() {
                return self.error(cause);
            }
            let mut timer = pin!(self.runtime.timeout_at(self.deadline(), changed));
            // A timer is late after a suspend or a blocked thread, so every poll reads the clock.
            poll_fn(|task| match self.loss() {
                Some(_) => Poll::Ready(()),
                None => timer.as_mut().poll(task).map(drop),
            })
            .await;
        }
    }

    /// Ends the grant if nothing else has, and tells the logs and metrics. The keeper calls it once.
    pub(crate) fn end_and_report(&self, cause: Loss, now: Moment) {
        let cause = self.lose(cause);
        telemetry::ended(&self.claim.name, self.token, cause, now.since(self.since));
    }

    /// The validity, brought up to date with the clock.
    fn validity(&self) -> MutexGuard<'_, Validity> {
        let mut validity = self.lock();
        validity.expire();
        validity
    }

    fn lock(&self) -> MutexGuard<'_, Validity> {
        self.validity.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Validity {
    /// Marks the grant lost if its deadline has passed, and returns the time.
    ///
    /// The clock is read under the mutex, so no renewal can revive a grant that a reader saw expire.
    fn expire(&mut self) -> Moment {
        let now = Moment::now();
        if self.loss.is_none() && now >= self.deadline {
            let is_limit = self.limit == Some(self.deadline);
            self.loss = Some(if is_limit { Loss::MaxHold } else { Loss::Expired });
        }
        now
    }
}

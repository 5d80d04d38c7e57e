//! How long a granted claim can be trusted.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use tokio::sync::Notify;
use tokio::time::timeout_at;

use crate::store::{Claim, Moment};
use crate::{Error, Loss, Token, telemetry};

/// A granted claim. The keeper extends it, and guards read it.
#[derive(Debug)]
pub(crate) struct Grant {
    pub claim: Claim,
    pub token: Token,
    since: Moment,
    trust: Mutex<Trust>,
    changed: Notify,
}

#[derive(Debug)]
struct Trust {
    deadline: Moment,
    /// The end of `max_hold`, which no renewal moves.
    limit: Option<Moment>,
    loss: Option<Loss>,
}

impl Grant {
    pub(crate) fn new(claim: Claim, token: Token, now: Moment, deadline: Moment) -> Self {
        telemetry::granted();
        let trust = Mutex::new(Trust { deadline, limit: None, loss: None });
        Self { claim, token, since: now, trust, changed: Notify::new() }
    }

    /// Why it can no longer be trusted, if so.
    pub(crate) fn loss(&self) -> Option<Loss> {
        self.trust().loss
    }

    /// Nobody else is granted the claim's place before this.
    pub(crate) fn deadline(&self) -> Moment {
        self.trust().deadline
    }

    /// When the claim is to be withdrawn even if its guard lives on.
    pub(crate) fn end(&self) -> Option<Moment> {
        let trust = self.trust();
        match trust.loss {
            None => trust.limit,
            // Its guard's own withdrawal is on the way, and wants the store's answer.
            Some(Loss::Released) => None,
            Some(_) => Some(trust.deadline),
        }
    }

    pub(crate) fn error(&self, cause: Loss) -> Error {
        Error::Lost { name: self.claim.name.to_string(), cause }
    }

    /// Moves the deadline on, unless the grant is lost.
    pub(crate) fn extend(&self, deadline: Moment) {
        let mut trust = self.trust();
        if trust.loss.is_none() {
            trust.deadline =
                trust.deadline.max(trust.limit.map_or(deadline, |limit| limit.min(deadline)));
        }
    }

    /// Keeps the deadline from passing `limit`.
    pub(crate) fn limit(&self, limit: Moment) {
        let mut trust = self.trust();
        trust.limit = Some(trust.limit.map_or(limit, |earlier| earlier.min(limit)));
        trust.deadline = trust.deadline.min(limit);
        drop(trust);
        self.changed.notify_waiters();
    }

    /// Ends the grant, and returns the first cause that ended it.
    pub(crate) fn lose(&self, cause: Loss) -> Loss {
        let mut trust = self.lock();
        if let Some(first) = trust.loss.filter(|&first| first != Loss::Revoked) {
            return first;
        }
        let now = trust.expire();
        // A revoked claim stays in the store until its deadline, so that its work can wind down.
        if cause != Loss::Revoked {
            trust.deadline = trust.deadline.min(now);
        }
        let first = *trust.loss.get_or_insert(cause);
        drop(trust);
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
            let mut timer = pin!(timeout_at(self.deadline().instant(), changed));
            // A timer is late after a suspend or a blocked thread, so every poll reads the clock.
            poll_fn(|task| match self.loss() {
                Some(_) => Poll::Ready(()),
                None => timer.as_mut().poll(task).map(drop),
            })
            .await;
        }
    }

    /// Tells the logs and metrics how the grant ended. The keeper calls it once, as it lets go.
    pub(crate) fn report(&self, now: Moment) {
        let cause = self.lose(Loss::Closed);
        telemetry::ended(&self.claim.name, self.token, cause, now.since(self.since));
    }

    /// The trust as it is now.
    fn trust(&self) -> MutexGuard<'_, Trust> {
        let mut trust = self.lock();
        trust.expire();
        trust
    }

    fn lock(&self) -> MutexGuard<'_, Trust> {
        self.trust.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Trust {
    /// Reads the clock. That is done under the mutex, so no renewal revives what a reader saw expire.
    fn expire(&mut self) -> Moment {
        let now = Moment::now();
        if self.loss.is_none() && now >= self.deadline {
            let is_limit = self.limit == Some(self.deadline);
            self.loss = Some(if is_limit { Loss::MaxHold } else { Loss::Expired });
        }
        now
    }
}

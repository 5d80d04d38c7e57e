//! Lets concurrent calls share one login, or one search for the primaries.

use std::time::Duration;

use lock_core::store::{Moment, StoreError, login_step};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error::no_answer;

/// An attempt that one call makes while the others wait for its outcome.
///
/// The attempt may hang. So once it has run for `max_age`, the next call to arrive makes another
/// beside it, and all the calls take the outcome of whichever ends first.
pub(crate) struct SharedAttempt<T> {
    max_age: Duration,
    /// When the latest attempt started, unless there has been an outcome since.
    started: Mutex<Option<Moment>>,
    outcome: watch::Sender<Result<T, StoreError>>,
}

impl<T: Clone> SharedAttempt<T> {
    pub(crate) fn new(max_age: Duration) -> Self {
        Self { max_age, started: Mutex::new(None), outcome: watch::Sender::new(Err(no_answer())) }
    }

    /// Makes `attempt` or joins a recent one. The time does not count against the call's limit.
    pub(crate) async fn run(
        &self,
        attempt: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let (mut outcomes, must_attempt) = (self.outcome.subscribe(), self.try_start());
        login_step(async {
            tokio::select! {
                biased;
                _ = outcomes.changed() => {}
                outcome = attempt, if must_attempt => {
                    *self.started.lock() = None;
                    let _ = self.outcome.send_replace(outcome);
                }
            }
        })
        .await?;
        self.outcome.borrow().clone()
    }

    fn try_start(&self) -> bool {
        let (mut started, now) = (self.started.lock(), Moment::now());
        let is_due = started.is_none_or(|started| now >= started + self.max_age);
        if is_due {
            *started = Some(now);
        }
        is_due
    }
}

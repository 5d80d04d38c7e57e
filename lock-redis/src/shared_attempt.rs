//! Lets concurrent calls share one login, or one search for the primaries.

use std::time::Duration;

use lock_core::Config;
use lock_core::store::{Moment, StoreError, login_step};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep_until;

use crate::error::no_answer;

/// An attempt that one call makes while the others wait for its outcome.
///
/// The attempt may hang, or be dropped with its call. So once it is `max_age` old, a waiting call
/// makes another beside it, and all the calls take the outcome of whichever ends first.
pub(crate) struct SharedAttempt<T> {
    max_age: Duration,
    /// When the latest attempt started, unless there has been an outcome since.
    started: Mutex<Option<Moment>>,
    outcome: watch::Sender<Result<T, StoreError>>,
}

impl<T: Clone> SharedAttempt<T> {
    pub(crate) fn new(config: &Config) -> Self {
        let max_age = config.request_timeout();
        Self { max_age, started: Mutex::new(None), outcome: watch::Sender::new(Err(no_answer())) }
    }

    /// Makes `attempt` or joins a recent one. The time does not count against the call's limit.
    pub(crate) async fn run(
        &self,
        attempt: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let mut outcomes = self.outcome.subscribe();
        let attempt_when_due = async {
            while let Err(due) = self.try_start() {
                sleep_until(due.instant()).await;
            }
            attempt.await
        };
        login_step(async {
            tokio::select! {
                biased;
                _ = outcomes.changed() => {}
                outcome = attempt_when_due => {
                    *self.started.lock() = None;
                    let _ = self.outcome.send_replace(outcome);
                }
            }
        })
        .await?;
        self.outcome.borrow().clone()
    }

    /// Notes that an attempt starts now, or else says when the next one may.
    fn try_start(&self) -> Result<(), Moment> {
        let (mut started, now) = (self.started.lock(), Moment::now());
        if let Some(due) = started.map(|started| started + self.max_age).filter(|due| now < *due) {
            return Err(due);
        }
        *started = Some(now);
        Ok(())
    }
}

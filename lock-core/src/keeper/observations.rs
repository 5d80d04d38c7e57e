//! What the recent calls say of a partition: whether it answers, and how fast.

use std::collections::VecDeque;
use std::time::Duration;

use super::outage_log::OutageLog;
use super::timing::TIMEOUT_GRACE;
use crate::store::{Limits, MAX_BATCH, Moment, State, StoreError};
use crate::time_limit::REQUEST_TIMEOUT;

#[derive(Default)]
pub(super) struct Observations {
    /// When a call last had an answer for any of its claims.
    pub last_answer: Option<Moment>,
    log: OutageLog,
    any_call: RecentTimes,
    large_call: RecentTimes,
}

impl Observations {
    /// Logs the start or the end of an outage.
    ///
    /// If all of a call's results are errors, the fault is with the partition and not with a name,
    /// and the first is returned.
    pub(super) fn log<'a>(
        &mut self,
        store: &str,
        results: &'a [Result<State, StoreError>],
        has_new_claim: bool,
        now: Moment,
    ) -> Option<&'a StoreError> {
        let mut errors = results.iter().filter_map(|result| result.as_ref().err());
        let pause = errors.clone().find(|error| matches!(error, StoreError::Paused(_)));
        let outage = errors.next().filter(|_| results.iter().all(Result::is_err));
        match pause.or(outage) {
            Some(error) => self.log.failed(store, error, has_new_claim, now),
            None => self.log.succeeded(store, has_new_claim, now),
        }
        outage
    }

    /// Notes a call that was answered. A large one was at least half full.
    pub(super) fn answered(&mut self, now: Moment, took: Duration, is_large: bool) {
        self.last_answer = Some(now);
        self.any_call.add(took);
        if is_large {
            self.large_call.add(took);
        }
    }

    pub(super) fn is_working(&self) -> bool {
        self.last_answer.is_some() && !self.log.is_failing()
    }

    /// How long the store has at a caller's timeout. A slow link needs more than the usual time,
    /// since the last check may have to wait for the name's batch in flight.
    pub(super) fn timeout_grace(&self) -> Duration {
        (self.any_call.shortest() * 3).clamp(TIMEOUT_GRACE, REQUEST_TIMEOUT)
    }

    /// How many claims the client can renew in half a lease, at the present speed of its calls.
    pub(super) fn renewal_capacity(&self, limits: Limits, lease: Duration) -> usize {
        let rounds = (lease / 2).div_duration_f64(self.large_call.shortest()).max(1.0);
        let calls = (rounds as usize).saturating_mul(limits.renewals_in_flight.max(1));
        calls.saturating_mul(limits.batch_size.clamp(1, MAX_BATCH))
    }
}

/// The times of the last few calls. The shortest leaves out logins and passing stalls.
#[derive(Default)]
struct RecentTimes(VecDeque<Duration>);

impl RecentTimes {
    const KEPT: usize = 8;

    fn add(&mut self, time: Duration) {
        self.0.truncate(Self::KEPT - 1);
        self.0.push_front(time);
    }

    fn shortest(&self) -> Duration {
        self.0.iter().copied().min().unwrap_or_default()
    }
}

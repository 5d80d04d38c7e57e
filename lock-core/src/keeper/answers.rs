//! What each answer from the store, and each failure, means for a claim.

use std::sync::Arc;
use std::time::Duration;

use super::Keeper;
use super::alarms::Alarm;
use super::record::{Outcome, Phase, Renewal};
use crate::grant::Grant;
use crate::store::{ClaimId, Moment, Op, State, StoreError};
use crate::{Error, Loss, Mode, Token};

/// What a state is the answer to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Asked {
    Join,
    Check,
    Withdraw,
}

impl Asked {
    pub(super) fn of(op: &Op) -> Self {
        match op {
            Op::Join(_) | Op::Try(_) => Self::Join,
            Op::Check(_) => Self::Check,
            Op::Withdraw(_) => Self::Withdraw,
        }
    }
}

/// When a holder stops trusting a lease. It gives up first, by a margin for clocks that drift.
fn deadline(sent: Moment, until: Moment) -> Moment {
    until - (until.since(sent) / 10 + Duration::from_millis(2))
}

impl Keeper {
    pub(super) fn answered(&mut self, id: ClaimId, asked: Asked, sent: Moment, state: State) {
        let Some(record) = self.records.get(&id) else { return };
        match (&record.phase, asked) {
            (Phase::Asking(_), Asked::Join) => {
                self.plan_renewal(id, sent, Some(state));
                self.answer_caller(id, sent, state);
            }
            (Phase::Waiting(..), _) => self.answer_caller(id, sent, state),
            (Phase::Holding(grant), _) => {
                match state {
                    State::Held { token, until } if token == grant.token => {
                        grant.extend(deadline(sent, until))
                    }
                    // The two lanes overtake each other, so this is from before the grant.
                    State::Waiting { .. } | State::Polling { .. } => {}
                    State::Revoked => _ = grant.lose(Loss::Revoked),
                    _ => _ = grant.lose(Loss::Gone),
                }
                self.withdraw_when_over(id);
            }
            (Phase::Leaving(_), Asked::Withdraw) => {
                let lost =
                    |cause: Loss| Err(Error::Lost { name: record.claim.name.to_string(), cause });
                let result = match state {
                    State::Revoked => lost(Loss::Revoked),
                    // After a failed try, it may be that try which removed the claim.
                    State::Gone if record.failing_since.is_none() => lost(Loss::Gone),
                    _ => Ok(()),
                };
                self.forget(id, result);
            }
            (Phase::Asking(_) | Phase::Leaving(_), _) => {}
        }
    }

    fn answer_caller(&mut self, id: ClaimId, sent: Moment, state: State) {
        let Some(record) = self.records.get_mut(&id) else { return };
        match state {
            State::Held { token, until } if deadline(sent, until) > self.now => {
                self.grant(id, token, deadline(sent, until))
            }
            // A grant that arrives past its deadline is none. The next renewal makes it one, or finds it gone.
            State::Held { .. } => {
                self.enqueue(id);
                self.failed(
                    id,
                    &StoreError::Unavailable("its answers take longer than the lease".into()),
                );
            }
            State::Waiting { .. } if record.give_up.is_some() => {
                self.turn_away(id, Ok(Outcome::Busy))
            }
            State::Waiting { recheck, .. } => {
                record.failing_since = None;
                if let Phase::Asking(caller) | Phase::Waiting(caller, _) = &mut record.phase {
                    caller.queued.take().map(|queued| queued.send(()));
                }
                self.enqueue(id);
                self.plan_recheck(id, recheck);
            }
            State::Polling { until, .. } => {
                let recheck = Some(Duration::from_millis(5));
                self.answer_caller(id, sent, State::Waiting { until, recheck });
            }
            State::Busy => {
                record.sent = false;
                self.turn_away(id, Ok(Outcome::Busy));
            }
            State::Mismatch(theirs) => {
                let cause = format!(
                    "this call asks for {}, and another for {}",
                    record.claim.mode,
                    Mode::Slots(theirs)
                );
                let mismatch = Error::Mismatch { name: record.claim.name.to_string(), cause };
                self.turn_away(id, Err(mismatch));
            }
            State::Revoked => self.turn_away(id, Ok(Outcome::Missed)),
            // It expired, or the store forgot it. It joins again, at the end of the queue.
            State::Gone | State::Withdrawn => {
                record.renewal = Renewal::Off;
                if let Some(caller) = self.take_caller(id) {
                    self.advance(id, Phase::Asking(caller));
                    self.send_next(id);
                }
            }
        }
    }

    fn enqueue(&mut self, id: ClaimId) {
        let Some(record) =
            self.records.get(&id).filter(|record| matches!(record.phase, Phase::Asking(_)))
        else {
            return;
        };
        let Some(line) = self.lines.get_mut(&record.claim.name) else { return };
        let place = line.waiters.last_key_value().map_or(0, |(last, _)| last + 1);
        line.waiters.insert(place, id);
        if let Some(caller) = self.take_caller(id) {
            self.advance(id, Phase::Waiting(caller, place));
        }
    }

    /// Only the first waiter rechecks. The others move no sooner than it does.
    fn plan_recheck(&mut self, id: ClaimId, recheck: Option<Duration>) {
        let Some(name) = self.records.get(&id).map(|record| &record.claim.name) else { return };
        if self.lines.get(name).and_then(|line| line.waiters.values().next()) == Some(&id) {
            let alarm = Alarm::Recheck(name.clone());
            match recheck {
                Some(after) => {
                    self.alarms.set(alarm, self.now + after.max(Duration::from_millis(1)))
                }
                None => self.alarms.clear(alarm),
            }
        }
    }

    fn grant(&mut self, id: ClaimId, token: Token, deadline: Moment) {
        let Some(record) = self.records.get(&id) else { return };
        let grant = Arc::new(Grant::new(record.claim.clone(), token, self.now, deadline));
        self.alarms.clear(Alarm::Claim(id));
        let caller = match self.advance(id, Phase::Holding(grant.clone())) {
            Some(Phase::Asking(caller)) => caller,
            Some(Phase::Waiting(caller, _)) => {
                // Those behind it may be granted too. Doubling finds n of them in log n round trips.
                if grant.claim.mode != Mode::Exclusive {
                    self.update_line(&grant.claim.name, |line| line.checks += 2);
                }
                caller
            }
            _ => return,
        };
        // If the caller is gone, its withdrawal is on the way.
        let _ = caller.reply.send(Ok(Outcome::Granted(grant)));
    }

    /// Decides whether a claim whose request failed tries again.
    pub(super) fn failed(&mut self, id: ClaimId, error: &StoreError) {
        let Some(record) = self.records.get_mut(&id) else { return };
        // A store that is paused does answer, and its pause has an end.
        if matches!(error, StoreError::Paused(_)) {
            record.failing_since = None;
        }
        // After a lease of failures the store has dropped the claim by itself.
        let hopeless = self.now.since(*record.failing_since.get_or_insert(self.now)) >= self.lease;
        let impatient = record.give_up.is_some_and(|at| at <= self.now);
        match &mut record.phase {
            Phase::Asking(_) if !error.is_transient() => {
                self.turn_away(id, Err(error.at(&self.store)))
            }
            Phase::Asking(_) | Phase::Waiting(..) if hopeless || impatient => {
                self.turn_away(id, Err(error.at(&self.store)))
            }
            Phase::Asking(_) | Phase::Waiting(..) => {}
            Phase::Holding(_) => self.withdraw_when_over(id),
            Phase::Leaving(reply) => {
                if impatient && let Some(reply) = reply.take() {
                    let _ = reply.send(Err(error.at(&self.store)));
                }
                if let Some(closing) = self.closing.as_mut().filter(|_| impatient) {
                    closing.result = Err(error.at(&self.store));
                }
                if hopeless || (impatient && self.closing.is_some()) {
                    self.forget(id, Err(error.at(&self.store)));
                }
            }
        }
    }

    /// Returns the error of a call that failed as a whole: that is about the store, not a name.
    pub(super) fn observe<'a>(
        &mut self,
        results: &'a [Result<State, StoreError>],
    ) -> Option<&'a StoreError> {
        let mut errors = results.iter().filter_map(|result| result.as_ref().err());
        let pause = errors.clone().find(|error| matches!(error, StoreError::Paused(_)));
        let outage = errors.next().filter(|_| results.iter().all(Result::is_err));
        if outage.is_none() {
            self.last_answer = self.now;
        }
        self.health.observe(&self.store, pause.or(outage));
        outage.filter(|error| matches!(error, StoreError::Unavailable(_)))
    }
}

//! What each answer from the store, and each failure, means for a claim.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::alarms::Alarm;
use super::batches::Kind;
use super::hand_off::HandOff;
use super::message::Outcome;
use super::record::{Phase, Position};
use super::renewals::{Renewal, RenewalStatus};
use super::requests::{Batch, RenewalCall};
use super::state::Keeper;
use super::timing::{self, BRIEF_RETRY, back_off, holder_deadline};
use crate::grant::Grant;
use crate::store::{ClaimId, MAX_BATCH, Moment, Partition, State, StoreError};
use crate::{Error, Loss, Mode, Token, telemetry};

/// How a call to `apply` or `renew` ended.
pub(super) struct Answers {
    /// There is one for each operation or claim.
    pub results: Vec<Result<State, StoreError>>,
    /// How long the call took, without any login.
    pub took: Duration,
}

impl Keeper {
    pub(super) fn batch_answered(&mut self, batch: Batch, answers: Answers) {
        let Batch { partition, sent, names, ops } = batch;
        self.batches.answered(partition, ops.len());
        let has_new_claim = ops.iter().any(|op| Kind::of(op) == Kind::Join);
        if let Some(error @ StoreError::Unavailable(_)) =
            self.observe(partition, &answers, has_new_claim)
        {
            self.fail_backlog_if_hung(partition, sent, error);
        }
        let mut failures: HashMap<&Arc<str>, Vec<_>> = HashMap::default();
        for (op, result) in ops.iter().zip(answers.results) {
            let (claim, kind) = (op.claim(), Kind::of(op));
            match result {
                Ok(state) => self.on_state(claim.id, kind, sent, state),
                Err(error) => {
                    failures.entry(&claim.name).or_default().push((claim.id, kind, error))
                }
            }
        }
        for name in &names {
            match failures.get(name) {
                Some(failed) => self.retry_later(name, failed),
                None => self.batches.succeed(name),
            }
        }
    }

    /// When a partition hangs, the requests that wait for a batch fail too, and do not each wait
    /// for a timeout of their own.
    fn fail_backlog_if_hung(&mut self, partition: Partition, sent: Moment, error: &StoreError) {
        let last_answer = self.observations.get(&partition).and_then(|seen| seen.last_answer);
        if self.now.since(last_answer.map_or(sent, |last| last.max(sent))) >= BRIEF_RETRY {
            self.batches.backlog(partition).into_iter().for_each(|id| self.on_error(id, error));
        }
    }

    /// Queues a name's failed operations again, to be sent after a back-off.
    fn retry_later(&mut self, name: &Arc<str>, failed: &[(ClaimId, Kind, StoreError)]) {
        let earlier_failures = self.batches.count_failure(name);
        // The retries may fill every batch, so from the second failure on, those behind them fail too.
        let transient = failed.iter().filter(|(.., error)| error.is_transient());
        if let Some((_, kind, error)) = transient.min_by_key(|(_, kind, _)| kind)
            && earlier_failures > 0
        {
            self.batches
                .pending_from(name, *kind)
                .into_iter()
                .for_each(|id| self.on_error(id, error));
        }
        for (id, _, error) in failed {
            self.on_error(*id, error);
            self.queue_next_op(*id);
        }
        self.alarms.set(Alarm::Retry(name.clone()), self.now + back_off(earlier_failures));
    }

    pub(super) fn renewal_answered(&mut self, call: &RenewalCall, answers: Answers) {
        self.renewals.answered(call.partition);
        self.observe(call.partition, &answers, false);
        for (claim, result) in call.claims.iter().zip(answers.results) {
            let status = self.schedule_renewal(call.sent, result.as_ref().ok().copied());
            let Some(renewal) = self.renewal_in(call, claim.id) else { continue };
            renewal.status = status;
            match result {
                Ok(state) => self.on_renewed(claim.id, call.sent, state),
                Err(error) => {
                    telemetry::renewal_failed(&error);
                    self.on_error(claim.id, &error);
                }
            }
        }
    }

    /// The call is still logging in, perhaps to a server that will never answer. So its claims go
    /// into another call as well, and whichever answers first extends them.
    pub(super) fn renewal_overdue(&mut self, call: &RenewalCall) {
        let status = self.schedule_renewal(call.sent, None);
        for claim in call.claims.iter() {
            if let Some(renewal) = self.renewal_in(call, claim.id)
                && renewal.status == RenewalStatus::InFlight
            {
                renewal.status = status;
            }
        }
    }

    /// The claim's renewal, unless the claim has left, or has joined again since `call` was sent.
    fn renewal_in(&mut self, call: &RenewalCall, id: ClaimId) -> Option<&mut Renewal> {
        let renewal = self.records.get_mut(&id)?.phase.renewal()?;
        (renewal.first_call <= call.number).then_some(renewal)
    }

    /// Plans the renewal that follows a request sent at `sent`. Without an answer, that is soon.
    fn schedule_renewal(&mut self, sent: Moment, state: Option<State>) -> RenewalStatus {
        let soon = timing::renewal_retry(self.now, self.lease);
        let until = state.and_then(State::until);
        let due = until.map_or(soon, |until| timing::next_renewal(sent, until, self.lease));
        self.renewals.schedule(due.max(soon))
    }

    /// Returns the error of a call that failed as a whole.
    fn observe<'a>(
        &mut self,
        partition: Partition,
        answers: &'a Answers,
        has_new_claim: bool,
    ) -> Option<&'a StoreError> {
        let observations = self.observations.entry(partition).or_default();
        let is_large = answers.results.len() >= self.store.limits().batch_size.min(MAX_BATCH) / 2;
        let outage = observations.log(&self.address, &answers.results, has_new_claim, self.now);
        if outage.is_none() {
            observations.answered(self.now, answers.took, is_large);
        }
        outage
    }

    /// Takes the answer to a renewal.
    ///
    /// A store renews during its pause too, so a waiter's grant counts only once a check confirms it.
    fn on_renewed(&mut self, id: ClaimId, sent: Moment, state: State) {
        let phase = self.records.get(&id).map(|record| &record.phase);
        match (phase, state) {
            (Some(Phase::Waiting { .. }), State::Held { until, .. })
                if holder_deadline(sent, until) > self.now =>
            {
                if self.extend_wait(id, sent, until) {
                    self.queue_next_op(id);
                }
            }
            _ => self.on_state(id, Kind::Check, sent, state),
        }
    }

    /// Notes a waiter's new lease, and returns false if the claim had to be given up.
    ///
    /// That is so if its last lease had run out by this client's clock. The primary may have expired
    /// the claim and granted a later token, and a promoted replica with a slow clock may know
    /// of neither.
    fn extend_wait(&mut self, id: ClaimId, sent: Moment, new_end: Moment) -> bool {
        let phase = self.records.get_mut(&id).map(|record| &mut record.phase);
        let Some(Phase::Waiting { until, hand_off, .. }) = phase else { return true };
        if let Some(HandOff { deadline, .. }) = hand_off {
            *deadline = holder_deadline(sent, new_end).max(*deadline);
        }
        let has_lapsed = *until <= self.now;
        *until = new_end.max(*until);
        if has_lapsed {
            self.refuse(id, Ok(Outcome::ClaimAgain));
        }
        !has_lapsed
    }

    /// Takes the answer to an operation of this kind. An answer that is about an earlier phase
    /// of the claim is ignored.
    fn on_state(&mut self, id: ClaimId, kind: Kind, sent: Moment, state: State) {
        let Some(record) = self.records.get(&id) else { return };
        match (&record.phase, kind) {
            (Phase::Joining(_), Kind::Join) | (Phase::Waiting { .. }, _) => {
                self.on_state_before_grant(id, sent, state);
            }
            (Phase::Holding { grant, is_handed_off, .. }, _) => {
                match state {
                    State::Held { token, until } if token == grant.token => {
                        grant.extend(holder_deadline(sent, until));
                    }
                    State::Waiting { until, .. }
                    | State::Polling { until, .. }
                    | State::Behind { until, .. } => {
                        // Otherwise this is from before the grant, as batches and renewals overtake each other.
                        if *is_handed_off {
                            grant.extend(holder_deadline(sent, until));
                        }
                    }
                    State::Revoked => _ = grant.lose(Loss::Revoked),
                    _ => _ = grant.lose(Loss::Gone),
                }
                self.withdraw_when_over(id);
            }
            (Phase::Leaving { retries, .. }, Kind::Withdraw) => {
                let lost = |cause| Err(Error::Lost { name: record.claim.name.to_string(), cause });
                let result = match state {
                    State::Revoked => lost(Loss::Revoked),
                    // After a failed attempt, it may be that attempt which removed the claim.
                    State::Gone if retries.failing_since.is_none() => lost(Loss::Gone),
                    _ => Ok(()),
                };
                self.finish(id, result);
            }
            (Phase::Unsent(_) | Phase::Joining(_) | Phase::Leaving { .. }, _) => {}
        }
    }

    /// Takes an answer about a claim that is joining or waiting.
    fn on_state_before_grant(&mut self, id: ClaimId, sent: Moment, state: State) {
        if let Some(until) = state.until().filter(|&until| holder_deadline(sent, until) > self.now)
            && !self.extend_wait(id, sent, until)
        {
            return;
        }
        let Some(record) = self.records.get_mut(&id) else { return };
        let Some(acquire) = record.phase.acquire() else { return };
        match state {
            State::Held { token, until } if holder_deadline(sent, until) > self.now => {
                self.grant(id, token, sent, until, holder_deadline(sent, until));
            }
            // The grant came too late to be trusted. The next renewal confirms it or finds it gone.
            State::Held { .. } => {
                self.start_waiting(id, sent, state);
                let slow = StoreError::Unavailable("its answers take longer than the lease".into());
                self.on_error(id, &slow);
            }
            State::Waiting { .. } | State::Polling { .. } | State::Behind { .. } => {
                if acquire.retries.has_stopped_waiting() {
                    return self.refuse(id, Ok(Outcome::Busy));
                }
                acquire.retries.failing_since = None;
                acquire.caller.queued.take().map(|queued| queued.send(()));
                self.start_waiting(id, sent, state);
                self.plan_recheck(id, state);
            }
            // The store has added no claim, so there is nothing to withdraw.
            State::Busy => {
                let Some(acquire) = self.leave_phase(id).and_then(Phase::into_acquire) else {
                    return;
                };
                self.alarms.clear(Alarm::WaitTimeout(id));
                self.finish(id, Ok(()));
                let _ = acquire.caller.reply.send(Ok(Outcome::Busy));
            }
            State::Mismatch(theirs) => {
                let (name, ours) = (record.claim.name.to_string(), record.claim.mode);
                let cause =
                    format!("this call asks for {ours}, and another for {}", Mode::Slots(theirs));
                self.refuse(id, Err(Error::Mismatch { name, cause }));
            }
            State::Revoked => self.refuse(id, Ok(Outcome::ClaimAgain)),
            // The claim expired, or the store lost it. It joins again, at the end of the queue.
            State::Gone | State::Withdrawn => {
                let Some(acquire) = self.leave_phase(id).and_then(Phase::into_acquire) else {
                    return;
                };
                self.enter_phase(id, Phase::Joining(acquire));
                self.queue_next_op(id);
            }
        }
    }

    /// The first renewal of a claim that the store has just confirmed.
    fn first_renewal(&mut self, sent: Moment, state: State) -> Renewal {
        let status = self.schedule_renewal(sent, Some(state));
        Renewal { status, first_call: self.renewals.next_call }
    }

    /// Makes a joining claim a waiter. One that already waits stays as it is.
    fn start_waiting(&mut self, id: ClaimId, sent: Moment, state: State) {
        let Some(record) = self.records.get(&id) else { return };
        if matches!(record.phase, Phase::Joining(_)) {
            let place = self.batches.add_waiter(&record.claim);
            let renewal = self.first_renewal(sent, state);
            let Some(acquire) = self.leave_phase(id).and_then(Phase::into_acquire) else { return };
            let until = state.until().unwrap_or(sent);
            let hand_off = match state {
                State::Behind { token, predecessor, .. } => {
                    Some(HandOff { token, predecessor, deadline: holder_deadline(sent, until) })
                }
                _ => None,
            };
            self.enter_phase(
                id,
                Phase::Waiting { acquire, place, position: None, until, hand_off, renewal },
            );
        }
    }

    /// Plans the next check of a waiter that the store will not, or may not, send a wake-up for.
    ///
    /// Only the client's first waiter on a name is checked, since the others move no sooner.
    fn plan_recheck(&mut self, id: ClaimId, state: State) {
        let Some(record) = self.records.get_mut(&id) else { return };
        let Phase::Waiting { position, .. } = &mut record.phase else { return };
        if self.batches.first_waiter(&record.claim.name) != Some(id) {
            return;
        }
        let gap = match state {
            State::Polling { ahead, .. } => {
                position.take_if(|position| position.ahead != ahead);
                let Position { since, .. } =
                    *position.get_or_insert(Position { ahead, since: self.now });
                let (names, age) = (self.batches.active_names(), self.now.since(self.started));
                timing::poll_gap(self.now.since(since), ahead, names, age)
            }
            State::Waiting { recheck: Some(gap), .. } => gap.max(Duration::from_millis(1)),
            // The claim ahead may be one that has reached the store after its own withdrawal.
            State::Behind { .. } => self.lease / 10,
            _ => return self.alarms.clear(Alarm::Recheck(id)),
        };
        self.alarms.set(Alarm::Recheck(id), self.now + gap);
    }

    /// Gives the caller its grant. The store keeps the claim `until` then, and the guard trusts it up to `deadline`.
    pub(super) fn grant(
        &mut self,
        id: ClaimId,
        token: Token,
        sent: Moment,
        until: Moment,
        deadline: Moment,
    ) {
        let Some(claim) = self.records.get(&id).map(|record| record.claim.clone()) else { return };
        let (acquire, renewal) = match self.leave_phase(id) {
            Some(Phase::Waiting { acquire, renewal, .. }) => {
                // Those behind it may be granted too. Checking two more for each that is granted
                // finds n of them in log n round trips.
                if claim.mode != Mode::Exclusive {
                    self.batches.check_waiters(&claim.name, 2);
                }
                (acquire, renewal)
            }
            Some(Phase::Joining(acquire)) => {
                (acquire, self.first_renewal(sent, State::Held { token, until }))
            }
            _ => return,
        };
        let grant = Arc::new(Grant::new(claim, token, self.now, deadline, self.runtime));
        self.alarms.clear(Alarm::WaitTimeout(id));
        self.enter_phase(
            id,
            Phase::Holding { grant: grant.clone(), is_handed_off: false, renewal },
        );
        // If the caller is gone, its withdrawal is on the way.
        let _ = acquire.caller.reply.send(Ok(Outcome::Granted(grant)));
    }

    /// Decides whether a claim whose request has failed goes on trying.
    fn on_error(&mut self, id: ClaimId, error: &StoreError) {
        let Some(record) = self.records.get_mut(&id) else { return };
        let is_new = matches!(record.phase, Phase::Unsent(_) | Phase::Joining(_));
        if let Some(acquire) = record.phase.acquire() {
            // A store that is paused or has no free connection is not down, and is waited for.
            if matches!(error, StoreError::Paused(_) | StoreError::Overloaded(_)) {
                acquire.retries.failing_since = None;
            }
            let is_time_to_report = acquire.retries.is_time_to_report(self.now, error);
            if acquire.retries.note_failure(self.now) >= self.lease
                || is_time_to_report
                || (is_new && !error.is_transient())
            {
                self.refuse(id, Err(error.at(&self.address)));
            }
        } else if let Phase::Leaving { confirmation, retries, was_stored } = &mut record.phase {
            let is_time_to_report = retries.is_time_to_report(self.now, error);
            // After a lease of failures, the store has dropped the claim by itself.
            let mut gives_up = retries.note_failure(self.now) >= self.lease;
            // A claim that is known to be in the store blocks others, so it is worth waiting for
            // a full server to have room.
            let waits_for_room = *was_stored && matches!(error, StoreError::Overloaded(_));
            if is_time_to_report && (gives_up || !waits_for_room) {
                std::mem::take(confirmation).send(Err(error.at(&self.address)));
                if let Some(closing) = &mut self.closing {
                    (closing.result, gives_up) = (Err(error.at(&self.address)), true);
                }
            }
            if gives_up {
                self.finish(id, Err(error.at(&self.address)));
            }
        } else {
            self.withdraw_when_over(id);
        }
    }
}

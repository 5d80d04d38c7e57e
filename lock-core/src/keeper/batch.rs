//! Group commit: what is there when a lane is free leaves together, and no timer holds it back.

use std::sync::Arc;
use std::time::Duration;

use super::alarms::Alarm;
use super::answers::Asked;
use super::line::Turn;
use super::record::Phase;
use super::{BRIEF_RETRY, Keeper};
use crate::store::{ClaimId, MAX_BATCH, Moment, Op, State, StoreError};

/// How long to rest after so many failures. The cap bounds the delay after the store's return.
pub(crate) fn back_off(failures: u32) -> Duration {
    Duration::from_millis(5 << failures.min(5))
}

impl Keeper {
    /// A claim that leaves is not renewed, and would expire behind a backlog of new claims. So
    /// releases and the rest take turns to go first.
    pub(super) fn next_batch(&mut self) -> Option<Vec<Op>> {
        let ready = self.ready.len() + self.releasing.len();
        let size = self.lanes.room(ready);
        let mut ops = Vec::with_capacity(ready.min(size));
        for releases in [!self.released_last, self.released_last] {
            let is_first = ops.is_empty();
            while ops.len() < size
                && (is_first || self.lanes.may_mix(ready))
                && let Some(name) = self.next_line(releases)
            {
                if is_first {
                    self.released_last = releases;
                }
                let before = ops.len();
                self.take_ops(&name, &mut ops);
                if ops.len() == before {
                    self.update_line(&name, |line| line.turn = Turn::Idle);
                }
            }
        }
        Some(ops).filter(|ops| !ops.is_empty()).inspect(|ops| self.lanes.sent(ops.len()))
    }

    fn take_ops(&mut self, name: &str, ops: &mut Vec<Op>) {
        let Some(line) = self.lines.get_mut(name) else { return };
        // The first waiter is always checked last, so that a release here and the grant that
        // follows it take one round trip.
        let checks = std::mem::take(&mut line.checks).clamp(1, (MAX_BATCH - ops.len()) / 2);
        let front = line.waiters.iter().take(checks);
        let last_checked = front.clone().next_back().map(|(&place, _)| place);

        while ops.len() + checks < MAX_BATCH
            && let Some(id) = line.unsent.pop_front()
        {
            let Some(record) = self.records.get_mut(&id) else { continue };
            (record.in_line, record.sent) = (false, true);
            if !matches!(record.phase, Phase::Waiting(_, place) if Some(place) <= last_checked) {
                ops.push(record.op());
            }
        }
        line.has_release &= !line.unsent.is_empty();
        ops.extend(front.filter_map(|(_, id)| Some(self.records.get(id)?.op())));
    }

    /// Takes the store's answers to a batch that left at `sent`.
    pub(super) fn applied(
        &mut self,
        ops: &[Op],
        sent: Moment,
        results: Vec<Result<State, StoreError>>,
    ) {
        self.lanes.answered(ops.len());
        let outage = self.observe(&results);
        if let Some(error) =
            outage.filter(|_| self.now.since(self.last_answer.max(sent)) >= BRIEF_RETRY)
        {
            self.fail_unsent(error);
        }
        let mut results = results.into_iter();
        for ops in ops.chunk_by(|a, b| a.claim().name == b.claim().name) {
            let (mut failed, mut passing) = (Vec::new(), None);
            for (op, result) in ops.iter().zip(&mut results) {
                let id = op.claim().id;
                match result {
                    Ok(state) => self.answered(id, Asked::of(op), sent, state),
                    Err(error) => {
                        self.failed(id, &error);
                        failed.push(id);
                        passing = Some(error).filter(StoreError::is_transient);
                    }
                }
            }
            let Some(name) = ops.first().map(|op| &op.claim().name) else { continue };
            if let Some(error) = passing.filter(|_| failed.len() == ops.len()) {
                self.fail_line(name, &error);
            }
            self.end_turn(name, failed);
        }
    }

    fn end_turn(&mut self, name: &Arc<str>, mut failed: Vec<ClaimId>) {
        failed.retain(|id| self.records.contains_key(id));
        if failed.is_empty() {
            return self.update_line(name, |line| (line.turn, line.failures) = (Turn::Idle, 0));
        }
        let Some(line) = self.lines.get_mut(name) else { return };
        // They go back to the front, ahead of the calls that were made after them.
        let again: foldhash::HashSet<ClaimId> = failed.iter().copied().collect();
        line.unsent.retain(|id| !again.contains(id) && self.records.contains_key(id));
        for id in failed.into_iter().rev() {
            let Some(record) = self.records.get_mut(&id) else { continue };
            record.in_line = true;
            line.unsent.push_front(id);
            line.has_release |= matches!(record.phase, Phase::Leaving(_));
        }
        self.alarms.set(Alarm::Retry(name.clone()), self.now + back_off(line.failures));
        line.failures = line.failures.saturating_add(1);
    }

    /// The name fails again. Its retries may fill every batch, so those behind them fail too.
    fn fail_line(&mut self, name: &str, error: &StoreError) {
        let line = self.lines.get(name).filter(|line| line.failures > 0);
        for id in line.map(|line| line.unsent.clone()).unwrap_or_default() {
            self.failed(id, error);
        }
    }

    /// The store hangs. Requests that have not had their turn fail too, not one batch at a time.
    fn fail_unsent(&mut self, error: &StoreError) {
        let mut unsent: Vec<ClaimId> =
            self.records.iter().filter(|(_, record)| record.in_line).map(|(&id, _)| id).collect();
        unsent.sort_unstable();
        for id in unsent {
            self.failed(id, error);
        }
    }
}

//! How claims end: turned away, released, over their limit, or with their client.

use super::alarms::Alarm;
use super::record::{Outcome, Phase, Renewal, Reply};
use super::{BRIEF_RETRY, Keeper};
use crate::Error;
use crate::store::ClaimId;

/// Who waits for `close`, and how it has gone.
pub(super) struct Closing {
    pub replies: Vec<Reply<()>>,
    pub result: Result<(), Error>,
}

impl Keeper {
    /// Gives the caller an answer other than a grant, and withdraws its claim.
    pub(super) fn turn_away(&mut self, id: ClaimId, answer: Result<Outcome, Error>) {
        let caller = self.take_caller(id);
        self.start_leaving(id);
        if let Some(caller) = caller {
            let _ = caller.reply.send(answer);
        }
    }

    pub(super) fn withdraw(&mut self, id: ClaimId, reply: Option<Reply<()>>) {
        match self.records.get_mut(&id).map(|record| &mut record.phase) {
            None => drop(reply.map(|reply| reply.send(Ok(())))),
            Some(Phase::Leaving(waiting)) => *waiting = reply.or(waiting.take()),
            Some(_) => {
                self.advance(id, Phase::Leaving(reply));
                self.start_leaving(id);
            }
        }
    }

    fn start_leaving(&mut self, id: ClaimId) {
        let Some(record) = self.records.get_mut(&id) else { return };
        (record.renewal, record.failing_since, record.give_up) =
            (Renewal::Off, None, Some(self.now + BRIEF_RETRY));
        self.alarms.clear(Alarm::Claim(id));
        if record.sent { self.send_next(id) } else { self.forget(id, Ok(())) }
    }

    /// Withdraws a holder once nothing can trust it: now, or else at its limit or revoked deadline.
    pub(super) fn withdraw_when_over(&mut self, id: ClaimId) {
        let Some(Phase::Holding(grant)) = self.records.get(&id).map(|record| &record.phase) else {
            return;
        };
        match grant.end() {
            Some(end) if end > self.now => self.alarms.set(Alarm::Claim(id), end),
            Some(_) => self.withdraw(id, None),
            None => {}
        }
    }

    /// Drops the record of a leaving claim.
    pub(super) fn forget(&mut self, id: ClaimId, result: Result<(), Error>) {
        let Some(record) = self.records.remove(&id) else { return };
        if let Phase::Leaving(Some(reply)) = record.phase {
            let _ = reply.send(result);
        }
    }

    pub(super) fn close(&mut self) -> &mut Closing {
        if self.closing.is_none() {
            // Waiters go first, so that none is granted what a holder gives up.
            let mut ids: Vec<_> = self
                .records
                .iter()
                .map(|(&id, record)| (matches!(record.phase, Phase::Holding(_)), id))
                .collect();
            ids.sort_unstable();
            for (_, id) in ids {
                self.withdraw(id, None);
            }
        }
        self.closing.get_or_insert(Closing { replies: Vec::new(), result: Ok(()) })
    }

    pub(super) fn is_done(&self) -> bool {
        self.closing.is_some() && self.records.is_empty()
    }
}

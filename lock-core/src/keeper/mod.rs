//! The keeper: all policy for one client's claims, as a state machine that does no I/O.
//!
//! Callers send it [`Message`]s. The [`driver`] takes batches and renewals from it to the store,
//! and brings back the answers and the time. A claim goes from asking to waiting to holding to
//! leaving, and may skip ahead.

mod alarms;
mod answers;
mod batch;
pub(crate) mod driver;
mod lanes;
mod leaving;
mod line;
mod record;
mod renewal;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use self::alarms::{Alarm, Alarms};
pub(crate) use self::batch::back_off;
use self::lanes::Lanes;
use self::leaving::Closing;
use self::line::{Line, Turn};
pub(crate) use self::record::{Caller, Message, Outcome, Patience};
use self::record::{Phase, Record, Renewal};
use crate::Config;
use crate::store::{Claim, ClaimId, Moment, StoreError, Wake};
use crate::telemetry::Health;

/// The most claims that one client has at once, held and waiting together.
const MAX_CLAIMS: usize = 1_000_000;

/// How long a call that does not wait is retried: enough to replace a stale connection.
pub(crate) const BRIEF_RETRY: Duration = Duration::from_millis(200);

/// How long the store has at a timeout to confirm that the lock is busy, and the store not down.
pub(crate) const LAST_CALL: Duration = Duration::from_millis(500);

struct Keeper {
    store: String,
    lease: Duration,
    now: Moment,
    /// Boxed, since more than half of the table may be empty.
    records: HashMap<ClaimId, Box<Record>>,
    lines: HashMap<Arc<str>, Line>,
    /// The names with something to send, in the order of their turns.
    ready: VecDeque<Arc<str>>,
    /// The same for those with a withdrawal.
    releasing: VecDeque<Arc<str>>,
    /// Which of the two went first in the last batch.
    released_last: bool,
    lanes: Lanes,
    alarms: Alarms,
    /// No claim is due for renewal before this.
    renew_at: Option<Moment>,
    to_renew: VecDeque<ClaimId>,
    closing: Option<Closing>,
    last_answer: Moment,
    health: Health,
}

impl Keeper {
    fn new(config: &Config, now: Moment) -> Self {
        Self {
            store: config.to_string(),
            lease: config.lease(),
            now,
            records: HashMap::default(),
            lines: HashMap::default(),
            ready: VecDeque::new(),
            releasing: VecDeque::new(),
            released_last: false,
            lanes: Lanes::default(),
            alarms: Alarms::default(),
            renew_at: None,
            to_renew: VecDeque::new(),
            closing: None,
            last_answer: now,
            health: Health::default(),
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Claim(claim, caller) => self.admit(claim, caller),
            Message::Limit(id) => self.withdraw_when_over(id),
            Message::Withdraw(id, reply) => self.withdraw(id, reply),
            Message::Close(reply) => self.close().replies.push(reply),
        }
    }

    fn admit(&mut self, claim: Claim, caller: Caller) {
        // Dropping the reply tells the caller that the client is closed.
        if self.closing.is_some() {
            return;
        }
        if self.records.len() >= MAX_CLAIMS {
            let full = StoreError::Full(format!(
                "this client has {MAX_CLAIMS} claims, which is the limit"
            ));
            let _ = caller.reply.send(Err(full.at(&self.store)));
            return;
        }
        let id = claim.id;
        if let Patience::Until(timeout) = caller.patience {
            self.alarms.set(Alarm::Claim(id), timeout);
        }
        let give_up = (caller.patience == Patience::None).then(|| self.now + BRIEF_RETRY);
        let (phase, renewal) = (Phase::Asking(caller), Renewal::Off);
        self.records.insert(
            id,
            Box::new(Record {
                claim,
                phase,
                renewal,
                sent: false,
                in_line: false,
                failing_since: None,
                give_up,
            }),
        );
        self.send_next(id);
    }

    /// Moves a claim to the `next` phase, and returns its last.
    fn advance(&mut self, id: ClaimId, next: Phase) -> Option<Phase> {
        let record = self.records.get_mut(&id)?;
        let last = std::mem::replace(&mut record.phase, next);
        match &last {
            Phase::Waiting(_, place) => {
                let name = record.claim.name.clone();
                self.update_line(&name, |line| _ = line.waiters.remove(place));
            }
            Phase::Holding(grant) => grant.report(self.now),
            Phase::Asking(_) | Phase::Leaving(_) => {}
        }
        Some(last)
    }

    /// Takes the claim's caller, if it has one. The claim is left as leaving.
    fn take_caller(&mut self, id: ClaimId) -> Option<Caller> {
        match self.advance(id, Phase::Leaving(None))? {
            Phase::Asking(caller) | Phase::Waiting(caller, _) => Some(caller),
            Phase::Holding(_) | Phase::Leaving(_) => None,
        }
    }

    fn wake(&mut self, wake: Wake) {
        match wake {
            Wake::Claims(ids) => ids.into_iter().for_each(|id| self.check(id)),
            Wake::All => self.collect_renewals(Duration::MAX),
        }
    }

    fn check(&mut self, id: ClaimId) {
        if self.records.get(&id).is_some_and(|record| !matches!(record.phase, Phase::Leaving(_))) {
            self.send_next(id);
        }
    }

    /// When `tick` next has work.
    fn next_alarm(&self) -> Option<Moment> {
        [self.alarms.next(), self.renew_at].into_iter().flatten().min()
    }

    fn tick(&mut self, now: Moment) {
        self.now = now;
        while let Some(alarm) = self.alarms.pop_due(now) {
            match alarm {
                Alarm::Claim(id) => self.time_is_up(id),
                Alarm::Retry(name) => self.update_line(&name, |line| line.turn = Turn::Idle),
                Alarm::Recheck(name) => {
                    self.update_line(&name, |line| line.checks = line.checks.max(1))
                }
            }
        }
        if self.renew_at.is_some_and(|at| at <= now) {
            // Those that are nearly due come along, so that a client's claims renew together.
            self.collect_renewals(self.lease / 6);
        }
    }

    fn time_is_up(&mut self, id: ClaimId) {
        let Some(record) = self.records.get_mut(&id) else { return };
        match record.phase {
            Phase::Holding(_) => self.withdraw_when_over(id),
            Phase::Leaving(_) => {}
            // Busy is not down: only the store can say that the lock is still taken.
            _ if record.give_up.is_none() => {
                record.give_up = Some(self.now + BRIEF_RETRY);
                self.alarms.set(Alarm::Claim(id), self.now + LAST_CALL);
                self.send_next(id);
            }
            _ => {
                let silent = StoreError::Unavailable("it did not answer before the timeout".into());
                self.turn_away(id, Err(silent.at(&self.store)));
            }
        }
    }
}

/// The runtime is gone, or the backend panicked. Either way nothing renews the grants any more.
impl Drop for Keeper {
    fn drop(&mut self) {
        for record in self.records.values() {
            if let Phase::Holding(grant) = &record.phase {
                grant.report(self.now);
            }
        }
    }
}

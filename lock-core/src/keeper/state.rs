//! The keeper's state, and how messages and the passing of time change it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::alarms::{Alarm, Alarms};
use super::batches::{Batches, Kind};
use super::message::{Caller, Confirmation, Message, Outcome, Reply, WaitPolicy};
use super::observations::Observations;
use super::record::{Acquire, Phase, Record, Retries};
use super::renewals::{RenewalStatus, Renewals};
use super::timing::BRIEF_RETRY;
use crate::runtime::Runtime;
use crate::store::{Claim, ClaimId, Moment, Partition, StoreError, Wake};
use crate::{DistributedLock, Error, Loss};

/// The most claims that one client has at once, held and waiting together.
pub(super) const MAX_CLAIMS: usize = 1_000_000;

pub(super) struct Keeper {
    /// The keeper calls only the methods that do no I/O.
    pub store: Arc<dyn DistributedLock>,
    /// The store's address, for messages.
    pub address: String,
    pub lease: Duration,
    pub runtime: Runtime,
    pub started: Moment,
    /// The time of the last [`tick`](Self::tick).
    pub now: Moment,
    /// The records are boxed, since more than half of the table may be empty.
    pub records: HashMap<ClaimId, Box<Record>>,
    /// How many of the records are past [`Phase::Unsent`].
    pub claims_sent: usize,
    /// The length of all the records' names together.
    name_bytes: usize,
    pub batches: Batches,
    pub renewals: Renewals,
    pub alarms: Alarms,
    pub observations: BTreeMap<Partition, Observations>,
    pub closing: Option<Closing>,
}

/// Who waits for `close`, and how it has gone so far.
pub(super) struct Closing {
    pub replies: Vec<Reply<()>>,
    pub result: Result<(), Error>,
}

impl Keeper {
    pub(super) fn new(store: Arc<dyn DistributedLock>, runtime: Runtime, now: Moment) -> Self {
        Self {
            address: store.config().to_string(),
            lease: store.config().lease(),
            runtime,
            started: now,
            now,
            records: HashMap::default(),
            claims_sent: 0,
            name_bytes: 0,
            batches: Batches::new(store.clone()),
            renewals: Renewals::default(),
            alarms: Alarms::default(),
            observations: BTreeMap::new(),
            closing: None,
            store,
        }
    }

    pub(super) fn receive(&mut self, message: Message) {
        match message {
            Message::Claim(claim, caller) => self.add_claim(claim, caller),
            Message::MaxHoldSet(id) => self.withdraw_when_over(id),
            Message::Withdraw(id, confirmation) => {
                self.hand_off(id);
                self.withdraw(id, confirmation);
            }
            Message::Together(messages) => {
                messages.into_iter().for_each(|message| self.receive(message))
            }
            Message::Close(reply) => self.close().replies.push(reply),
        }
    }

    fn add_claim(&mut self, claim: Claim, caller: Caller) {
        // Dropping the reply tells the caller that the client is closed.
        if self.closing.is_some() {
            return;
        }
        let (claims, name_bytes) = (self.records.len() + 1, self.name_bytes + claim.name.len());
        let full = || format!("this client has {MAX_CLAIMS} claims, which is the limit");
        let room = match claims {
            ..=MAX_CLAIMS => self.store.check_capacity(claims, name_bytes),
            _ => Err(StoreError::Full(full())),
        };
        if let Err(error) = room {
            let _ = caller.reply.send(Err(error.at(&self.address)));
            return;
        }
        let mut retries = Retries::default();
        match caller.wait {
            WaitPolicy::Never => retries = Retries::until(self.now + BRIEF_RETRY),
            WaitPolicy::Until(timeout) => self.alarms.set(Alarm::WaitTimeout(claim.id), timeout),
            WaitPolicy::Forever => {}
        }
        self.name_bytes = name_bytes;
        self.batches.push(Kind::Join, &claim);
        let phase = Phase::Unsent(Acquire { caller, retries });
        self.records.insert(claim.id, Box::new(Record { claim, phase }));
    }

    /// Takes a wake-up from the store.
    pub(super) fn wake(&mut self, wake: Wake) {
        match wake {
            Wake::Claims(ids) => ids.into_iter().for_each(|id| self.queue_check(id)),
            // A renewal returns the same state as a check, so renewing every claim also checks it.
            Wake::All => self.queue_renewals(Duration::MAX),
        }
    }

    /// Queues the claim's next operation. All operations are safe to repeat.
    pub(super) fn queue_next_op(&mut self, id: ClaimId) {
        if let Some(record) = self.records.get(&id) {
            self.batches.push(record.phase.next_kind(), &record.claim);
        }
    }

    /// Queues a check. If the claim's join is still in flight, the check follows its answer.
    fn queue_check(&mut self, id: ClaimId) {
        if let Some(record) = self.records.get(&id)
            && !matches!(record.phase, Phase::Unsent(_) | Phase::Leaving { .. })
        {
            self.batches.push(Kind::Check, &record.claim);
        }
    }

    /// When [`tick`](Self::tick) next has work.
    pub(super) fn next_alarm(&self) -> Option<Moment> {
        [self.alarms.next(), self.renewals.earliest].into_iter().flatten().min()
    }

    /// Sets the time, and does what has come due.
    pub(super) fn tick(&mut self, now: Moment) {
        self.now = now;
        while let Some(alarm) = self.alarms.pop_due(now) {
            match alarm {
                Alarm::WaitTimeout(id) => self.wait_timed_out(id),
                Alarm::HoldEnd(id) => self.withdraw_when_over(id),
                Alarm::Recheck(id) => self.queue_check(id),
                Alarm::Retry(name) => self.batches.resume(&name),
            }
        }
        if self.renewals.earliest.is_some_and(|at| at <= now) {
            // Claims that are nearly due come along, so that a client's claims renew together.
            self.queue_renewals(self.lease / 6);
        }
    }

    /// Only the store can say that a lock is busy. So at a caller's timeout it is asked once more,
    /// and if it does not answer in time, the caller is told that it is unavailable.
    fn wait_timed_out(&mut self, id: ClaimId) {
        let Some(record) = self.records.get_mut(&id) else { return };
        let Some(Acquire { retries, .. }) = record.phase.acquire() else { return };
        if retries.has_stopped_waiting() {
            let silent = StoreError::Unavailable("it did not answer before the timeout".into());
            return self.refuse(id, Err(silent.at(&self.address)));
        }
        retries.report_errors_at = Some(self.now + BRIEF_RETRY);
        let partition = self.store.partition(&record.claim.name);
        let grace = self.observations.entry(partition).or_default().timeout_grace();
        self.alarms.set(Alarm::WaitTimeout(id), self.now + grace);
        self.queue_check(id);
    }

    /// Queues the renewals that are due `within` this long, the most urgent first.
    fn queue_renewals(&mut self, within: Duration) {
        let horizon = self.now + within;
        self.renewals.earliest = None;
        let mut due = Vec::new();
        for (&id, record) in &mut self.records {
            let is_holder = matches!(record.phase, Phase::Holding { .. });
            let Some(renewal) = record.phase.renewal() else { continue };
            match renewal.status {
                RenewalStatus::DueAt(at) if at > horizon => _ = self.renewals.schedule(at),
                RenewalStatus::DueAt(at) => {
                    renewal.status = RenewalStatus::Queued;
                    // Waiters go by id alone, so that those the store has lost join again in order.
                    due.push((
                        is_holder.then_some(at),
                        id,
                        self.store.partition(&record.claim.name),
                    ));
                }
                RenewalStatus::Queued | RenewalStatus::InFlight => {}
            }
        }
        due.sort_unstable();
        for (holder_due, id, partition) in due {
            self.renewals.push(partition, id, holder_due.is_some());
        }
    }

    /// Takes the claim out of its phase, and undoes what belongs to that phase alone.
    ///
    /// Next, call [`enter_phase`](Self::enter_phase) or [`finish`](Self::finish).
    pub(super) fn leave_phase(&mut self, id: ClaimId) -> Option<Phase> {
        let record = self.records.get_mut(&id)?;
        let phase = record.phase.take();
        match &phase {
            Phase::Unsent(_) | Phase::Joining(_) => self.batches.cancel_join(&record.claim),
            Phase::Waiting { place, .. } => {
                self.batches.remove_waiter(&record.claim.name, *place);
                self.alarms.clear(Alarm::Recheck(id));
            }
            // A grant keeps the first cause that ended it, which for a dropped guard is `Released`.
            Phase::Holding { grant, .. } => grant.end_and_report(Loss::Closed, self.now),
            Phase::Leaving { .. } => {}
        }
        Some(phase)
    }

    pub(super) fn enter_phase(&mut self, id: ClaimId, phase: Phase) {
        if let Some(record) = self.records.get_mut(&id) {
            record.phase = phase;
        }
    }

    /// Gives the caller an answer other than a grant, and withdraws its claim.
    pub(super) fn refuse(&mut self, id: ClaimId, answer: Result<Outcome, Error>) {
        if let Some(acquire) = self.start_leaving(id, Confirmation::default()) {
            let _ = acquire.caller.reply.send(answer);
        }
    }

    pub(super) fn withdraw(&mut self, id: ClaimId, new: Confirmation) {
        match self.records.get_mut(&id).map(|record| &mut record.phase) {
            None => new.send(Ok(())),
            Some(Phase::Leaving { confirmation, .. }) => confirmation.merge(new),
            Some(_) => drop(self.start_leaving(id, new)),
        }
    }

    /// Starts the claim's withdrawal, and returns its caller if that is still waiting.
    fn start_leaving(&mut self, id: ClaimId, confirmation: Confirmation) -> Option<Acquire> {
        let phase = self.leave_phase(id)?;
        self.alarms.clear(Alarm::WaitTimeout(id));
        self.alarms.clear(Alarm::HoldEnd(id));
        if matches!(phase, Phase::Unsent(_)) {
            self.remove(id);
            confirmation.send(Ok(()));
        } else {
            let retries = Retries::until(self.now + BRIEF_RETRY);
            let was_stored = !matches!(phase, Phase::Joining(_));
            self.enter_phase(id, Phase::Leaving { confirmation, retries, was_stored });
            self.queue_next_op(id);
        }
        phase.into_acquire()
    }

    /// Withdraws a holder once its guard can no longer trust the lock: now if that time has come,
    /// and otherwise by an alarm at its `max_hold` or, if it is revoked, at its last deadline.
    pub(super) fn withdraw_when_over(&mut self, id: ClaimId) {
        let phase = self.records.get(&id).map(|record| &record.phase);
        let Some(Phase::Holding { grant, .. }) = phase else { return };
        match grant.withdraw_at() {
            Some(end) if end > self.now => self.alarms.set(Alarm::HoldEnd(id), end),
            Some(_) => self.withdraw(id, Confirmation::default()),
            None => {}
        }
    }

    /// Drops the record of a claim that is leaving, and tells whoever waits for that.
    pub(super) fn finish(&mut self, id: ClaimId, result: Result<(), Error>) {
        if let Some(Phase::Leaving { confirmation, .. }) = self.remove(id) {
            self.claims_sent -= 1;
            confirmation.send(result);
        }
    }

    fn remove(&mut self, id: ClaimId) -> Option<Phase> {
        let record = self.records.remove(&id)?;
        self.name_bytes -= record.claim.name.len();
        Some(record.phase)
    }

    /// Withdraws every claim, and takes no more.
    pub(super) fn close(&mut self) -> &mut Closing {
        if self.closing.is_none() {
            // Waiters go first, so that none is granted what a holder gives up.
            let mut ids: Vec<_> = (self.records.iter())
                .map(|(&id, record)| (matches!(record.phase, Phase::Holding { .. }), id))
                .collect();
            ids.sort_unstable();
            for (_, id) in ids {
                self.withdraw(id, Confirmation::default());
            }
        }
        self.closing.get_or_insert(Closing { replies: Vec::new(), result: Ok(()) })
    }

    pub(super) fn is_done(&self) -> bool {
        self.closing.is_some() && self.records.is_empty()
    }

    /// Ends every grant and drops every caller, since nothing will serve them any more.
    pub(super) fn abandon(&mut self, cause: Loss) {
        for (_, record) in self.records.drain() {
            if let Phase::Holding { grant, .. } = record.phase {
                grant.end_and_report(cause, self.now);
            }
        }
    }
}

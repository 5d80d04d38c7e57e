//! This client's waiters: what blocks them, and which are worth a check.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use lock_core::store::{Claim, ClaimId, Moment, Op, State};
use lock_core::{Mode, Token};
use tokio::sync::Notify;

use crate::batch::Answer;
use crate::front::{Blockers, Front};
use crate::row::Row;

/// The shortest gap between polls, which a queue that has just moved gets.
const FASTEST: Duration = Duration::from_micros(250);
/// What each waiter that is served first adds to it.
const TURN: Duration = Duration::from_micros(1500);
/// The longest. It keeps an idle client under 50 requests a second.
const SLOWEST: Duration = Duration::from_millis(24);
/// How long a waiter's grant may go unrecorded. A shorter hold saves a commit.
const RECORD_AFTER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Waiters {
    book: Mutex<Book>,
    /// Tells the poll that it has a wake to give, or is due sooner.
    pub news: Notify,
}

#[derive(Default)]
struct Book {
    lines: HashMap<Arc<str>, Line>,
    tokens: HashMap<ClaimId, Token>,
    /// Waiters that a read has shown to be worth a check.
    due: Vec<ClaimId>,
    next_poll: Option<Moment>,
    /// Waiters that were told of their grants, which the store has yet to record.
    unrecorded: HashMap<ClaimId, Token>,
    /// The names that had a hand-off or a refusal lately.
    contended: HashSet<Arc<str>>,
    /// When those grants are recorded, and those names forgotten.
    settle_at: Option<Moment>,
}

/// What the poll should do.
pub(crate) enum Next {
    Wake(Vec<ClaimId>),
    /// Poll at the first moment, and ask again by the second.
    Wait {
        poll: Option<Moment>,
        ask: Option<Moment>,
    },
}

/// This client's waiters on one name.
struct Line {
    waiters: BTreeMap<Token, Waiter>,
    /// Those of the first waiter.
    blockers: Blockers,
    /// When they last changed.
    moved: Moment,
}

struct Waiter {
    id: ClaimId,
    mode: Mode,
    until: Moment,
}

impl Line {
    /// Polling adds a small share to a hold of any length, and those further back can wait.
    /// With no blocker left there is nothing to ask until the waiter's check.
    fn next_poll(&self, now: Moment) -> Option<Moment> {
        let gap = (now.since(self.moved) / 16).max(TURN * self.blockers.turns() as u32);
        (!self.blockers.are_clear()).then(|| now + gap.clamp(FASTEST, SLOWEST))
    }
}

impl Book {
    fn remove(&mut self, claim: &Claim) {
        self.unrecorded.remove(&claim.id);
        let Some(token) = self.tokens.remove(&claim.id) else { return };
        let Some(line) = self.lines.get_mut(&claim.name) else { return };
        line.waiters.remove(&token);
        if line.waiters.is_empty() {
            self.lines.remove(&claim.name);
        }
    }
}

impl Waiters {
    /// Whether a new claim on `name` is likely to find a queue.
    pub(crate) fn is_contended(&self, name: &str) -> bool {
        let book = self.book();
        book.lines.contains_key(name) || book.contended.contains(name)
    }

    pub(crate) fn unrecorded(&self, claim: &Claim) -> Option<Token> {
        self.book().unrecorded.get(&claim.id).copied()
    }

    pub(crate) fn has(&self, claim: &Claim) -> bool {
        self.book().tokens.contains_key(&claim.id)
    }

    /// Forgets the claims that `ops` withdraw, even if the store never hears of it.
    pub(crate) fn leave(&self, ops: &[Op]) {
        let mut book = self.book();
        ops.iter()
            .filter(|op| matches!(op, Op::Withdraw(_)))
            .for_each(|op| book.remove(op.claim()));
    }

    /// Takes in an answer. A renewal may not add a waiter, as it can race with the withdrawal.
    pub(crate) fn note(&self, claim: &Claim, answer: &Answer, row: Option<&Row>, may_add: bool) {
        let mut book = self.book();
        let is_known = book.tokens.contains_key(&claim.id);
        match (answer, row) {
            (Ok(State::Waiting { until, .. }), Some(row)) if is_known || may_add => {
                if book.tokens.get(&claim.id) != Some(&row.token) {
                    book.remove(claim);
                    book.tokens.insert(claim.id, row.token);
                }
                let line = book.lines.entry(claim.name.clone()).or_insert_with(|| Line {
                    waiters: BTreeMap::new(),
                    blockers: Blockers::default(),
                    moved: Moment::now(),
                });
                line.waiters
                    .insert(row.token, Waiter { id: claim.id, mode: claim.mode, until: *until });
            }
            (Ok(State::Held { .. }), Some(row)) if !row.is_recorded => {
                if book.tokens.get(&claim.id) == Some(&row.token) {
                    book.remove(claim);
                    book.unrecorded.insert(claim.id, row.token);
                    self.contend(&mut book, claim);
                }
            }
            (Ok(State::Busy), _) => self.contend(&mut book, claim),
            (Ok(_), _) => book.remove(claim),
            (Err(_), _) => {}
        }
    }

    fn contend(&self, book: &mut Book, claim: &Claim) {
        book.contended.insert(claim.name.clone());
        book.settle_at.get_or_insert_with(|| {
            self.news.notify_one();
            Moment::now() + RECORD_AFTER
        });
    }

    /// Takes in what queues look like now.
    pub(crate) fn watch(&self, fronts: &HashMap<&str, Front>, may_grant: bool) {
        let (book, now) = (&mut *self.book(), Moment::now());
        for (name, front) in fronts {
            let Some(line) = book.lines.get_mut(*name) else { continue };
            for (&token, waiter) in &line.waiters {
                let is_granted = front.grants(token);
                if may_grant && is_granted != Some(false) {
                    book.due.push(waiter.id);
                }
                if is_granted != Some(true) {
                    let blockers = front.blockers(token, waiter.mode);
                    if line.blockers.ids != blockers.ids {
                        line.moved = now;
                    }
                    line.blockers = blockers;
                    break;
                }
            }
            book.next_poll = book.next_poll.into_iter().chain(line.next_poll(now)).min();
            self.news.notify_one();
        }
    }

    pub(crate) fn next(&self) -> Next {
        let book = &mut *self.book();
        if book.settle_at.take_if(|at| *at <= Moment::now()).is_some() {
            book.due.extend(book.unrecorded.keys());
            book.contended.clear();
        }
        if book.due.is_empty() {
            let ask = book.next_poll.into_iter().chain(book.settle_at).min();
            return Next::Wait { poll: book.next_poll, ask };
        }
        Next::Wake(std::mem::take(&mut book.due))
    }

    /// Takes in the blockers that a poll has found gone.
    pub(crate) fn polled(&self, gone: &HashSet<ClaimId>) {
        let (book, now) = (&mut *self.book(), Moment::now());
        for line in book.lines.values_mut() {
            if line.blockers.ids.extract_if(.., |id| gone.contains(id)).count() > 0 {
                line.moved = now;
                let first = line.waiters.values().next().filter(|_| line.blockers.are_clear());
                book.due.extend(first.map(|waiter| waiter.id));
            }
        }
        book.next_poll = book.lines.values().filter_map(|line| line.next_poll(now)).min();
    }

    /// Forgets the waiters whose leases have ended, and gives the blockers of the rest.
    pub(crate) fn blockers(&self) -> Vec<ClaimId> {
        let (book, now) = (&mut *self.book(), Moment::now());
        book.lines.retain(|_, line| {
            while let Some(first) =
                line.waiters.first_entry().filter(|first| first.get().until < now)
            {
                book.tokens.remove(&first.remove().id);
            }
            !line.waiters.is_empty()
        });
        book.lines.values().flat_map(|line| line.blockers.ids.iter().copied()).collect()
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

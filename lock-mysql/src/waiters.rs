//! This client's waiters, and the poll that tells when their queues move.
//!
//! MySQL cannot push, so one query asks whether the claims that block them are still there.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lock_core::Token;
use lock_core::store::{Claim, ClaimId, Moment, Op, State, Wake};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout, timeout_at};

use crate::batch::Answer;
use crate::failure::Failure;
use crate::front::Front;
use crate::pool::Pool;
use crate::row::{self, BY_ID, Row};
use crate::sql::among;

/// The longest gap between polls. It keeps an idle client under 50 requests a second.
const SLOWEST: Duration = Duration::from_millis(24);
/// The wait after a poll has failed.
const BACK_OFF: Duration = Duration::from_millis(100);
/// The most ids in one query. The optimizer gives up on lists much longer.
const CHUNK: usize = 8192;

#[derive(Default)]
pub(crate) struct Waiters {
    book: Mutex<Book>,
    /// Tells the poll that it has a wake to give, or is due sooner.
    news: Notify,
}

#[derive(Default)]
struct Book {
    lines: FxHashMap<Arc<str>, Line>,
    tokens: FxHashMap<ClaimId, Token>,
    /// Waiters that a read has shown to be worth a check.
    due: Vec<ClaimId>,
    next_poll: Option<Moment>,
}

/// This client's waiters on one name.
struct Line {
    /// Each with the end of its lease.
    waiters: BTreeMap<Token, (ClaimId, Moment)>,
    blockers: Vec<ClaimId>,
    /// When the blockers last changed.
    moved: Moment,
    /// How many other waiters are known to be served first.
    ahead: usize,
}

impl Line {
    /// Polling adds a small share to a hold of any length, and those further back can wait.
    fn next_poll(&self, now: Moment) -> Moment {
        let gap = (now.since(self.moved) / 8).max(Duration::from_millis(self.ahead as u64));
        now + gap.clamp(Duration::from_micros(100), SLOWEST)
    }
}

impl Book {
    fn remove(&mut self, claim: &Claim) {
        let Some(token) = self.tokens.remove(&claim.id) else { return };
        let Some(line) = self.lines.get_mut(&claim.name) else { return };
        line.waiters.remove(&token);
        if line.waiters.is_empty() {
            self.lines.remove(&claim.name);
        }
    }
}

impl Waiters {
    pub(crate) fn wait_for(&self, name: &str) -> bool {
        self.book().lines.contains_key(name)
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
                    blockers: Vec::new(),
                    moved: Moment::now(),
                    ahead: 0,
                });
                line.waiters.insert(row.token, (claim.id, *until));
            }
            (Ok(_), _) => book.remove(claim),
            (Err(_), _) => {}
        }
    }

    /// Takes in what queues look like now. The claims in `granting` are about to be answered.
    pub(crate) fn watch(
        &self,
        fronts: &FxHashMap<&str, Front>,
        granting: &[ClaimId],
        may_grant: bool,
    ) {
        let (book, now) = (&mut *self.book(), Moment::now());
        let granting: FxHashSet<&ClaimId> = granting.iter().collect();
        for (name, front) in fronts {
            let Some(line) = book.lines.get_mut(*name) else { continue };
            for (token, (id, _)) in
                line.waiters.iter().filter(|(_, (id, _))| !granting.contains(id))
            {
                let is_granted = front.grants(*token);
                if may_grant && is_granted != Some(false) {
                    book.due.push(*id);
                }
                if is_granted != Some(true) {
                    line.ahead = front.waiters_before(*token);
                    break;
                }
            }
            let blockers = front.blockers();
            if line.blockers != blockers {
                (line.blockers, line.moved) = (blockers, now);
            }
            book.next_poll = book.next_poll.into_iter().chain([line.next_poll(now)]).min();
            self.news.notify_one();
        }
    }

    pub(crate) async fn changed(&self, pool: &Pool) -> Wake {
        loop {
            let (due, next_poll) = {
                let mut book = self.book();
                (std::mem::take(&mut book.due), book.next_poll)
            };
            match next_poll {
                _ if !due.is_empty() => return Wake::Claims(due),
                None => self.news.notified().await,
                Some(next) if next > Moment::now() => {
                    let _either = timeout_at(next.instant(), self.news.notified()).await;
                }
                Some(_) => {
                    if !matches!(
                        timeout(pool.config.request_timeout(), self.poll(pool)).await,
                        Ok(Ok(()))
                    ) {
                        sleep(BACK_OFF).await;
                        return Wake::All;
                    }
                }
            }
        }
    }

    async fn poll(&self, pool: &Pool) -> Result<(), Failure> {
        let asked = self.blockers();
        let mut gone: FxHashSet<ClaimId> = asked.iter().copied().collect();
        for ids in asked.chunks(CHUNK) {
            let these = among(pool.config.prefix(), ids.iter().copied());
            // A hint need not pay for a look at the marker.
            let sql = format!("SELECT id FROM {BY_ID} WHERE {these}");
            let (replies, _) = pool.link().await?.request(&sql).await?;
            for row in replies.iter().flat_map(|reply| &reply.rows) {
                gone.remove(&row::id(row)?);
            }
        }
        let (book, now) = (&mut *self.book(), Moment::now());
        let moved =
            book.lines.values().filter(|line| line.blockers.iter().any(|id| gone.contains(id)));
        book.due.extend(moved.filter_map(|line| Some(line.waiters.values().next()?.0)));
        book.next_poll = book.lines.values().map(|line| line.next_poll(now)).min();
        Ok(())
    }

    /// Forgets the waiters whose leases have ended, and gives the blockers of the rest.
    fn blockers(&self) -> Vec<ClaimId> {
        let (book, now) = (&mut *self.book(), Moment::now());
        book.lines.retain(|_, line| {
            while let Some(first) = line.waiters.first_entry().filter(|first| first.get().1 < now) {
                book.tokens.remove(&first.remove().0);
            }
            !line.waiters.is_empty()
        });
        book.lines.values().flat_map(|line| line.blockers.iter().copied()).collect()
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

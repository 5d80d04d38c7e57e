//! Carries out a batch of operations in as few transactions as their order allows.

use std::sync::Arc;
use std::time::Duration;

use lock_core::Mode;
use lock_core::store::{Claim, Moment, Op, State};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::book::Book;
use crate::change::{Change, Done};
use crate::check::mismatch;
use crate::connection::Connection;
use crate::error::{Result, lost};
use crate::layout::Place;
use crate::line::Node;
use crate::multi::{Found, Packing, Read};

/// A claim that was held for less than this is unlikely to have a waiter.
const BRIEF: Duration = Duration::from_millis(1);

/// An operation, and its index in the batch.
type Item<'a> = (usize, &'a Op);

/// What a batch has come to so far.
#[derive(Default)]
struct Progress {
    answers: FxHashMap<usize, Result<State>>,
    /// The names whose parent may be empty now.
    left: Vec<Arc<str>>,
}

/// Abandons the connection unless the batch gets to its end, since only a new connection finds
/// out what became of the writes.
struct Unfinished<'a>(&'a Connection);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl Connection {
    pub(crate) async fn apply(&self, ops: &[Op]) -> Vec<Result<State>> {
        let mut progress = Progress::default();
        let unfinished = Unfinished(self);
        let run = async {
            for stage in stages(ops) {
                self.run(&stage, &mut progress).await?;
            }
            self.vacate(std::mem::take(&mut progress.left)).await
        };
        let failure = run.await.err();
        if failure.is_none() {
            std::mem::forget(unfinished);
        }
        let unanswered = || Err(failure.clone().unwrap_or_else(lost));
        (0..ops.len())
            .map(|slot| progress.answers.remove(&slot).unwrap_or_else(unanswered))
            .collect()
    }

    async fn run(&self, stage: &[Item<'_>], progress: &mut Progress) -> Result<()> {
        // With no contention the first transaction is all.
        let (changes, mut later) = self.plan(&mut *self.book()?, stage, progress);
        let occupied = progress.record(self.carry_out(changes, Packing::Together).await?);
        later.extend(stage.iter().filter(|(slot, _)| occupied.contains(slot)));
        later.sort_unstable_by_key(|(slot, _)| *slot);
        self.screen(&mut later, progress).await?;

        // A name's first node keeps its parent in place, so that the rest cannot be reordered.
        let mut names = FxHashSet::default();
        let (first, rest): (Vec<Item>, Vec<Item>) =
            later.into_iter().partition(|(_, op)| names.insert(&op.claim().name));
        for (items, packing) in [(first, Packing::Together), (rest, Packing::Apart)] {
            let mut changes = Vec::new();
            for item in items {
                changes.extend(self.admit(&mut *self.book()?, item, true, progress));
            }
            changes.iter_mut().for_each(|change| change.with_parent = false);
            progress.record(self.carry_out(changes, packing).await?);
        }

        let open = stage.iter().filter(|(slot, _)| !progress.answers.contains_key(slot));
        let open: Vec<Item> = open.copied().collect();
        let refusals = self.refresh(&open.iter().map(|(_, op)| *op).collect::<Vec<_>>()).await?;
        let mut rejected = Vec::new();
        {
            let mut book = self.book()?;
            for (slot, op) in open {
                let claim = op.claim();
                let rejection = self.judge(&mut book, op, refusals.get(&claim.name));
                if let Some(answer) = rejection
                    && let Some(node) = book.take(claim)
                {
                    rejected.push(self.leave(claim, &node, slot, answer));
                } else {
                    let answer = self.answer(&mut book, claim, refusals.get(&claim.name));
                    progress.answers.insert(slot, answer);
                }
            }
            self.attend(&mut book, stage.iter().map(|(_, op)| &op.claim().name));
        }
        progress.record(self.carry_out(rejected, Packing::Together).await?);
        Ok(())
    }

    /// The changes for the first transaction, and the new claims that must come after it.
    fn plan<'a>(
        &self,
        book: &mut Book,
        stage: &[Item<'a>],
        progress: &mut Progress,
    ) -> (Vec<Change>, Vec<Item<'a>>) {
        let (mut changes, mut later) = (Vec::new(), Vec::new());
        let (mut names, mut ids, mut queued) =
            (FxHashSet::default(), FxHashSet::default(), FxHashSet::default());
        let adds = |op: &Op| matches!(op, Op::Join(_) | Op::Try(_));
        let joined: FxHashSet<&str> =
            stage.iter().filter(|(_, op)| adds(op)).map(|(_, op)| &*op.claim().name).collect();
        for &(slot, op) in stage {
            let claim = op.claim();
            if let Op::Withdraw(_) = op {
                let is_alone = book.find(claim).is_some_and(|(line, _)| line.nodes().len() == 1);
                let Some(node) = book.take(claim) else {
                    progress.answers.insert(slot, Ok(State::Gone));
                    continue;
                };
                let mut change = self.leave(claim, &node, slot, Ok(State::Withdrawn));
                if joined.contains(&*claim.name) {
                    queued.insert(&claim.name);
                } else {
                    // A right guess saves a commit, and a wrong one delays a hand-off by one.
                    change.with_parent = is_alone && (stage.len() > 8 || was_brief(&node));
                }
                changes.push(change);
            } else if adds(op) && !book.has(claim.id) && ids.insert(claim.id) {
                let is_queued =
                    queued.contains(&claim.name) || book.lines.contains_key(&claim.name);
                let is_patient = matches!(op, Op::Join(_));
                if !names.insert(&claim.name) || is_queued && !is_patient {
                    later.push((slot, op));
                } else if let Some(mut change) = self.admit(book, (slot, op), is_patient, progress)
                {
                    change.with_parent = !is_queued;
                    changes.push(change);
                }
            }
        }
        (changes, later)
    }

    fn admit(
        &self,
        book: &mut Book,
        (slot, op): Item,
        patient: bool,
        progress: &mut Progress,
    ) -> Option<Change> {
        let change = self.join(book, op.claim(), slot, patient);
        change.map_err(|full| progress.answers.insert(slot, Err(full))).ok()
    }

    /// Answers the tries that are sure to fail without making nodes for them. Such nodes would
    /// fail each other, and a crowd that keeps trying would never get a free lock.
    async fn screen(&self, items: &mut Vec<Item<'_>>, progress: &mut Progress) -> Result<()> {
        let tried = items.iter().filter(|(_, op)| matches!(op, Op::Try(_)));
        let names: FxHashSet<&str> = tried.map(|&(_, op)| &*op.claim().name).collect();
        if names.is_empty() {
            return Ok(());
        }
        let reads = names.iter().map(|name| Read::Children(self.settings.layout.queue(name)));
        let found = self.read_latest(&reads.collect::<Vec<_>>()).await?;
        let modes = found.into_iter().map(|found| {
            let Found::Children(children) = found else { return Vec::new() };
            let mut places: Vec<Place> = children.iter().filter_map(|c| Place::of(c)).collect();
            places.sort_unstable_by_key(|place| place.sequence);
            places.iter().map(|place| place.mode).collect()
        });
        let mut queues: FxHashMap<&str, Vec<Mode>> = names.into_iter().zip(modes).collect();
        items.retain(|&(slot, op)| {
            let Claim { name, mode, .. } = op.claim();
            let Some(queue) = queues.get_mut(&**name) else { return true };
            let must_wait = || Mode::granted(queue.iter().chain([mode]).copied()) <= queue.len();
            let answer = match mismatch(*mode, queue.iter().copied()) {
                Some(slots) => State::Mismatch(slots),
                None if matches!(op, Op::Try(_)) && must_wait() => State::Busy,
                None => {
                    queue.push(*mode);
                    return true;
                }
            };
            progress.answers.insert(slot, Ok(answer));
            false
        });
        Ok(())
    }
}

impl Progress {
    /// Returns the slots of the tries that found a queue.
    fn record(&mut self, finished: Vec<(Change, Done)>) -> FxHashSet<usize> {
        let mut occupied = FxHashSet::default();
        for (change, done) in finished {
            match done {
                Done::Joined => {}
                Done::Occupied => drop(occupied.insert(change.slot)),
                Done::Out(answer) => {
                    self.answers.insert(change.slot, answer);
                    if !change.with_parent {
                        self.left.push(change.claim.name);
                    }
                }
            }
        }
        occupied
    }
}

fn was_brief(node: &Node) -> bool {
    let granted = node.own.as_ref().and_then(|own| own.granted);
    node.place.sequence == 0 && granted.is_some_and(|at| Moment::now().since(at) < BRIEF)
}

/// Splits a batch so that in each stage a name's withdrawals come before its other operations.
fn stages(ops: &[Op]) -> Vec<Vec<Item<'_>>> {
    let mut stages: Vec<Vec<Item>> = Vec::new();
    let mut names: FxHashMap<&str, (usize, bool)> = FxHashMap::default();
    for (slot, op) in ops.iter().enumerate() {
        let (stage, has_others) = names.entry(&op.claim().name).or_default();
        let is_withdrawal = matches!(op, Op::Withdraw(_));
        *stage += usize::from(is_withdrawal && *has_others);
        *has_others = !is_withdrawal;
        match stages.get_mut(*stage) {
            Some(items) => items.push((slot, op)),
            None => stages.push(vec![(slot, op)]),
        }
    }
    stages
}

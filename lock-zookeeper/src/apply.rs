//! Carries out a batch of operations in as few transactions as their order allows.

use std::sync::Arc;

use lock_core::store::{Op, State};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::change::{Change, Done};
use crate::connection::Connection;
use crate::error::{Result, lost};
use crate::multi::Packing;
use crate::plan::stages;

/// An operation, and its index in the batch.
pub(crate) type Item<'a> = (usize, &'a Op);

/// What a batch has come to so far.
#[derive(Default)]
pub(crate) struct Progress {
    pub answers: FxHashMap<usize, Result<State>>,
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
                if let Some(answer) = self.judge(&mut book, op, refusals.get(&claim.name)) {
                    rejected.extend(self.leave(&mut book, claim, slot, answer));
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

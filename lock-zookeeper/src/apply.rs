//! Carries out a batch of operations in as few transactions as their order allows.

use std::mem;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use lock_core::store::{Op, State};

use crate::change::{Change, Done};
use crate::connection::Connection;
use crate::error::{Result, lost};
use crate::multi::Packing;
use crate::plan::{Item, plan, stages};

/// What a batch has come to so far.
struct Batch<'a> {
    connection: &'a Connection,
    answers: HashMap<usize, Result<State>>,
    /// The names whose parent may be empty now.
    left: Vec<Arc<str>>,
    is_finished: bool,
}

/// Only a new connection finds out what became of the writes of a batch that did not finish.
impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            self.connection.abandon();
        }
    }
}

impl Connection {
    pub(crate) async fn apply(&self, ops: &[Op]) -> Vec<Result<State>> {
        let (answers, left) = Default::default();
        let mut batch = Batch { connection: self, answers, left, is_finished: false };
        let run = async {
            for stage in stages(ops) {
                batch.write(&stage).await?;
                batch.answer(&stage).await?;
            }
            self.vacate(mem::take(&mut batch.left)).await
        };
        let failure = run.await.err();
        batch.is_finished = failure.is_none();
        let unanswered = || Err(failure.clone().unwrap_or_else(lost));
        (0..ops.len()).map(|slot| batch.answers.remove(&slot).unwrap_or_else(unanswered)).collect()
    }
}

impl Batch<'_> {
    /// Creates and deletes the nodes. With no contention the first transaction is all.
    async fn write(&mut self, stage: &[Item<'_>]) -> Result<()> {
        let (first, mut later) = plan(&*self.connection.book()?, stage, self.connection.lease());
        let changes = self.changes(first)?;
        let occupied = self.carry_out(changes, Packing::Together).await?;
        later.extend(stage.iter().filter(|(slot, _)| occupied.contains(slot)));
        later.sort_unstable_by_key(|(slot, _)| *slot);
        let screened = self.connection.screen(&later).await?;
        self.answers.extend(screened.into_iter().map(|(slot, state)| (slot, Ok(state))));

        // A name's first node keeps its parent in place, so that the rest cannot be reordered.
        let mut names = HashSet::default();
        let (first, rest): (Vec<Item>, Vec<Item>) =
            self.open(&later).into_iter().partition(|(_, op)| names.insert(&op.claim().name));
        for (items, packing) in [(first, Packing::Together), (rest, Packing::Apart)] {
            let changes = self.changes(items.into_iter().map(|item| (item, false)).collect())?;
            self.carry_out(changes, packing).await?;
        }
        Ok(())
    }

    /// Says where the claims stand, and removes the new ones that may not stay.
    async fn answer(&mut self, stage: &[Item<'_>]) -> Result<()> {
        let (connection, open) = (self.connection, self.open(stage));
        let asked = open.iter().map(|(_, op)| (op.claim(), matches!(op, Op::Try(_))));
        let refusals = connection.refresh(asked.collect()).await?;
        let mut rejected = Vec::new();
        {
            let book = &mut *connection.book()?;
            for (slot, op) in open {
                let (claim, refusal) = (op.claim(), refusals.get(&op.claim().name));
                match connection.judge(book, op, refusal) {
                    Some(answer) => rejected.extend(connection.leave(book, claim, slot, answer)),
                    None => _ = self.answers.insert(slot, connection.answer(book, claim, refusal)),
                }
            }
            connection.attend(book, stage.iter().map(|(_, op)| &op.claim().name));
        }
        self.carry_out(rejected, Packing::Together).await.map(drop)
    }

    /// Those of `items` that have no answer yet.
    fn open<'a>(&self, items: &[Item<'a>]) -> Vec<Item<'a>> {
        items.iter().filter(|(slot, _)| !self.answers.contains_key(slot)).copied().collect()
    }

    /// A change for each item, with or without its parent, or else its answer.
    fn changes(&mut self, items: Vec<(Item, bool)>) -> Result<Vec<Change>> {
        let connection = self.connection;
        let book = &mut *connection.book()?;
        let changes = items.into_iter().filter_map(|((slot, op), with_parent)| {
            let change = if let Op::Withdraw(claim) = op {
                connection.leave(book, claim, slot, Ok(State::Withdrawn)).ok_or(Ok(State::Gone))
            } else {
                let only_alone = with_parent && matches!(op, Op::Try(_));
                connection.join(book, op.claim(), slot, only_alone).map_err(Err)
            };
            let mut change = change.map_err(|answer| self.answers.insert(slot, answer)).ok()?;
            change.with_parent = with_parent;
            Some(change)
        });
        Ok(changes.collect())
    }

    /// Returns the slots of the tries that found a queue.
    async fn carry_out(
        &mut self,
        changes: Vec<Change>,
        packing: Packing,
    ) -> Result<HashSet<usize>> {
        let mut occupied = HashSet::default();
        for (change, done) in self.connection.carry_out(changes, packing).await? {
            match done {
                Done::Joined => {}
                Done::Occupied => _ = occupied.insert(change.slot),
                Done::Out(answer) => {
                    self.answers.insert(change.slot, answer);
                    self.left.extend((!change.with_parent).then_some(change.claim.name));
                }
            }
        }
        Ok(occupied)
    }
}

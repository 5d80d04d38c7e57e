//! Decides which writes a batch needs, and in which order.

use std::time::Duration;

use lock_core::Mode;
use lock_core::store::{Claim, Moment, Op, State};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::answer::mismatch;
use crate::apply::{Item, Progress};
use crate::book::Book;
use crate::change::Change;
use crate::connection::Connection;
use crate::error::Result;
use crate::layout::Place;
use crate::line::Node;
use crate::multi::{Found, Read};

/// A claim that was held for less than this is unlikely to have a waiter.
const BRIEF: Duration = Duration::from_millis(1);

/// With more operations than this, a batch's commits matter more than one hand-off's delay.
const CROWD: usize = 8;

impl Connection {
    /// The changes for the first transaction, and the new claims that must come after it.
    pub(crate) fn plan<'a>(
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
                let alone = book.find(claim).filter(|(line, _)| line.nodes().len() == 1);
                // A right guess saves a commit, and a wrong one delays a hand-off by one.
                let seems_last = alone.is_some_and(|(line, _)| {
                    stage.len() > CROWD || line.nodes().iter().all(was_brief)
                });
                let Some(mut change) = self.leave(book, claim, slot, Ok(State::Withdrawn)) else {
                    progress.answers.insert(slot, Ok(State::Gone));
                    continue;
                };
                if joined.contains(&*claim.name) {
                    queued.insert(&claim.name);
                } else {
                    change.with_parent = seems_last;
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

    pub(crate) fn admit(
        &self,
        book: &mut Book,
        (slot, op): Item,
        patient: bool,
        progress: &mut Progress,
    ) -> Option<Change> {
        let change = self.check_pause().and_then(|()| self.join(book, op.claim(), slot, patient));
        change.map_err(|error| progress.answers.insert(slot, Err(error))).ok()
    }

    /// Answers the tries that are sure to fail without making nodes for them. Such nodes would
    /// fail each other, and a crowd that keeps trying would never get a free lock.
    pub(crate) async fn screen(
        &self,
        items: &mut Vec<Item<'_>>,
        progress: &mut Progress,
    ) -> Result<()> {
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

fn was_brief(node: &Node) -> bool {
    let granted = node.own.as_ref().and_then(|own| own.granted);
    node.place.sequence == 0 && granted.is_some_and(|at| Moment::now().since(at) < BRIEF)
}

/// Splits a batch so that in each stage a name's withdrawals come before its other operations.
pub(crate) fn stages(ops: &[Op]) -> Vec<Vec<Item<'_>>> {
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

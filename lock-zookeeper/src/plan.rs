//! Decides which writes a batch needs, and in which order.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use lock_core::store::{Moment, Op};

use crate::book::Book;
use crate::view::Node;

/// A claim that was held for less than this, about one commit, is unlikely to have a waiter.
const BRIEF: Duration = Duration::from_millis(1);

/// With more operations than this, a batch's commits matter more than one hand-off's delay.
const CROWD: usize = 8;

/// An operation, and its index in the batch.
pub(crate) type Item<'a> = (usize, &'a Op);

/// Splits a batch so that in each stage a name's withdrawals come before its other operations.
pub(crate) fn stages(ops: &[Op]) -> Vec<Vec<Item<'_>>> {
    let mut stages: Vec<Vec<Item>> = Vec::new();
    let mut names: HashMap<&str, (usize, bool)> = HashMap::default();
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

/// What goes in a stage's first transaction, each with whether its parent is made or removed in
/// the same step, and the new claims that must come after that transaction.
pub(crate) fn plan<'a>(
    book: &Book,
    stage: &[Item<'a>],
    lease: Duration,
) -> (Vec<(Item<'a>, bool)>, Vec<Item<'a>>) {
    let (mut first, mut later) = (Vec::new(), Vec::new());
    let adds = |op: &Op| matches!(op, Op::Join(_) | Op::Try(_));
    let joined: HashSet<&str> =
        stage.iter().filter(|(_, op)| adds(op)).map(|(_, op)| &*op.claim().name).collect();
    let (mut names, mut is_in) = (HashSet::default(), HashMap::default());
    // A brief claim was made with its parent just now, so it has nearly all of its lease left.
    let fresh = Moment::now() + lease - BRIEF;
    let was_brief = |node: &Node| {
        node.place.sequence == 0 && node.own.as_ref().is_some_and(|own| own.expires > fresh)
    };
    for &item @ (_, op) in stage {
        let claim = op.claim();
        let view = book.views.get(&claim.name);
        if let Op::Withdraw(_) = op {
            is_in.insert(claim.id, false);
            // A right guess saves a commit, and a wrong one delays a hand-off by one.
            let seems_last = view.is_some_and(|view| {
                view.nodes().len() == 1
                    && (stage.len() > CROWD || view.nodes().iter().all(was_brief))
            });
            first.push((item, seems_last && !joined.contains(&*claim.name)));
        } else if adds(op)
            && !is_in.insert(claim.id, true).unwrap_or_else(|| book.index(claim).is_some())
        {
            if !names.insert(&claim.name) || view.is_some() && matches!(op, Op::Try(_)) {
                later.push(item);
            } else {
                first.push((item, view.is_none()));
            }
        }
    }
    (first, later)
}

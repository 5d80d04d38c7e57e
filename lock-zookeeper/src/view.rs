//! A client's view of one name's queue.
//!
//! Nodes join only at the end. So once a listing has shown a node, the view has every node that
//! is ahead of it for good, and at worst some that have left: it may grant late, but never early.
//! That is why a long queue is listed once per pass through it, and not once per grant.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::mem;

use foldhash::HashMap;
use lock_core::store::{ClaimId, Moment};
use lock_core::{Mode, Token};
use tokio::sync::oneshot;

use crate::layout::{Place, in_order};
use crate::room::Share;

/// With more nodes of others ahead than this, one listing is cheaper than reading each.
const NEAR: usize = 32;

pub(crate) struct Node {
    pub child: Box<str>,
    pub place: Place,
    /// Whether the view has all that is ahead of it.
    pub listed: bool,
    pub own: Option<Box<Own>>,
    /// Dropping it ends the watch on this node.
    pub watch: Option<oneshot::Sender<()>>,
}

/// What a client knows of a node that it made.
pub(crate) struct Own {
    pub id: ClaimId,
    pub token: Option<Token>,
    /// When the client removes it, unless it is renewed.
    pub expires: Moment,
    /// Whether the keeper has learnt that it is granted.
    pub is_told: bool,
    /// The node's version unless it has been revoked, if that is known.
    pub version: Option<i32>,
    /// Whether the keeper has learnt of it at all.
    pub is_accepted: bool,
    /// Whether the node says that it is granted.
    pub is_marked: bool,
    pub is_revoked: bool,
    pub share: Share,
}

/// What to read to learn whether a view's first waiter is granted.
pub(crate) enum Look<'a> {
    Listing,
    Nodes(Vec<&'a Node>),
}

/// Each held lock has one, so its counts are small.
#[derive(Default)]
pub(crate) struct View {
    nodes: VecDeque<Node>,
    granted: OnceCell<u32>,
    /// How many of the nodes are this client's.
    pub owned: u32,
    /// Changes when the client adds a node, which makes the listings that are on their way stale.
    pub edition: u32,
}

impl View {
    pub(crate) fn nodes(&self) -> &VecDeque<Node> {
        &self.nodes
    }

    pub(crate) fn node_mut(&mut self, index: usize) -> Option<&mut Node> {
        self.nodes.get_mut(index)
    }

    pub(crate) fn own(&mut self, index: usize) -> Option<&mut Own> {
        self.nodes.get_mut(index)?.own.as_deref_mut()
    }

    pub(crate) fn find(&self, sequence: u64, is_it: impl Fn(&Node) -> bool) -> Option<usize> {
        let start = self.nodes.partition_point(|node| node.place.sequence < sequence);
        let mut same = self.nodes.range(start..).take_while(|node| node.place.sequence == sequence);
        Some(start + same.position(is_it)?)
    }

    pub(crate) fn find_child(&self, child: &str) -> Option<usize> {
        self.find(Place::of(child)?.sequence, |node| *node.child == *child)
    }

    pub(crate) fn insert(&mut self, mut node: Node) {
        node.listed &= self.nodes.is_empty();
        // A listing may have shown it already, as someone else's.
        self.find_child(&node.child).and_then(|index| self.remove(index));
        self.granted.take();
        self.owned += 1;
        if self.nodes.is_empty() {
            self.nodes.reserve_exact(1);
        }
        let index = self.nodes.partition_point(|other| other.place.sequence <= node.place.sequence);
        self.nodes.insert(index, node);
    }

    pub(crate) fn remove(&mut self, index: usize) -> Option<Node> {
        self.granted.take();
        self.nodes.remove(index).inspect(|node| self.owned -= u32::from(node.own.is_some()))
    }

    /// Notes that `child` is granted. If it is exclusive, the others' nodes ahead of it have left.
    pub(crate) fn clear_before(&mut self, child: &str) {
        if let Some(Place { mode: Mode::Exclusive, foreign: false, .. }) = Place::of(child) {
            for index in (0..self.find_child(child).unwrap_or(0)).rev() {
                if self.own(index).is_none() {
                    self.remove(index);
                }
            }
        }
    }

    /// Drops what depended on a broken connection: its watches, and its unanswered writes.
    pub(crate) fn disconnect(&mut self) {
        for node in &mut self.nodes {
            node.watch = None;
            if let Some(own) = &mut node.own {
                own.version = own.version.filter(|&version| version == 0);
            }
        }
    }

    /// Takes a listing as the new view, and returns the client's nodes that it lacks.
    pub(crate) fn relist(&mut self, children: Vec<String>) -> Vec<Node> {
        let known = mem::take(&mut self.nodes).into_iter();
        let known = known.filter(|node| node.own.is_some() || node.watch.is_some());
        let mut known: HashMap<_, _> = known.map(|node| (node.child.clone(), node)).collect();
        let nodes = in_order(children).map(|(place, child)| {
            let (own, watch) = known.remove(&*child).map_or((None, None), |n| (n.own, n.watch));
            Node { child: child.into(), place, listed: true, own, watch }
        });
        self.nodes = nodes.collect();
        self.granted.take();
        let missing: Vec<Node> = known.into_values().filter(|node| node.own.is_some()).collect();
        self.owned -= missing.len() as u32;
        missing
    }

    /// How many nodes at the front are sure to be granted.
    pub(crate) fn granted(&self) -> usize {
        let listed = self.nodes.iter().take_while(|node| node.listed);
        let count = || Mode::granted(listed.map(|node| node.place.mode)) as u32;
        *self.granted.get_or_init(count) as usize
    }

    /// The index of this client's first node that is not granted.
    pub(crate) fn first_waiter(&self) -> Option<usize> {
        let granted = self.granted();
        Some(granted + self.nodes.range(granted..).position(|node| node.own.is_some())?)
    }

    /// The nodes of which one must leave before the one at `index` is granted. For a mutex that is
    /// the one just ahead, so a release wakes one waiter.
    pub(crate) fn blockers(&self, index: usize) -> std::ops::Range<usize> {
        let Some(mode) = self.nodes.get(index).map(|node| node.place.mode) else { return 0..0 };
        let first = index.saturating_sub(mode.capacity());
        match self.nodes.range(first..index).rposition(|node| node.place.mode != mode) {
            Some(other) => first + other..first + other + 1,
            None if index >= mode.capacity() => first..index,
            None => 0..0,
        }
    }

    pub(crate) fn look(&self) -> Look<'_> {
        let Some(waiter) = self.first_waiter() else { return Look::Nodes(Vec::new()) };
        let blockers = self.blockers(waiter);
        let blocked_by = |such: fn(&Node) -> bool| {
            !blockers.is_empty() && self.nodes.range(blockers.clone()).all(such)
        };
        let others = self.nodes.range(..waiter).filter(|node| node.own.is_none());
        let others: Vec<&Node> = others.take(NEAR + 1).collect();
        let is_far = others.len() > NEAR;
        if blocked_by(|node| node.own.is_some())
            || is_far && blocked_by(|node| node.own.is_some() || node.watch.is_some())
        {
            Look::Nodes(Vec::new())
        } else if is_far || !self.nodes.range(..=waiter).all(|node| node.listed) {
            Look::Listing
        } else {
            Look::Nodes(others)
        }
    }
}

/// Only the first claim with slots counts. One that contradicts it is about to be removed.
pub(crate) fn mismatch(mode: Mode, ahead: impl Iterator<Item = Mode>) -> Option<u32> {
    mode.mismatch(ahead.filter(|mode| matches!(mode, Mode::Slots(_))).take(1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::layout::stem;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_node_waits_for_exactly_as_long_as_it_has_blockers(
            modes in prop::collection::vec(
                select(vec![Mode::Exclusive, Mode::Shared, Mode::Shared, Mode::Slots(2), Mode::Slots(2)]),
                1..9,
            ),
        ) {
            let children = modes.iter().enumerate().map(|(i, &mode)| format!("{}{i:010}", stem(7, mode)));
            let mut view = View::default();
            view.relist(children.rev().collect());
            prop_assert_eq!(view.granted(), Mode::granted(modes.clone()));
            for index in 0..modes.len() {
                let blockers = view.blockers(index);
                prop_assert_eq!(blockers.is_empty(), index < view.granted());
                // With all else gone they still hold it back, so no other node needs a watch.
                let rest: Vec<Mode> = blockers.clone().chain([index]).map(|i| modes[i]).collect();
                prop_assert_eq!(Mode::granted(rest.clone()) == rest.len(), blockers.is_empty());
            }
        }
    }
}

//! A client's view of one name's queue.
//!
//! Nodes join a queue only at its end. So once a listing has shown a node, the view has every node
//! that will ever be ahead of it, and at worst some that have since been deleted. A view can thus
//! show a grant late, but never early, and a long queue need not be listed for each grant.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use foldhash::HashMap;
use lock_core::store::{ClaimId, Moment};
use lock_core::{Mode, Token};
use tokio::sync::oneshot;

use super::session_quota::QuotaPermit;
use crate::layout::{NodeInfo, in_queue_order};

pub(crate) struct Node {
    /// The last segment of its path.
    pub child: Box<str>,
    pub info: NodeInfo,
    /// Whether the view has every node that is ahead of this one.
    pub is_listed: bool,
    /// `None` if another client owns the node.
    pub own: Option<Box<OwnClaim>>,
    /// Set while the node is watched. Dropping it cancels the watch.
    pub watch: Option<oneshot::Sender<()>>,
}

/// What a client knows of a node that it created.
pub(crate) struct OwnClaim {
    pub id: ClaimId,
    pub token: Option<Token>,
    /// When the client deletes the node, unless the claim is renewed.
    pub expires: Moment,
    pub reported: Reported,
    /// Whether the node's data says `held`, or a write to that effect has been sent.
    pub is_marked_held: bool,
    /// The version that the node has unless somebody has revoked it, if that is known.
    pub version: Option<i32>,
    pub is_revoked: bool,
    pub permit: QuotaPermit,
}

/// What the backend has told lock-core about a claim.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reported {
    /// The batch that created the node is still running, and may delete it again.
    Nothing,
    Queued,
    Granted,
}

/// Each held lock has a view, so the counts are `u32` to keep it small.
#[derive(Default)]
pub(crate) struct QueueView {
    nodes: VecDeque<Node>,
    /// Caches [`Self::granted`].
    granted: OnceCell<u32>,
    pub(super) own_count: u32,
    /// Changes when the client adds a node, which a listing that is in flight may lack.
    pub generation: u32,
}

impl QueueView {
    pub(crate) fn nodes(&self) -> &VecDeque<Node> {
        &self.nodes
    }

    pub(crate) fn node_mut(&mut self, index: usize) -> Option<&mut Node> {
        self.nodes.get_mut(index)
    }

    pub(crate) fn own(&mut self, index: usize) -> Option<&mut OwnClaim> {
        self.nodes.get_mut(index)?.own.as_deref_mut()
    }

    /// Two nodes can have one sequence number if their parent was deleted by hand between them.
    pub(super) fn find(&self, sequence: u64, is_it: impl Fn(&Node) -> bool) -> Option<usize> {
        let start = self.nodes.partition_point(|node| node.info.sequence < sequence);
        let mut same = self.nodes.range(start..).take_while(|node| node.info.sequence == sequence);
        Some(start + same.position(is_it)?)
    }

    pub(crate) fn find_child(&self, child: &str) -> Option<usize> {
        self.find(NodeInfo::parse(child)?.sequence, |node| *node.child == *child)
    }

    /// Adds a node that this client has just created.
    pub(super) fn insert(&mut self, mut node: Node) {
        node.is_listed &= self.nodes.is_empty();
        // A listing may have shown the node already, as another client's.
        self.find_child(&node.child).and_then(|index| self.remove(index));
        self.granted.take();
        self.own_count += 1;
        if self.nodes.is_empty() {
            self.nodes.reserve_exact(1);
        }
        let index = self.nodes.partition_point(|other| other.info.sequence <= node.info.sequence);
        self.nodes.insert(index, node);
    }

    pub(super) fn remove(&mut self, index: usize) -> Option<Node> {
        self.granted.take();
        self.nodes.remove(index).inspect(|node| self.own_count -= u32::from(node.own.is_some()))
    }

    /// Notes that `child` is granted. If it is exclusive, the nodes ahead of it must be gone.
    pub(crate) fn note_granted(&mut self, child: &str) {
        let Some(info) = NodeInfo::parse(child) else { return };
        if info.mode == Mode::Exclusive && !info.is_foreign {
            for index in (0..self.find_child(child).unwrap_or(0)).rev() {
                if self.own(index).is_none() {
                    self.remove(index);
                }
            }
        }
    }

    /// Forgets what depended on a connection that broke: its watches, and the versions that its
    /// unanswered writes would have given.
    pub(crate) fn disconnect(&mut self) {
        for node in &mut self.nodes {
            node.watch = None;
            if let Some(own) = &mut node.own {
                own.version = own.version.filter(|&version| version == 0);
            }
        }
    }

    /// Replaces the view with a listing, and returns the client's own nodes that the listing lacks.
    pub(super) fn apply_listing(&mut self, children: Vec<String>) -> Vec<Node> {
        let known = mem::take(&mut self.nodes).into_iter();
        let known = known.filter(|node| node.own.is_some() || node.watch.is_some());
        let mut known: HashMap<_, _> = known.map(|node| (node.child.clone(), node)).collect();
        let nodes = in_queue_order(children).map(|(info, child)| {
            let (own, watch) = known.remove(&*child).map_or((None, None), |n| (n.own, n.watch));
            Node { child: child.into(), info, is_listed: true, own, watch }
        });
        self.nodes = nodes.collect();
        self.granted.take();
        let missing: Vec<Node> = known.into_values().filter(|node| node.own.is_some()).collect();
        self.own_count -= missing.len() as u32;
        missing
    }

    /// How many nodes at the front are sure to be granted.
    pub(crate) fn granted(&self) -> usize {
        let listed = self.nodes.iter().take_while(|node| node.is_listed);
        let count = || Mode::granted(listed.map(|node| node.info.mode)) as u32;
        *self.granted.get_or_init(count) as usize
    }

    /// The index of this client's first node that is not granted.
    pub(crate) fn first_waiter(&self) -> Option<usize> {
        let granted = self.granted();
        Some(granted + self.nodes.range(granted..).position(|node| node.own.is_some())?)
    }

    /// The nodes of which one must go before the node at `index` can be granted. For a mutex that
    /// is the node just ahead, so a release wakes only one waiter.
    pub(crate) fn blockers(&self, index: usize) -> Range<usize> {
        let Some(mode) = self.nodes.get(index).map(|node| node.info.mode) else { return 0..0 };
        let first = index.saturating_sub(mode.capacity());
        match self.nodes.range(first..index).rposition(|node| node.info.mode != mode) {
            Some(other) => first + other..first + other + 1,
            None if index >= mode.capacity() => first..index,
            None => 0..0,
        }
    }
}

/// The number of slots of the semaphore that is `ahead`, if `mode` asks for another number.
///
/// Only the first claim with slots counts. A later one that contradicts it is about to be deleted.
pub(crate) fn slots_mismatch(mode: Mode, ahead: impl Iterator<Item = Mode>) -> Option<u32> {
    mode.mismatch(ahead.filter(|mode| matches!(mode, Mode::Slots(_))).take(1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::layout::child_prefix;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_node_waits_for_exactly_as_long_as_it_has_blockers(
            modes in prop::collection::vec(
                select(vec![Mode::Exclusive, Mode::Shared, Mode::Shared, Mode::Slots(2), Mode::Slots(2)]),
                1..9,
            ),
        ) {
            let children = modes.iter().enumerate().map(|(i, &mode)| format!("{}{i:010}", child_prefix(7, mode)));
            let mut view = QueueView::default();
            view.apply_listing(children.rev().collect());
            prop_assert_eq!(view.granted(), Mode::granted(modes.clone()));
            for index in 0..modes.len() {
                let blockers = view.blockers(index);
                prop_assert_eq!(blockers.is_empty(), index < view.granted());
                // The blockers alone keep it waiting, so no other node needs a watch.
                let rest: Vec<Mode> = blockers.clone().chain([index]).map(|i| modes[i]).collect();
                prop_assert_eq!(Mode::granted(rest.clone()) == rest.len(), blockers.is_empty());
            }
        }
    }
}

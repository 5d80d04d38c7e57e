//! The nodes that a session owns, each in the view of its queue.
//!
//! Any other node of the session is just being created or deleted. When a connection breaks, the
//! next one deletes all of those, so no write is left with an unknown outcome.

use std::sync::Arc;

use foldhash::HashMap;
use lock_core::store::{Claim, ClaimId};

use super::session_quota::SessionQuota;
use super::view::{Node, OwnClaim, QueueView};

#[derive(Default)]
pub(crate) struct OwnedNodes {
    /// A name has a view for as long as the session owns a node in its queue.
    pub views: HashMap<Arc<str>, QueueView>,
    pub quota: SessionQuota,
    /// Each claim's sequence number. Most are zero, and those have no entry.
    sequences: HashMap<ClaimId, u64>,
    last_generation: u32,
}

impl OwnedNodes {
    /// The view of the claim's queue, and the index of its node there.
    pub(crate) fn find(&mut self, claim: &Claim) -> Option<(&mut QueueView, usize)> {
        let view = self.views.get_mut(&claim.name)?;
        let sequence = self.sequences.get(&claim.id).copied().unwrap_or(0);
        let is_it = |node: &Node| node.own.as_ref().is_some_and(|own| own.id == claim.id);
        view.find(sequence, is_it).map(|index| (view, index))
    }

    pub(crate) fn insert(&mut self, claim: &Claim, node: Node) {
        if node.info.sequence > 0 {
            self.sequences.insert(claim.id, node.info.sequence);
        }
        self.last_generation = self.last_generation.wrapping_add(1);
        let view = self.views.entry(claim.name.clone()).or_default();
        view.generation = self.last_generation;
        view.insert(node);
    }

    pub(crate) fn remove_claim(&mut self, claim: &Claim) -> Option<Node> {
        let (view, index) = self.find(claim)?;
        let node = view.remove(index);
        self.forget(&claim.name, &node);
        node
    }

    /// Removes a node that is no longer on the server, whoever owned it.
    pub(crate) fn remove_child(&mut self, name: &str, child: &str) {
        let Some(view) = self.views.get_mut(name) else { return };
        let node = view.find_child(child).and_then(|index| view.remove(index));
        self.forget(name, &node);
    }

    /// Replaces a view with a listing, unless a node was added since the listing was asked for.
    pub(crate) fn apply_listing(&mut self, name: &str, generation: u32, children: Vec<String>) {
        if let Some(view) = self.views.get_mut(name).filter(|view| view.generation == generation) {
            let missing = view.apply_listing(children);
            self.forget(name, &missing);
        }
    }

    fn forget<'a>(&mut self, name: &str, removed: impl IntoIterator<Item = &'a Node>) {
        for own in removed.into_iter().filter_map(|node| node.own.as_ref()) {
            self.sequences.remove(&own.id);
        }
        if self.views.get(name).is_some_and(|view| view.own_count == 0) {
            self.views.remove(name);
        }
    }

    /// The claims that pass `test`, which gets the lock's name and the node's.
    pub(crate) fn select(&self, mut test: impl FnMut(&str, &str, &OwnClaim) -> bool) -> Vec<Claim> {
        let mut claims = Vec::new();
        for (name, view) in &self.views {
            for node in view.nodes() {
                if let Some(own) = node.own.as_ref().filter(|own| test(name, &node.child, own)) {
                    claims.push(Claim { name: name.clone(), id: own.id, mode: node.info.mode });
                }
            }
        }
        claims
    }
}

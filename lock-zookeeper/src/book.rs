//! The nodes that a session owns.
//!
//! Whatever else the session has on the server is on its way in or out. When a connection breaks,
//! the next one deletes all that is not in the book, so no outcome stays unknown.

use std::sync::Arc;

use foldhash::HashMap;
use lock_core::store::{Claim, ClaimId};

use crate::room::Room;
use crate::view::{Node, Own, View};

#[derive(Default)]
pub(crate) struct Book {
    pub views: HashMap<Arc<str>, View>,
    pub room: Room,
    /// Of the nodes that were not first under their parent. Most are first, and need no entry.
    sequences: HashMap<ClaimId, u64>,
    editions: u32,
}

impl Book {
    /// The claim's index in the view of its name.
    pub(crate) fn index(&self, claim: &Claim) -> Option<usize> {
        let sequence = self.sequences.get(&claim.id).copied().unwrap_or(0);
        let is_it = |node: &Node| node.own.as_ref().is_some_and(|own| own.id == claim.id);
        self.views.get(&claim.name)?.find(sequence, is_it)
    }

    pub(crate) fn find(&mut self, claim: &Claim) -> Option<(&mut View, usize)> {
        let index = self.index(claim)?;
        Some((self.views.get_mut(&claim.name)?, index))
    }

    pub(crate) fn insert(&mut self, claim: &Claim, node: Node) {
        if node.place.sequence > 0 {
            self.sequences.insert(claim.id, node.place.sequence);
        }
        self.editions = self.editions.wrapping_add(1);
        let view = self.views.entry(claim.name.clone()).or_default();
        view.edition = self.editions;
        view.insert(node);
    }

    /// Takes a node out of the view, whoever owns it.
    pub(crate) fn remove(&mut self, name: &str, child: &str) {
        let Some(view) = self.views.get_mut(name) else { return };
        let node = view.find_child(child).and_then(|index| view.remove(index));
        self.forget(name, &node);
    }

    pub(crate) fn take(&mut self, claim: &Claim) -> Option<Node> {
        let (view, index) = self.find(claim)?;
        let node = view.remove(index);
        self.forget(&claim.name, &node);
        node
    }

    pub(crate) fn relist(&mut self, name: &str, edition: u32, children: Vec<String>) {
        if let Some(view) = self.views.get_mut(name).filter(|view| view.edition == edition) {
            let missing = view.relist(children);
            self.forget(name, &missing);
        }
    }

    fn forget<'a>(&mut self, name: &str, nodes: impl IntoIterator<Item = &'a Node>) {
        for own in nodes.into_iter().filter_map(|node| node.own.as_ref()) {
            self.sequences.remove(&own.id);
        }
        if self.views.get(name).is_some_and(|view| view.owned == 0) {
            self.views.remove(name);
        }
    }

    /// The claims for which `such` holds, given their name and node.
    pub(crate) fn select(&self, mut such: impl FnMut(&str, &Node, &Own) -> bool) -> Vec<Claim> {
        let mut claims = Vec::new();
        for (name, view) in &self.views {
            for node in view.nodes() {
                if let Some(own) = node.own.as_ref().filter(|own| such(name, node, own)) {
                    claims.push(Claim { name: name.clone(), id: own.id, mode: node.place.mode });
                }
            }
        }
        claims
    }
}

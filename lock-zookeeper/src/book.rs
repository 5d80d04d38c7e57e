//! The nodes that a session owns.
//!
//! Whatever else the session has on the server is on its way in or out. When a connection breaks,
//! the next one deletes all that is not in the book, so no outcome stays unknown.

use std::sync::Arc;

use lock_core::store::{Claim, ClaimId, StoreError};
use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::line::{Line, Node, Own};

/// The end of a session is one transaction that lists its paths. Past the server's limit of 1 MiB
/// for a packet, followers cannot take it and the ensemble goes down (ZOOKEEPER-4306).
const MAX_PATH_BYTES: usize = 1_000_000;
const MAX_NODES: usize = 20_000;

/// What that transaction takes for each path's length.
const LENGTH_BYTES: usize = 4;

#[derive(Default)]
pub(crate) struct Book {
    pub lines: FxHashMap<Arc<str>, Line>,
    claims: FxHashMap<ClaimId, Entry>,
    /// The room that the claims take, with those that are being created or deleted.
    pub used: Room,
    editions: u64,
}

struct Entry {
    sequence: u64,
    path_bytes: usize,
}

#[derive(Default)]
pub(crate) struct Room {
    nodes: usize,
    bytes: usize,
}

impl Room {
    pub(crate) fn take(&mut self, path_bytes: usize) -> Result<()> {
        if self.nodes >= MAX_NODES || self.bytes + path_bytes + LENGTH_BYTES > MAX_PATH_BYTES {
            return Err(StoreError::Full(format!(
                "one ZooKeeper session is limited to {MAX_NODES} claims and {MAX_PATH_BYTES} bytes of paths, and this one has {} and {}; use shorter names or more clients",
                self.nodes, self.bytes
            )));
        }
        self.keep(path_bytes);
        Ok(())
    }

    /// Counts a node that exists, whatever the limits.
    pub(crate) fn keep(&mut self, path_bytes: usize) {
        self.nodes += 1;
        self.bytes += path_bytes + LENGTH_BYTES;
    }

    pub(crate) fn free(&mut self, path_bytes: usize) {
        self.nodes = self.nodes.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(path_bytes + LENGTH_BYTES);
    }
}

impl Book {
    pub(crate) fn has(&self, id: ClaimId) -> bool {
        self.claims.contains_key(&id)
    }

    /// The claim's line, and its index there.
    pub(crate) fn find(&mut self, claim: &Claim) -> Option<(&mut Line, usize)> {
        let sequence = self.claims.get(&claim.id)?.sequence;
        let line = self.lines.get_mut(&claim.name)?;
        let is_it = |node: &Node| node.own.as_ref().is_some_and(|own| own.id == claim.id);
        let index = line.find(sequence, is_it)?;
        Some((line, index))
    }

    /// Enters a node for which room has been taken.
    pub(crate) fn insert(&mut self, claim: &Claim, mut node: Node, path_bytes: usize) {
        self.claims.insert(claim.id, Entry { sequence: node.place.sequence, path_bytes });
        self.editions += 1;
        let line = self.lines.entry(claim.name.clone()).or_default();
        node.listed &= line.nodes().is_empty();
        line.edition = self.editions;
        line.insert(node);
    }

    /// Takes a node out of the view, whoever owns it.
    pub(crate) fn remove(&mut self, name: &str, child: &str) {
        let Some(line) = self.lines.get_mut(name) else { return };
        let node = line.find_child(child).and_then(|index| line.remove(index));
        self.forget(name, &node);
    }

    pub(crate) fn take(&mut self, claim: &Claim) -> Option<Node> {
        let (line, index) = self.find(claim)?;
        let node = line.remove(index);
        self.forget(&claim.name, &node);
        node
    }

    pub(crate) fn relist(&mut self, name: &str, edition: u64, children: Vec<String>) {
        if let Some(line) = self.lines.get_mut(name).filter(|line| line.edition == edition) {
            let missing = line.relist(children);
            self.forget(name, &missing);
        }
    }

    fn forget<'a>(&mut self, name: &str, nodes: impl IntoIterator<Item = &'a Node>) {
        for own in nodes.into_iter().filter_map(|node| node.own.as_ref()) {
            if let Some(entry) = self.claims.remove(&own.id) {
                self.used.free(entry.path_bytes);
            }
        }
        if self.lines.get(name).is_some_and(|line| line.owned == 0) {
            self.lines.remove(name);
        }
    }

    /// The claims for which `such` holds, given their name and node.
    pub(crate) fn select(&self, mut such: impl FnMut(&str, &Node, &Own) -> bool) -> Vec<Claim> {
        let mut claims = Vec::new();
        for (name, line) in &self.lines {
            for node in line.nodes() {
                if let Some(own) = node.own.as_ref().filter(|own| such(name, node, own)) {
                    claims.push(Claim { name: name.clone(), id: own.id, mode: node.place.mode });
                }
            }
        }
        claims
    }

    /// Drops what depended on a broken connection: its watches, and its unanswered writes.
    pub(crate) fn disconnect(&mut self) {
        self.used = Room::default();
        for entry in self.claims.values() {
            self.used.keep(entry.path_bytes);
        }
        for line in self.lines.values_mut() {
            for index in 0..line.nodes().len() {
                let Some(node) = line.node_mut(index) else { break };
                node.watch = None;
                if let Some(own) = &mut node.own {
                    own.version = own.version.filter(|&version| version == 0);
                }
            }
        }
    }
}

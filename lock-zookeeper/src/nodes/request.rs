//! The reads and writes that can share a request, and their results.

use zookeeper_client::{CreateMode, Error, MultiWriteResult, Stat};

use crate::error::Result;

/// A quarter of what a server takes in one packet, which leaves space for ACLs that it expands.
const MAX_REQUEST_BYTES: usize = 256 * 1024;

/// A write to a path. The numbers are versions that the node must have.
pub(crate) enum Write {
    Create(String, Vec<u8>, CreateMode),
    Set(String, Vec<u8>, Option<i32>),
    Delete(String, Option<i32>),
    CheckExists(String),
}

/// Writes that take effect together or not at all.
pub(crate) type Step = Vec<Write>;

/// A result for each write of a step, or why the step had no effect.
pub(crate) type Outcome = Result<Vec<MultiWriteResult>, Error>;

/// Whether steps may share a transaction.
#[derive(Clone, Copy)]
pub(crate) enum Packing {
    /// They may, and they take effect in any order.
    Together,
    /// Each step is a transaction of its own, and they take effect in order.
    Apart,
}

pub(crate) enum Read {
    Data(String),
    Children(String),
}

/// What a [`Read`] found.
pub(crate) enum Found {
    Data(Vec<u8>, Stat),
    Children(Vec<String>),
    Nothing,
}

impl Found {
    pub(crate) fn children(self) -> Vec<String> {
        if let Self::Children(children) = self { children } else { Vec::new() }
    }
}

/// Splits `items` into groups of at most `most`, each of which fits in one request.
pub(super) fn split<T>(items: Vec<T>, most: usize, bytes: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    let mut total = 0;
    for item in items {
        let size = bytes(&item);
        total += size;
        match groups.last_mut() {
            Some(group) if group.len() < most && total <= MAX_REQUEST_BYTES => group.push(item),
            _ => {
                groups.push(vec![item]);
                total = size;
            }
        }
    }
    groups
}

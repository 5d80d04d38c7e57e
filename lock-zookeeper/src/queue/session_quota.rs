//! How many claims a session may have.
//!
//! A session ends in one transaction that lists all its paths. Past the server's limit of 1 MiB
//! for a packet, followers cannot accept it and the ensemble goes down (ZOOKEEPER-4306).

use std::sync::Arc;

use lock_core::store::StoreError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::Result;

pub(crate) const MAX_CLAIMS: usize = 20_000;
const MAX_BYTES: usize = 1_000_000;

/// That transaction stores each path's length in this many bytes.
const LENGTH_BYTES: usize = 4;

pub(crate) struct SessionQuota(Arc<Semaphore>);

/// A node's part of the quota. It is held from before the node is created until it is deleted.
pub(crate) type QuotaPermit = OwnedSemaphorePermit;

impl Default for SessionQuota {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_BYTES)))
    }
}

impl SessionQuota {
    /// Says whether a session can have this many nodes, with this many bytes of paths in all.
    pub(crate) fn check(nodes: usize, path_bytes: usize) -> Result<()> {
        let fits = nodes <= MAX_CLAIMS && path_bytes + nodes * LENGTH_BYTES <= MAX_BYTES;
        if fits { Ok(()) } else { Err(full()) }
    }

    /// Reserves the quota for one node. This is the binding limit, since `check` is asked before
    /// names are encoded, which can triple their length.
    pub(crate) fn reserve(&self, path_bytes: usize) -> Result<QuotaPermit> {
        let bytes = (path_bytes + LENGTH_BYTES).clamp(MAX_BYTES / MAX_CLAIMS, MAX_BYTES + 1);
        self.0.clone().try_acquire_many_owned(bytes as u32).map_err(|_| full())
    }
}

fn full() -> StoreError {
    StoreError::Full(format!(
        "one ZooKeeper session is limited to {MAX_CLAIMS} claims and {MAX_BYTES} bytes of paths; use shorter names or more clients"
    ))
}

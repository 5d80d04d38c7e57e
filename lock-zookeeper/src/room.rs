//! How many claims a session may have.
//!
//! The end of a session is one transaction that lists its paths. Past the server's limit of 1 MiB
//! for a packet, followers cannot take it and the ensemble goes down (ZOOKEEPER-4306).

use std::sync::Arc;

use lock_core::store::StoreError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::Result;

const MAX_BYTES: usize = 1_000_000;
const MAX_CLAIMS: usize = 20_000;

/// What that transaction takes for each path's length.
const LENGTH_BYTES: usize = 4;

pub(crate) struct Room(Arc<Semaphore>);

/// A node's part of the room, from before it is created until it is deleted.
pub(crate) type Share = OwnedSemaphorePermit;

impl Default for Room {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_BYTES)))
    }
}

impl Room {
    pub(crate) fn take(&self, path_bytes: usize) -> Result<Share> {
        let bytes = (path_bytes + LENGTH_BYTES).clamp(MAX_BYTES / MAX_CLAIMS, MAX_BYTES + 1);
        self.0.clone().try_acquire_many_owned(bytes as u32).map_err(|_| {
            StoreError::Full(format!(
                "one ZooKeeper session is limited to {MAX_CLAIMS} claims and {MAX_BYTES} bytes of paths; use shorter names or more clients"
            ))
        })
    }
}

//! The harness of the in-memory store, and the model for a backend's own.

use std::sync::Arc;

use async_trait::async_trait;
use lock_core::{Config, DistributedLock, MemoryStore};

use crate::Harness;

/// A new store in memory.
#[derive(Clone, Debug, Default)]
pub struct Memory(MemoryStore);

#[async_trait]
impl Harness for Memory {
    fn url(&self) -> String {
        "memory://".into()
    }

    fn open(&self, config: Config) -> Arc<dyn DistributedLock> {
        Arc::new(self.0.client(config).unwrap())
    }

    async fn stored(&self, config: &Config) -> usize {
        self.0.client(config).unwrap().stored()
    }
}

//! What the suite needs from a backend's author.

use std::sync::Arc;

use async_trait::async_trait;
use lock_core::{Config, DistributedLock};

/// A running store, as the conformance suite reaches it.
#[async_trait]
pub trait Harness: Send + Sync + 'static {
    /// The store's URL. Each case adds its own `prefix`, `lease`, `max_lease` and `label`.
    fn url(&self) -> String;

    /// A new client of the store, which need not be connected yet.
    fn open(&self, config: Config) -> Arc<dyn DistributedLock>;

    /// How many keys, nodes or rows the store has for names under the prefix of `config`.
    ///
    /// Count them with the store's own driver. Leave out what exists once for all names.
    async fn stored(&self, config: &Config) -> usize;
}

#[async_trait]
impl<H: Harness + ?Sized> Harness for Arc<H> {
    fn url(&self) -> String {
        H::url(self)
    }

    fn open(&self, config: Config) -> Arc<dyn DistributedLock> {
        H::open(self, config)
    }

    async fn stored(&self, config: &Config) -> usize {
        H::stored(self, config).await
    }
}

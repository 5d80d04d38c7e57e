//! What the suite needs from a backend's author.

use std::sync::Arc;

use async_trait::async_trait;
use lock_core::store::ClaimId;
use lock_core::{Config, DistributedLock};

/// A running store, as the conformance suite reaches it.
#[async_trait]
pub trait Harness: Send + Sync + 'static {
    /// The store's URL. Each case adds its own `prefix`, `lease`, `max_lease` and `label`.
    fn url(&self) -> String;

    /// A new client of the store, which need not be connected yet.
    fn open(&self, config: Config) -> Arc<dyn DistributedLock>;

    /// Readies the prefix of `config` for a case, if that saves time.
    ///
    /// A store that pauses at the first use of a prefix can date that use back.
    async fn prepare(&self, _config: &Config) {}

    /// How many keys, nodes or rows the store has for names under the prefix of `config`.
    ///
    /// Count them with the store's own driver: claims and stamps, also expired ones that are not
    /// deleted yet. Leave out what exists once for all names, such as the token counter
    /// and the token offset.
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

    async fn prepare(&self, config: &Config) {
        H::prepare(self, config).await;
    }

    async fn stored(&self, config: &Config) -> usize {
        H::stored(self, config).await
    }
}

/// A prefix that no other test has, also on a server that several runs share.
pub(crate) fn fresh_prefix() -> String {
    format!("test-{:012x}", ClaimId::random().0 as u64 >> 16)
}

/// `url` with more options.
pub(crate) fn with_options(url: &str, options: &str) -> String {
    let (url, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
    let joint = if url.contains('?') { '&' } else { '?' };
    format!("{url}{joint}{options}{fragment}")
}

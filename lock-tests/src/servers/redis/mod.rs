//! Redis and Valkey, in the set-ups that people run.

mod cluster;
mod keys;
mod sentinel;
mod server;
mod single;
mod tls;
mod traffic;

pub use self::cluster::{Cluster, NODE_TIMEOUT, cluster};
pub use self::sentinel::{SERVICE, Sentinels, replicated};
pub use self::server::Server;
pub use self::single::{
    Existing, PUBSUB_RIGHTS, RIGHTS, Single, evicting, oldest, secured, single, without_pubsub,
};
pub use self::tls::{Tls, tls_cluster, tls_sentinel};
pub use self::traffic::Traffic;

/// One of the three images. The set-ups take different ones, and the matrix moves each on by one.
pub fn image(turn: usize) -> &'static str {
    ["redis7", "redis8", "valkey"][(turn + usize::from(super::matrix())) % 3]
}

/// Implements `Harness` for a set-up that has `url` and `async fn connections`, one per primary.
macro_rules! harness {
    ($setup:ty) => {
        #[async_trait::async_trait]
        impl crate::Harness for $setup {
            fn url(&self) -> String {
                self.url.clone()
            }

            fn open(
                &self,
                config: lock_core::Config,
            ) -> std::sync::Arc<dyn lock_core::DistributedLock> {
                std::sync::Arc::new(lock_redis::RedisStore::new(config).expect("a Redis URL"))
            }

            async fn prepare(&self, config: &lock_core::Config) {
                let first = self.open(config.clone());
                let _paused = first.connect().await;
                first.close().await;
                super::keys::end_pause(self.connections().await, config.prefix()).await;
            }

            async fn stored(&self, config: &lock_core::Config) -> usize {
                super::keys::stored(self.connections().await, config.prefix()).await
            }
        }
    };
}
use harness;

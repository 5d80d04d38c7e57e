//! Redis and Valkey, in the set-ups that people run.

mod cluster;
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

            async fn stored(&self, config: &lock_core::Config) -> usize {
                super::stored(self.connections().await, config.prefix()).await
            }
        }
    };
}
use harness;

async fn stored(primaries: Vec<redis::aio::MultiplexedConnection>, prefix: &str) -> usize {
    let kind = |key: &str| {
        let own = key.strip_prefix(&format!("{prefix}:fencelock:")).unwrap_or_default();
        let untagged = own.strip_prefix('{').and_then(|own| own.split_once("}:"));
        untagged.map_or(own, |(_, rest)| rest).to_owned()
    };
    let mut found = std::collections::HashSet::new();
    for mut primary in primaries {
        let mut cursor = Some(0);
        while let Some(at) = cursor {
            let mut scan = redis::cmd("SCAN");
            scan.arg(at).arg("MATCH").arg(format!("{prefix}:*")).arg("COUNT").arg(10_000);
            let (next, keys): (u64, Vec<String>) = scan.query_async(&mut primary).await.unwrap();
            for key in keys {
                match &*kind(&key) {
                    "ticket" | "server" | "node" => {}
                    // An entry has the name of the key that it backs up, so the two count once.
                    "ledger" => {
                        let mut fields = redis::cmd("HKEYS");
                        let fields: Vec<String> =
                            fields.arg(key).query_async(&mut primary).await.unwrap();
                        found.extend(fields.into_iter().filter(|field| field != "epoch"));
                    }
                    _ => _ = found.insert(key),
                }
            }
            cursor = (next != 0).then_some(next);
        }
    }
    found.len()
}

//! The ZooKeeper backend on real servers.
#![cfg(feature = "servers")]

mod batches;

use std::sync::Arc;

use lock_core::store::{Claim, ClaimId, Op, State};
use lock_core::{Config, DistributedLock, Mode};
use lock_tests::Harness;
use lock_tests::servers::Shared;
use lock_tests::servers::zookeeper::{self, ZooKeeper};

static SINGLE: Shared<ZooKeeper> = Shared::new(|| Box::pin(zookeeper::single()));
static ENSEMBLE: Shared<ZooKeeper> = Shared::new(|| Box::pin(zookeeper::replicated()));

/// `url` with a prefix of its own, and a lease in seconds.
fn fresh(url: &str, lease: u32) -> String {
    let (joint, prefix) = (if url.contains('?') { '&' } else { '?' }, fastrand::u32(..));
    format!("{url}{joint}prefix=t{prefix:08x}&lease={lease}s&max_lease={lease}s")
}

fn config(url: &str) -> Config {
    url.parse().unwrap()
}

fn claim(name: &str, mode: Mode) -> Claim {
    Claim { name: name.into(), id: ClaimId::random(), mode }
}

async fn one(store: &Arc<dyn DistributedLock>, op: Op) -> State {
    store.apply(&[op]).await.remove(0).unwrap()
}

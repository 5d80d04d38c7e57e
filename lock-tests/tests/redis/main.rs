//! The Redis backend, on real servers.
#![cfg(feature = "servers")]

mod access;
mod cluster;
mod connections;
mod cost;
mod data_loss;
mod eviction;
mod format;
mod memory;
mod neighbours;
mod queue;
mod sentinel;
mod servers;
mod tls;
mod urls;

use std::time::Duration;

use lock_core::store::{Claim, ClaimId, Op, State, StoreError};
use lock_core::{Config, DistributedLock, Error, Guard, Locks, Mode, Token};
use lock_redis::RedisStore;
use lock_tests::servers::redis::{Single, single};
use lock_tests::servers::{PATIENCE, Proxy, Shared, eventually};

const LEASE: Duration = Duration::from_secs(2);

/// For tests that disturb nobody.
static SINGLE: Shared<Single> = Shared::new(|| Box::pin(single()));

mod plain {
    use std::sync::Arc;

    use lock_tests::Harness;
    use lock_tests::servers::redis::Existing;

    async fn harness() -> Arc<dyn Harness> {
        match std::env::var("FENCELOCK_TEST_REDIS_URL") {
            Ok(url) if !url.is_empty() => Arc::new(Existing { url }),
            _ => crate::SINGLE.get().await,
        }
    }

    lock_tests::conformance!(harness().await);
}

mod secured {
    use lock_tests::servers::redis::secured;

    use crate::*;

    static SETUP: Shared<Single> = Shared::new(|| Box::pin(secured()));
    lock_tests::conformance!(SETUP.get().await);
}

mod without_pubsub {
    use lock_tests::servers::redis::without_pubsub;

    use crate::*;

    static SETUP: Shared<Single> = Shared::new(|| Box::pin(without_pubsub()));
    lock_tests::conformance!(SETUP.get().await);
}

mod oldest {
    use lock_tests::servers::redis::oldest;

    use crate::*;

    static SETUP: Shared<Single> = Shared::new(|| Box::pin(oldest()));
    lock_tests::conformance!(SETUP.get().await);
}

mod evicting {
    use lock_tests::servers::redis::evicting;

    use crate::*;

    static SETUP: Shared<Single> = Shared::new(|| Box::pin(evicting("volatile-lru")));
    lock_tests::conformance!(SETUP.get().await);
}

/// `url` with these options, and unless they say otherwise with [`LEASE`].
fn config(url: &str, options: &str) -> Config {
    let lease = if options.contains("max_lease") { "" } else { "max_lease=2s" };
    let joint = if url.contains('?') { '&' } else { '?' };
    format!("{url}{joint}{lease}&{options}").parse().unwrap()
}

fn store(url: &str, options: &str) -> RedisStore {
    RedisStore::new(config(url, options)).unwrap()
}

/// A store whose pause at first use is over.
async fn ready_store(url: &str, options: &str) -> RedisStore {
    let store = store(url, options);
    eventually("the pause is over", || async { store.connect().await.ok() }).await;
    store
}

async fn try_connect(url: &str, options: &str) -> Result<Locks, Error> {
    let locks = Locks::new(RedisStore::new(config(url, options))?);
    locks.ready().await.map(|()| locks)
}

async fn connect(url: &str, options: &str) -> Locks {
    try_connect(url, options).await.unwrap()
}

fn claim(name: &str, mode: Mode) -> Claim {
    Claim { name: name.into(), id: ClaimId::random(), mode }
}

/// One operation, sent until it reaches the store.
async fn apply(store: &RedisStore, op: Op) -> Result<State, StoreError> {
    eventually("the store answers", || async {
        let answer = store.apply(std::slice::from_ref(&op)).await.remove(0);
        Some(answer).filter(|answer| !matches!(answer, Err(StoreError::Unavailable(_))))
    })
    .await
}

async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("waited in vain")
}

/// Waits until the lease that `guard` has now is over, and it is held on a later one.
async fn outlives_its_lease(guard: &Guard) {
    let first = guard.valid_until();
    let renewed = || async {
        assert!(guard.is_held(), "the lock was lost");
        (guard.valid_until() > first + LEASE).then_some(())
    };
    eventually("the lock is renewed", renewed).await;
}

/// The topics on which `fencelock check` would ask for a change.
async fn faults(locks: &Locks) -> Vec<&'static str> {
    let findings = locks.diagnose().await.unwrap();
    findings.iter().filter(|finding| finding.fix.is_some()).map(|finding| finding.topic).collect()
}

async fn waiters(locks: &Locks, name: &str, count: usize) {
    let queued =
        || async { (locks.inspect(name).await.ok()?.waiters.len() == count).then_some(()) };
    eventually("the waiters are queued", queued).await;
}

/// Takes over `old`'s name on a store that has lost it, and checks exclusion and fencing.
async fn succeed(locks: &Locks, name: &str, old: &Guard) -> Token {
    let new =
        eventually("the lock is granted", || async { locks.try_lock(name).await.ok()? }).await;
    assert!(!old.is_held(), "two guards are held");
    assert!(new.token() > old.token(), "the token fell");
    new.token()
}

/// A holder that hears nothing more from the store, and so trusts its lease to the end.
struct CutOff {
    guard: Guard,
    _proxy: Proxy,
}

async fn cut_off_holder(port: u16, name: &str, options: &str) -> CutOff {
    let proxy = Proxy::start(port).await;
    let locks = connect(&format!("redis://127.0.0.1:{}", proxy.port()), options).await;
    let guard = locks.lock(name).await.unwrap();
    proxy.hang();
    CutOff { guard, _proxy: proxy }
}

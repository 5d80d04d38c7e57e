//! When a release grants the client's next waiter without the store.

use std::time::Duration;

use lock_core::store::StoreError;
use lock_core::{Error, Guard, Locks, Loss, MemoryStore};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::remote::{Link, Remote};

const TRIP: Duration = Duration::from_millis(100);

struct Stage {
    locks: Locks,
    link: Link,
    store: MemoryStore,
}

impl Stage {
    fn new(options: &str) -> Self {
        let remote = Remote::new(options);
        remote.link.state().round_trip = TRIP;
        Self { link: remote.link.clone(), store: remote.memory.clone(), locks: Locks::new(remote) }
    }

    async fn waiter(&self) -> JoinHandle<Result<Guard, Error>> {
        let waiter = tokio::spawn(self.locks.lock("x").into_future());
        sleep(TRIP * 3).await;
        waiter
    }
}

/// Releases `guard`, and returns the waiter's guard and whether it came without a round trip.
async fn pass(guard: Guard, waiter: JoinHandle<Result<Guard, Error>>) -> (Guard, bool) {
    let start = Instant::now();
    drop(guard);
    (waiter.await.unwrap().unwrap(), start.elapsed().is_zero())
}

#[tokio::test(start_paused = true)]
async fn a_chain_of_waiters_needs_no_round_trip_and_has_the_stores_tokens() {
    let stage = Stage::new("token_offset=1000");
    let mut guard = stage.locks.lock("x").await.unwrap();
    let waiters = [stage.waiter().await, stage.waiter().await, stage.waiter().await];
    let queued = stage.locks.inspect("x").await.unwrap().waiters;
    for (waiter, entry) in waiters.into_iter().zip(queued) {
        let (next, is_local) = pass(guard, waiter).await;
        assert_eq!((is_local, Some(next.token())), (true, entry.token));
        guard = next;
    }
    sleep(Duration::from_secs(60)).await;
    assert_eq!(guard.release().await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_successor_lives_on_its_renewals_while_no_batch_gets_through() {
    let stage = Stage::new("");
    let first = stage.locks.lock("x").await.unwrap();
    sleep(Duration::from_secs(3)).await;
    let waiter = stage.waiter().await;
    stage.link.state().is_paused = true;
    let (next, is_local) = pass(first, waiter).await;
    let first_deadline = next.valid_until();
    sleep(Duration::from_secs(4)).await;
    assert!(is_local && next.valid_until() > first_deadline);

    stage.link.state().hung_shard = Some('x');
    assert!(matches!(next.lost().await, Error::Lost { cause: Loss::Expired, .. }));
    assert!(Locks::new(stage.store).try_lock("x").await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn the_store_decides_after_a_revocation_and_in_an_outage() {
    let stage = Stage::new("");
    let first = stage.locks.lock("x").await.unwrap();
    let waiter = stage.waiter().await;
    stage.locks.revoke("x", first.token()).await.unwrap();
    first.lost().await;
    let (second, is_local) = pass(first, waiter).await;
    assert!(!is_local);

    let waiter = stage.waiter().await;
    stage.link.state().error = Some(StoreError::Unavailable("down".into()));
    assert!(stage.locks.try_lock("x2").await.is_err());
    stage.link.state().error = None;
    assert!(!pass(second, waiter).await.1);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_behind_a_cancelled_one_does_not_pass_another_client() {
    let stage = Stage::new("");
    let first = stage.locks.lock("x").await.unwrap();
    let other = tokio::spawn(Locks::new(stage.store.clone()).lock("x").into_future());
    sleep(TRIP).await;
    let (cancelled, last) = (stage.waiter().await, stage.waiter().await);
    cancelled.abort();
    sleep(TRIP * 3).await;
    let _theirs = pass(first, other).await;
    sleep(TRIP * 3).await;
    assert!(!last.is_finished());
}

#[tokio::test(start_paused = true)]
async fn expire_hits_a_holder_that_the_store_has_not_heard_of() {
    let store = MemoryStore::new();
    let locks = Locks::new(store.clone());
    let first = locks.lock("x").await.unwrap();
    let work = async |held: lock_core::Held| assert!(store.expire("x") && !held.is_held());
    let release = async { (sleep(TRIP).await, drop(first)) };
    assert!(tokio::join!(locks.lock("x").with(work), release).0.is_err());
}

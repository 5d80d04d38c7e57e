//! The in-memory store at scale.

use futures_util::future::join_all;
use lock_core::{Locks, MemoryStore};

/// If each arrival and departure walked the holders, this would take billions of steps.
#[tokio::test(start_paused = true)]
async fn a_crowd_of_readers_comes_and_goes() {
    let locks = Locks::new(MemoryStore::new());
    let readers = join_all((0..30_000).map(|_| locks.lock("index").shared().into_future())).await;
    assert!(readers.iter().all(Result::is_ok));
    assert!(locks.try_lock("index").await.unwrap().is_none());
    drop(readers);
    assert!(locks.try_lock("index").await.unwrap().is_some());
}

//! What can run under a lock.

use std::future::{pending, ready};
use std::io;
use std::time::Duration;

use lock_core::{Error, Locks, Loss, MemoryStore};
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

/// An error that does not convert from fencelock's.
#[derive(Debug, PartialEq)]
struct Foreign;

#[tokio::test(start_paused = true)]
async fn work_of_any_type_needs_no_annotation() -> io::Result<()> {
    async fn unit() {}
    async fn foreign() -> Result<u8, Foreign> {
        Err(Foreign)
    }
    async fn io() -> io::Result<u8> {
        Ok(7)
    }
    let locks = Locks::new(MemoryStore::new());
    locks.lock("x").with(|_| unit()).await?;
    assert_eq!(locks.lock("x").with(|_| foreign()).await?, Err(Foreign));
    assert_eq!(
        (locks.lock("x").with(|_| io()).await??, locks.lock("x").run(|_| io()).await?),
        (7, 7)
    );
    let nested = locks.lock("x").with(|_| locks.try_lock("x").with(|_| unit()));
    assert_eq!(nested.await??, None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn work_in_a_task_outlasts_its_caller_and_keeps_the_lock() {
    let locks = Locks::new(MemoryStore::new());
    let (done, is_done) = tokio::sync::oneshot::channel();
    let work =
        async move |held: lock_core::Held| (sleep(SECOND * 30).await, done.send(held.is_held()));
    assert!(timeout(SECOND, tokio::spawn(locks.lock("x").with(work))).await.is_err());
    assert_eq!(is_done.await, Ok(true));
}

#[tokio::test]
async fn a_guard_is_lost_as_soon_as_the_store_in_memory_expires_it() {
    let store = MemoryStore::new();
    let locks = Locks::new(store.clone());
    let guard = locks.lock("x").await.unwrap();
    assert!(store.expire("x"));
    assert!(matches!(guard.check(), Err(Error::Lost { cause: Loss::Gone, .. })));
    let expire = async |_| store.expire("y");
    assert!(matches!(locks.lock("y").with(expire).await, Err(Error::Lost { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_shared_lock_cannot_elect_a_leader_or_a_loader() {
    let locks = Locks::new(MemoryStore::new());
    let led = locks.lock("x").shared().lead(pending::<()>(), |_| ready(Ok(()))).await;
    let loaded =
        locks.lock("x").shared().single_flight(|| ready(Ok(None)), |_| ready(Ok(()))).await;
    for result in [led.map(drop), loaded] {
        assert!(
            matches!(&result, Err(Error::Config(why)) if why.contains("shared()")),
            "{result:?}"
        );
    }
}

//! Clients and guards before, outside and after their runtime.

use std::time::Duration;

use futures_util::FutureExt;
use lock_core::{Error, Locks, Loss, MemoryStore};
use tokio::runtime::{Builder, Runtime};

pub(crate) fn paused() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

fn closed() -> Error {
    Error::Lost { name: "report".into(), cause: Loss::Closed }
}

#[test]
fn a_client_made_outside_a_runtime_starts_on_that_of_its_first_call() {
    let locks = Locks::new(MemoryStore::new());
    let early = locks.lock("report").into_future().now_or_never().unwrap().unwrap_err();
    assert!(early.to_string().contains("need a tokio runtime"), "{early}");
    paused().block_on(async {
        let guard = locks.lock("report").await.unwrap();
        tokio::time::sleep(locks.config().lease() * 3).await;
        assert_eq!(guard.release().await, Ok(()));
    });
}

#[test]
fn a_guard_dropped_outside_its_runtime_is_released() {
    let (runtime, locks) = (paused(), Locks::new(MemoryStore::new()));
    drop(runtime.block_on(locks.lock("report").into_future()).unwrap());
    assert!(runtime.block_on(locks.try_lock("report").into_future()).unwrap().is_some());
}

#[test]
fn a_guard_dropped_by_the_shutdown_frees_its_lock_within_a_lease() {
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
    let store = MemoryStore::new();
    let locks = Locks::new(store.clone());
    let guard = runtime.block_on(locks.lock("report").into_future()).unwrap();
    let held = guard.held();
    runtime.spawn(locks.lock("report").into_future());
    runtime.spawn(async move { guard.lost().await });
    drop(runtime);
    assert!(!held.is_held());
    let next = Locks::new(store).lock("report").timeout(Duration::from_secs(11));
    assert!(paused().block_on(next.into_future()).unwrap().token() > held.token());
}

#[test]
fn guards_and_calls_after_the_shutdown_say_closed() {
    let (runtime, locks) = (paused(), Locks::new(MemoryStore::new()));
    let reader = || runtime.block_on(locks.lock("report").shared().into_future()).unwrap();
    let (dropped, released) = (reader(), reader());
    drop(runtime);

    assert_eq!(dropped.check(), Err(closed()));
    assert_eq!(dropped.lost().now_or_never(), Some(closed()));
    drop(dropped);
    assert_eq!(released.release().now_or_never(), Some(Err(closed())));
    paused().block_on(async {
        assert_eq!(locks.try_lock("report").await.unwrap_err(), Error::Closed);
        assert_eq!(locks.close().await, Ok(()));
    });
}

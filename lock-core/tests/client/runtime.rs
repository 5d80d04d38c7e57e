//! Clients and guards before, outside and after their runtime.

use std::time::Duration;

use futures_util::FutureExt;
use lock_core::{Error, Locks, Loss, MemoryStore};
use pollster::block_on;
use tokio::runtime::{Builder, Runtime};

use crate::remote::Remote;
use crate::stub::grants_everything;

pub(crate) fn paused() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

#[test]
fn a_client_made_outside_a_runtime_starts_on_that_of_its_first_call() {
    let locks = Locks::new(MemoryStore::new());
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
fn a_guard_dropped_by_the_shutdown_frees_its_lock() {
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
    let locks = Locks::new(MemoryStore::new());
    let guard = runtime.block_on(locks.lock("report").into_future()).unwrap();
    let held = guard.held();
    runtime.spawn(locks.lock("report").into_future());
    runtime.spawn(async move { guard.lost().await });
    drop(runtime);
    assert!(!held.is_held());
    let next = block_on(locks.try_lock("report").into_future()).unwrap();
    assert!(next.unwrap().token() > held.token());
}

#[test]
fn a_client_in_memory_outlives_the_runtime_of_the_test_that_first_used_it() {
    let locks = Locks::new(MemoryStore::new().client("memory://?lease=1s").unwrap());
    let test = || Builder::new_current_thread().enable_time().build().unwrap();
    let guard = test().block_on(locks.lock("report").into_future()).unwrap();
    test().block_on(async {
        let wait = locks.lock("report").timeout(locks.config().lease() * 2).await;
        assert!(matches!(wait, Err(Error::TimedOut { .. })), "{wait:?}");
        assert_eq!(guard.release().await, Ok(()));
        assert_eq!(locks.inspect("report").await.unwrap().holders, []);
    });
}

#[tokio::test]
async fn a_store_in_memory_follows_a_clock_that_is_paused_later() {
    let locks = Locks::new(MemoryStore::new());
    let guard = locks.lock("report").await.unwrap();
    tokio::time::pause();
    tokio::time::sleep(locks.config().lease() * 100).await;
    assert_eq!(guard.release().await, Ok(()));
}

#[test]
fn another_store_under_a_paused_clock_closes_with_its_runtime() {
    let (runtime, locks) = (paused(), grants_everything());
    let guard = runtime.block_on(locks.lock("report").into_future()).unwrap();
    drop(runtime);

    let closed = Error::Lost { name: "report".into(), cause: Loss::Closed };
    assert_eq!(guard.lost().now_or_never(), Some(closed.clone()));
    assert_eq!(guard.release().now_or_never(), Some(Err(closed)));
    assert_eq!(block_on(locks.try_lock("report").into_future()).unwrap_err(), Error::Closed);
    assert_eq!(block_on(locks.close()), Ok(()));
}

#[tokio::test]
async fn a_lock_is_kept_while_its_runtime_is_blocked() {
    let locks = Locks::new(Remote::new("lease=1s"));
    let guard = locks.lock("report").await.unwrap();
    std::thread::sleep(locks.config().lease() * 3);
    assert_eq!(guard.release().await, Ok(()));
}

#[test]
fn every_recipe_works_without_tokio() {
    let (locks, short) = (Locks::new(MemoryStore::new()), Duration::from_millis(30));
    let work = |_| async { Ok::<_, Error>(7) };
    block_on(async {
        locks.ready().await?;
        let stuck = locks.owner().lock("a").timeout(short * 100).max_hold(short).await?;
        assert!(matches!(stuck.lost().await, Error::Lost { cause: Loss::MaxHold, .. }));

        let stuck = locks.lock("a").await?;
        assert!(matches!(locks.lock("a").timeout(short).await, Err(Error::TimedOut { .. })));
        let mut follower = locks.follow("a");
        assert_eq!(follower.changed().await?.unwrap().token, Some(stuck.token()));
        let lets_go = async move { stuck.lost().await };
        let (taken, _) = tokio::join!(locks.lock("a").takeover_after(short).run(work), lets_go);
        assert_eq!((taken?, follower.changed().await?), (7, None));

        let timed = || locks.lock("a").timeout(short * 100);
        assert_eq!(timed().single_flight(|| async { Ok(None) }, work).await?, 7);
        assert_eq!(timed().cooldown(short).run(work).await?, lock_core::Run::Ran(7));
        locks.close().await
    })
    .unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn sigterm_goes_to_the_application_s_threads() {
    fn blocks_sigterm() -> bool {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap() >> 14 & 1 == 1
    }
    let locks =
        crate::stub::client(|_| blocks_sigterm().then_some(Ok(lock_core::store::State::Busy)));
    assert!(pollster::block_on(locks.try_lock("report").into_future()).unwrap().is_none());
    assert!(!blocks_sigterm());
}

//! Applications whose runtime is blocked, overloaded, short-lived, or not tokio at all.

use std::thread;
use std::time::{Duration, Instant};

use fencelock::{Error, Loss};
use futures_util::future::{join, join_all};
use lock_tests::servers::Setup;
use lock_tests::worker::JOB;
use tokio::runtime::{Builder, Runtime};

use crate::stage::{LONG_LEASE, Stage, on_a_thread};

const THREE_LEASES: Duration = LONG_LEASE.saturating_mul(3);

fn single_threaded() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn two_workers() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

/// An application connects on its own runtime, and holds a lock while `disturbance` runs there.
async fn lock_is_kept(
    setup: &dyn Setup,
    runtime: fn() -> Runtime,
    disturbance: impl Future<Output = ()> + Send + 'static,
) {
    let stage = Stage::new(setup, LONG_LEASE).await;
    let (url, rival) = (stage.url.clone(), stage.direct.clone());
    let application = async move {
        let locks = fencelock::connect(url).await.unwrap();
        let guard = locks.lock(JOB).await.unwrap();
        disturbance.await;
        guard.check().unwrap();
        assert!(rival.try_lock(JOB).await.unwrap().is_none(), "the store let the lock go");
        guard.release().await.unwrap();
    };
    on_a_thread(move || runtime().block_on(application)).await;
}

pub async fn lock_is_kept_on_a_blocked_single_threaded_runtime(setup: &dyn Setup) {
    lock_is_kept(setup, single_threaded, async { thread::sleep(THREE_LEASES) }).await;
}

pub async fn lock_is_kept_while_one_of_two_workers_is_blocked(setup: &dyn Setup) {
    // The timer wakes the worker that polls for I/O. While that one is blocked the other stays
    // parked, and so nothing on the runtime gets a timer or a reply.
    let blocker = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        thread::sleep(THREE_LEASES);
    };
    lock_is_kept(setup, two_workers, async { tokio::spawn(blocker).await.unwrap() }).await;
}

pub async fn lock_is_kept_beside_500_busy_tasks(setup: &dyn Setup) {
    async fn compute_until(end: Instant) {
        while Instant::now() < end {
            // To the runtime this is 10 ms of computing, but it leaves the cores to other tests.
            thread::sleep(Duration::from_millis(10));
            tokio::task::yield_now().await;
        }
    }
    let crowd = async {
        let end = Instant::now() + THREE_LEASES;
        for task in join_all((0..500).map(|_| tokio::spawn(compute_until(end)))).await {
            task.unwrap();
        }
    };
    lock_is_kept(setup, two_workers, crowd).await;
}

pub async fn client_works_on_an_executor_that_is_not_tokio(setup: &dyn Setup) {
    const A_MOMENT: Duration = Duration::from_millis(300);
    let stage = Stage::new(setup, LONG_LEASE).await;
    let url = stage.url.clone();
    let application = async move {
        let locks = fencelock::connect(url).await.unwrap();
        let first = locks.lock(JOB).await.unwrap();
        assert_eq!(locks.inspect(JOB).await.unwrap().holders[0].token, Some(first.token()));
        let busy = locks.lock(JOB).timeout(A_MOMENT).await;
        assert!(matches!(busy, Err(Error::TimedOut { .. })), "{busy:?}");

        let waiter = locks.lock(JOB).timeout(THREE_LEASES).into_future();
        let (second, released) = join(waiter, first.release()).await;
        released.unwrap();
        let second = second.unwrap();
        let (lost, revoked) = join(second.lost(), locks.revoke(JOB, second.token())).await;
        assert!(revoked.unwrap());
        assert!(matches!(lost, Error::Lost { cause: Loss::Revoked, .. }), "{lost:?}");
        drop(second);

        // This loss comes from a timer, and not from the store.
        let lost = locks.lock(JOB).max_hold(A_MOMENT).await.unwrap().lost().await;
        assert!(matches!(lost, Error::Lost { cause: Loss::MaxHold, .. }), "{lost:?}");
        locks.close().await.unwrap();
    };
    on_a_thread(move || pollster::block_on(application)).await;
    assert_eq!(stage.queue().await.holders, []);
}

/// A client in a `static` meets this when two `#[tokio::test]`s use it.
pub async fn client_outlives_the_runtime_that_made_it(setup: &dyn Setup) {
    let url = Stage::new(setup, LONG_LEASE).await.url;
    on_a_thread(move || {
        let (locks, first) = single_threaded().block_on(async {
            let locks = fencelock::connect(url).await.unwrap();
            let guard = locks.lock(JOB).await.unwrap();
            (locks, guard)
        });
        single_threaded().block_on(async {
            locks.lock("other").await.unwrap().release().await.unwrap();
            assert_eq!(locks.inspect(JOB).await.unwrap().holders[0].token, Some(first.token()));
            first.release().await.unwrap();
        });
    })
    .await;
}

//! Options and recipes in combination.

use std::future::{pending, ready};
use std::time::Duration;

use lock_core::{Error, Locks, Loss, MemoryStore, Run};
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn takeover_does_not_stretch_a_timeout_that_ran_out_before_its_claim() {
    let locks = Locks::new(MemoryStore::new());
    let _stuck = locks.lock("x").await.unwrap();
    sleep(SECOND * 2).await;
    let start = Instant::now();
    let slow_miss = || async {
        sleep(SECOND).await;
        Ok(None)
    };
    let request = locks.lock("x").timeout(SECOND).takeover_after(SECOND);
    let result = request.single_flight(slow_miss, |_| ready(Ok(()))).await;
    assert!(matches!(result, Err(Error::TimedOut { .. })), "{result:?}");
    assert!(start.elapsed() < SECOND * 2);
}

#[tokio::test(start_paused = true)]
async fn stuck_loader_is_taken_over_from_its_own_process() {
    let locks = Locks::new(MemoryStore::new());
    let miss = || ready(Ok::<_, Error>(None));
    let stuck = locks.lock("x").single_flight(miss, |_| pending::<Result<u8, _>>());
    let taker = locks.lock("x").takeover_after(SECOND).single_flight(miss, |_| ready(Ok(7)));
    let both = async { tokio::join!(biased; stuck, taker) };
    let (stuck, taken) = timeout(SECOND * 60, both).await.unwrap();
    assert!(matches!(stuck, Err(Error::Lost { cause: Loss::Revoked, .. })));
    assert_eq!(taken, Ok(7));
}

#[tokio::test(start_paused = true)]
async fn owner_does_not_wait_for_a_pilot_that_waits_for_it() {
    let locks = Locks::new(MemoryStore::new());
    let (owner, miss) = (locks.owner(), || ready(Ok::<_, Error>(None)));
    let _outer = owner.lock("x").await.unwrap();
    tokio::spawn(locks.lock("x").single_flight(miss, |_| ready(Ok(1))));
    sleep(SECOND).await;
    let inner = owner.lock("x").single_flight(miss, |_| ready(Ok(2)));
    assert_eq!(timeout(SECOND * 60, inner).await, Ok(Ok(2)));
}

#[tokio::test(start_paused = true)]
async fn single_flight_keeps_its_timeout_on_a_silent_store() {
    let (locks, start) = (crate::stub::client(|_| None), Instant::now());
    let request = locks.lock("x").timeout(SECOND / 10);
    let result = request.single_flight(|| ready(Ok(None)), |_| ready(Ok(()))).await;
    assert!(matches!(result, Err(Error::Unavailable { .. })), "{result:?}");
    assert!(start.elapsed() < SECOND);
}

#[tokio::test(start_paused = true)]
async fn recipes_have_a_try_form_and_a_timeout() {
    let locks = Locks::new(MemoryStore::new());
    let (miss, done) = (|| ready(Ok(None)), |_| ready(Ok::<_, Error>(())));
    let lead = |_| ready(Ok::<_, Error>(()));
    let guard = locks.lock("x").await.unwrap();
    let (tried, timed) = (|| locks.try_lock("x"), || locks.lock("x").timeout(SECOND));
    assert_eq!(tried().single_flight(miss, done).await, Ok(None));
    assert_eq!(tried().cooldown(SECOND).run(done).await, Ok(None));
    assert_eq!(tried().lead(pending::<()>(), lead).await, Ok(None));
    let busy = Error::TimedOut { name: "x".into(), waited: SECOND };
    assert_eq!(timed().single_flight(miss, done).await, Err(busy.clone()));
    assert_eq!(timed().cooldown(SECOND).run(done).await, Err(busy.clone()));
    assert_eq!(timed().lead(pending::<()>(), lead).await, Err(busy));
    drop(guard);
    assert_eq!(tried().single_flight(miss, done).await, Ok(Some(())));
    assert_eq!(tried().cooldown(SECOND).run(done).await, Ok(Some(lock_core::Run::Ran(()))));
    assert_eq!(tried().lead(pending::<()>(), lead).await, Ok(Some(())));
}

#[tokio::test(start_paused = true)]
async fn a_job_in_its_cooldown_is_skipped_without_waiting_for_the_lock() {
    let locks = Locks::new(MemoryStore::new());
    let job = || locks.lock("x").cooldown(SECOND * 60).run(|_| ready(Ok::<_, Error>(())));
    assert_eq!(job().await, Ok(Run::Ran(())));
    let _holder = locks.lock("x").await.unwrap();
    assert!(matches!(timeout(SECOND, job()).await, Ok(Ok(Run::Skipped { .. }))));
}

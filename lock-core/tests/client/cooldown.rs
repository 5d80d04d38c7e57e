//! When a job with a cooldown runs, and when it is skipped.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::{Error, Locks, MemoryStore, Run};
use tokio::time::{Instant, sleep, sleep_until};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

fn client() -> Locks {
    Locks::new(MemoryStore::new().client("memory://?max_lease=1h&lease=1h").unwrap())
}

async fn runs(locks: &Locks, period: Duration, takes: Duration) -> bool {
    locks.lock("job").cooldown(period).with(|_| sleep(takes)).await.unwrap() == Run::Ran(())
}

#[tokio::test(start_paused = true)]
async fn a_daily_job_of_two_hours_runs_every_night() {
    let (locks, start) = (client(), Instant::now());
    for night in 0..3 {
        sleep_until(start + HOUR * 24 * night).await;
        assert!(runs(&locks, HOUR * 23, HOUR * 2).await, "night {night} was skipped");
        sleep(HOUR * 21 - MINUTE).await;
        assert!(!runs(&locks, HOUR * 23, HOUR * 2).await);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_waited_skip_after_a_run_that_outlasts_its_period_and_a_later_call_runs() {
    let locks = client();
    let slow_holder = async { locks.lock("job").with(|_| sleep(MINUTE)).await.is_err() };
    let waiters = join_all((0..3).map(|_| async {
        sleep(MINUTE).await;
        runs(&locks, MINUTE, HOUR).await
    }));
    let between = async { (sleep(MINUTE / 2).await, slow_holder.await) };
    let (first, _, waiters) = tokio::join!(runs(&locks, MINUTE, HOUR), between, waiters);
    assert_eq!((first, waiters), (true, vec![false; 3]));
    assert_eq!(locks.inspect_cooldown("job").await, Ok(None));
    assert!(runs(&locks, MINUTE, HOUR).await);
}

#[tokio::test(start_paused = true)]
async fn a_cooldown_shows_its_time_left_and_can_be_cleared() {
    let locks = client();
    assert_eq!(locks.clear_cooldown("job").await, Ok(false));
    assert!(runs(&locks, HOUR * 23, HOUR * 2).await);
    sleep(HOUR).await;
    let shown = locks.inspect_cooldown("job").await.unwrap().unwrap();
    assert_eq!((&*shown.name, shown.ago, shown.left), ("job", HOUR, HOUR * 20));
    assert_eq!(locks.list_cooldowns("").await, Ok(vec![shown]));
    assert_eq!(locks.clear_cooldown("job").await, Ok(true));
    assert!(runs(&locks, HOUR * 23, HOUR * 2).await);
}

#[tokio::test(start_paused = true)]
async fn the_stamps_of_a_token_offset_are_neither_listed_nor_cleared() {
    let locks = Locks::new(MemoryStore::new().client("memory://?token_offset=9").unwrap());
    locks.ready().await.unwrap();
    assert_eq!(locks.list_cooldowns("").await, Ok(vec![]));
    assert_eq!(locks.clear_cooldown("fencelock:token_offset").await, Ok(false));
}

#[tokio::test(start_paused = true)]
async fn a_job_with_an_error_of_any_type_starts_no_cooldown() {
    let locks = client();
    let job = |result: Result<u8, &'static str>| {
        locks.lock("job").cooldown(HOUR).with(move |_| async move { result })
    };
    assert_eq!(job(Err("failed")).await, Ok(Run::Ran(Err("failed"))));
    assert_eq!(job(Ok(1)).await, Ok(Run::Ran(Ok(1))));
    assert!(matches!(job(Ok(2)).await, Ok(Run::Skipped { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_cooldown_on_several_names_is_refused() {
    let result = client().lock_all(["a", "b"]).cooldown(HOUR).with(async |_| ()).await;
    assert!(matches!(&result, Err(Error::Config(why)) if why.contains("one name")), "{result:?}");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_skips_although_the_store_was_down_as_a_long_run_ended() {
    let store = MemoryStore::new();
    let (locks, second) = (Locks::new(store.clone()), MINUTE / 60);
    let outage = async {
        sleep(MINUTE - second / 10).await;
        store.set_down(true);
        sleep(second).await;
        store.set_down(false);
    };
    // Another holder comes between, so that the waiter's turn is well after the run's end.
    let between =
        async { (sleep(second).await, locks.lock("job").with(|_| sleep(second)).await).1 };
    let waiter = async { (sleep(second * 2).await, runs(&locks, second, MINUTE).await).1 };
    let results = tokio::join!(runs(&locks, second, MINUTE), between, waiter, outage);
    assert_eq!(results, (true, Ok(()), false, ()));
}

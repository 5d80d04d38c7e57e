//! A slow shard, a slow link and a full server cost only what they must. All times are tokio's.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use lock_core::store::StoreError;
use lock_core::{Error, Guard, Health, Locks};
use tokio::time::{Instant, sleep, timeout};

use crate::remote::connect;
use crate::stub::LEASE;

const SLOW_ROUND_TRIP: Duration = Duration::from_millis(600);

async fn take(locks: &Locks, shard: char, count: usize) -> Vec<Result<Guard, Error>> {
    join_all((0..count).map(|n| locks.lock(format!("{shard}{n}")).into_future())).await
}

#[tokio::test(start_paused = true)]
async fn a_hung_shard_costs_the_others_no_lock_and_no_time() {
    let (locks, link, _) = connect();
    let (hung, healthy) = tokio::join!(take(&locks, 'a', 3000), take(&locks, 'b', 3000));
    link.state().hung_shard = Some('a');
    for round in 0..30 {
        for n in 0..10 {
            tokio::spawn(locks.try_lock(format!("a-{round}-{n}")).into_future());
            let locks = locks.clone();
            tokio::spawn(async move { locks.inspect("a").await });
        }
        sleep(LEASE / 10).await;
        let start = Instant::now();
        assert!(locks.try_lock("b").await.unwrap().is_some());
        assert!(locks.inspect("b").await.is_ok());
        assert_eq!(start.elapsed(), Duration::ZERO);
    }
    assert!(healthy.iter().all(|guard| guard.as_ref().unwrap().is_held()));
    assert!(hung.iter().all(|guard| !guard.as_ref().unwrap().is_held()));
}

#[tokio::test(start_paused = true)]
async fn renewals_in_flight_grow_with_the_backlog() {
    let (locks, link, _) = connect();
    link.state().limits.renewals_in_flight = 16;
    let guards = take(&locks, 'a', 20_000).await;
    link.state().round_trip = SLOW_ROUND_TRIP;
    sleep(LEASE * 3).await;
    assert!(guards.iter().all(|guard| guard.as_ref().unwrap().is_held()));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_could_not_renew_more_refuses_new_claims_and_keeps_its_locks() {
    let (locks, link, _) = connect();
    link.state().round_trip = SLOW_ROUND_TRIP;
    link.state().limits.batch_size = 50;
    let (guards, refused): (Vec<_>, Vec<_>) =
        take(&locks, 'a', 4000).await.into_iter().partition(Result::is_ok);
    sleep(LEASE * 3).await;
    assert!(guards.iter().all(|guard| guard.as_ref().unwrap().is_held()));
    // Two calls of 50 claims, eight times in half a lease.
    assert_eq!(guards.len(), 800);
    assert!(refused.iter().all(|result| matches!(result, Err(Error::Full { .. }))));
    drop(guards);
    sleep(LEASE).await;
    assert!(locks.lock("again").await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_claim_past_the_backends_limit_is_refused_before_any_is_sent() {
    let (locks, link, _) = connect();
    link.state().most_claims = Some(2);
    link.state().round_trip = SLOW_ROUND_TRIP;
    let [first, _second, third] =
        ["a", "b", "c"].map(|it| tokio::spawn(locks.lock(it).into_future()));
    assert!(matches!(third.await.unwrap(), Err(Error::Full { .. })));
    assert!(!first.is_finished());
    first.await.unwrap().unwrap().release().await.unwrap();
    assert!(locks.lock("c").await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_timeout_on_a_slow_link_still_says_busy() {
    let (locks, link, direct) = connect();
    let _holder = direct.lock("report").await.unwrap();
    link.state().round_trip = SLOW_ROUND_TRIP;
    let waited = locks.lock("report").timeout(LEASE / 10).await;
    assert!(matches!(waited, Err(Error::TimedOut { .. })), "{waited:?}");
}

#[tokio::test(start_paused = true)]
async fn a_slow_login_does_not_fail_a_try() {
    let (locks, link, _) = connect();
    link.state().next_login = Duration::from_secs(4);
    assert!(locks.try_lock("report").await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_renewal_whose_login_hangs_is_sent_again() {
    let remote = crate::remote::Remote::new("lease=2s");
    let (link, locks) = (remote.link.clone(), Locks::new(remote));
    let guard = locks.lock("report").await.unwrap();
    link.state().next_login = Duration::MAX;
    sleep(LEASE).await;
    assert_eq!(guard.release().await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_full_server_is_waited_for_by_lock_alone() {
    let (locks, link, _) = connect();
    link.state().error = Some(StoreError::Overloaded("too many connections".into()));
    let waiter = tokio::spawn(locks.lock("report").into_future());
    assert_eq!(locks.health().await, Health::Overloaded);
    assert!(matches!(locks.try_lock("other").await, Err(Error::Unavailable { .. })));
    let start = Instant::now();
    assert!(matches!(locks.ready().await, Err(Error::Unavailable { .. })));
    assert!(start.elapsed() >= LEASE);
    sleep(LEASE * 3).await;
    link.state().error = None;
    assert!(waiter.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn cancelled_callers_neither_cancel_a_call_nor_add_to_those_in_flight() {
    let (locks, link, _) = connect();
    link.state().round_trip = Duration::from_secs(2);
    let impatient =
        || timeout(Duration::from_millis(20), locks.inspect("report")).map(|it| it.is_err());
    for _ in 0..20 {
        assert!(join_all((0..50).map(|_| impatient())).await.into_iter().all(|gave_up| gave_up));
    }
    sleep(Duration::from_secs(4)).await;
    assert_eq!((link.calls_to("inspect").len(), link.state().calls_finished), (4, 4));
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_queries_waits_its_turn_for_as_long_as_the_store_answers() {
    let (locks, link, _) = connect();
    link.state().round_trip = SLOW_ROUND_TRIP;
    let burst = || join_all((0..100).map(|_| locks.inspect("report")));
    assert!(burst().await.iter().all(Result::is_ok));

    link.state().hung_shard = Some('r');
    let results = timeout(Duration::from_secs(3), burst()).await.expect("each waits in turn");
    assert!(results.iter().all(|result| matches!(result, Err(Error::Unavailable { .. }))));
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_marks_no_login_step_has_five_seconds_to_connect() {
    let (locks, link, _) = connect();
    link.state().round_trip = Duration::from_secs(4);
    assert_eq!(locks.ready().await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_backend_may_set_no_limits() {
    let (locks, link, _) = connect();
    link.state().limits.renewals_in_flight = usize::MAX;
    link.state().limits.batch_size = usize::MAX;
    assert!(locks.lock("report").await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn close_waits_for_a_full_server_only_if_that_has_one_of_its_claims() {
    let full = Some(StoreError::Overloaded("too many connections".into()));
    let (locks, link, direct) = connect();
    let _guard = locks.lock("report").await.unwrap();
    link.state().error = full.clone();
    let has_room = async {
        sleep(LEASE / 4).await;
        link.state().error = None;
    };
    assert_eq!(tokio::join!(locks.close(), has_room).0, Ok(()));
    assert!(direct.try_lock("report").await.unwrap().is_some());

    let (locks, link, _) = connect();
    link.state().error = full;
    assert!(locks.try_lock("report").await.is_err());
    assert!(timeout(LEASE / 10, locks.close()).await.is_ok());
}

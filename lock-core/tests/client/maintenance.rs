//! When a client polls and sweeps. All times are tokio's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use lock_core::store::{Moment, State};
use tokio::time::{Instant, sleep};

use crate::remote::connect;
use crate::stub::LEASE;

const MILLI: Duration = Duration::from_millis(1);

#[tokio::test(start_paused = true)]
async fn polling_adds_a_small_share_to_a_hold_of_any_length() {
    let (locks, link, direct) = connect();
    link.state().cannot_notify = true;
    for (hold, most_added) in [(5, 1), (50, 4), (200, 13), (60_000, 24)] {
        let holder = direct.lock("report").await.unwrap();
        let waiter = tokio::spawn(locks.lock("report").into_future());
        sleep(MILLI * hold).await;
        holder.release().await.unwrap();
        let released = Instant::now();
        let _guard = waiter.await.unwrap().unwrap();
        assert!(released.elapsed() <= MILLI * most_added, "{hold}: {:?}", released.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_idle_waiters_poll_together() {
    let (locks, link, direct) = connect();
    link.state().cannot_notify = true;
    let mut holders = Vec::new();
    for name in (0..1000).map(|n| format!("a{n}")) {
        holders.push(direct.lock(&name).await.unwrap());
        tokio::spawn(locks.lock(name).into_future());
        sleep(MILLI * u32::from(holders.len() % 10 == 0)).await;
    }
    sleep(MILLI * 500).await;
    link.state().calls.clear();
    sleep(MILLI * 1000).await;
    let requests = link.state().calls.len();
    assert!((20..=50).contains(&requests), "{requests} requests in a second");
}

#[tokio::test(start_paused = true)]
async fn a_client_sweeps_twice_a_lease_and_once_a_lease_when_idle() {
    let (locks, link, _) = connect();
    let start = Instant::now();
    let guard = locks.lock("report").await.unwrap();
    sleep(LEASE + MILLI * 100).await;
    drop(guard);
    sleep(LEASE * 9).await;
    let _guard = locks.lock("report").await.unwrap();
    sleep(LEASE / 2 + MILLI * 100).await;
    let seconds: Vec<_> = link.calls_to("sweep").iter().map(|at| (*at - start).as_secs()).collect();
    assert_eq!(seconds, [5, 10, 15, 20, 30, 40, 50, 60, 70, 80, 90, 100, 105]);
}

#[tokio::test(start_paused = true)]
async fn a_short_lived_client_sweeps_as_it_closes_unless_it_never_reached_its_store() {
    for (takes_a_lock, sweeps) in [(true, 1), (false, 0)] {
        let (locks, link, _) = connect();
        if takes_a_lock {
            drop(locks.lock("report").await.unwrap());
        }
        locks.close().await.unwrap();
        assert_eq!(link.calls_to("sweep").len(), sweeps);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_stays_far_back_polls_five_times_a_second() {
    let polls = Arc::new(AtomicUsize::new(0));
    let counted = polls.clone();
    let locks = crate::stub::client(move |_| {
        counted.fetch_add(1, Relaxed);
        Some(Ok(State::Polling { until: Moment::now() + LEASE, ahead: 16 }))
    });
    tokio::spawn(locks.lock("report").into_future());
    sleep(MILLI * 2000).await;
    polls.store(0, Relaxed);
    sleep(MILLI * 1000).await;
    assert!((5..=6).contains(&polls.load(Relaxed)), "{polls:?}");
}

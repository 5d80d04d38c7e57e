//! Many callers, and a store that fails them or has dropped their claims. All times are tokio's.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::store::{Moment, Op, State, StoreError};
use lock_core::{Error, Locks, MemoryStore};
use tokio::time::{advance, sleep, timeout};

use crate::stub::{LEASE, client};

const MOMENT: Duration = Duration::from_millis(5);

fn refused() -> Option<Result<State, StoreError>> {
    Some(Err(StoreError::Unavailable("connection refused".into())))
}

#[tokio::test(start_paused = true)]
async fn callers_beyond_one_batch_hear_of_an_outage_as_soon_as_the_first() {
    let locks = client(|_| refused());
    let waiters = join_all((0..1500).map(|_| tokio::spawn(locks.lock("hot").into_future())));
    sleep(MOMENT).await;
    let tried = timeout(LEASE / 10, locks.try_lock("hot")).await.expect("try_lock waits");
    assert!(matches!(tried, Err(Error::Unavailable { .. })), "{tried:?}");
    for waited in timeout(LEASE * 11 / 10, waiters).await.expect("some wait a second lease") {
        assert!(matches!(waited, Ok(Err(Error::Unavailable { .. }))), "{waited:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn requests_do_not_pile_up_while_the_store_is_down() {
    const CALLS_PER_LEASE: usize = 1000;
    for (hangs, names) in [(false, 1), (false, 50), (true, 1), (true, usize::MAX)] {
        let (is_back, backlog) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        let (back, requests) = (is_back.clone(), backlog.clone());
        let locks = client(move |_| {
            if !back.load(Relaxed) {
                return refused().filter(|_| !hangs);
            }
            requests.fetch_add(1, Relaxed);
            Some(Ok(State::Busy))
        });
        for call in 0..CALLS_PER_LEASE * 5 {
            tokio::spawn(locks.try_lock((call % names).to_string()).into_future());
            sleep(LEASE / CALLS_PER_LEASE as u32).await;
        }
        is_back.store(true, Relaxed);
        sleep(LEASE).await;
        // A claim that may have reached the store is worth withdrawing for one lease.
        let backlog = backlog.load(Relaxed);
        assert!((1..CALLS_PER_LEASE * 2).contains(&backlog), "{backlog}, {hangs}, {names}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_failed_request_at_the_timeout_does_not_turn_busy_into_down() {
    let breaks = Arc::new(AtomicBool::new(false));
    let broken = breaks.clone();
    let locks = client(move |_| match broken.swap(false, Relaxed) {
        true => refused(),
        false => Some(Ok(State::Waiting { until: Moment::now() + LEASE, recheck: None })),
    });
    let waiter = tokio::spawn(locks.lock("report").timeout(LEASE / 10).into_future());
    sleep(MOMENT).await;
    breaks.store(true, Relaxed);
    let waited = waiter.await.unwrap();
    assert!(matches!(waited, Err(Error::TimedOut { .. })), "{waited:?}");
}

#[tokio::test(start_paused = true)]
async fn waiters_whose_claims_expired_together_queue_again_in_order() {
    let store = MemoryStore::new();
    let holder = Locks::new(store.clone()).lock("report").await.unwrap();
    let locks = Locks::new(store.client("memory://?lease=1s").unwrap());
    let token = || locks.lock("report").run(|held| async move { Ok::<_, Error>(held.token()) });
    let waiters = join_all((0..20).map(|_| tokio::spawn(token())));
    sleep(MOMENT).await;
    advance(Duration::from_secs(2)).await;
    sleep(MOMENT).await;
    drop(holder);
    let tokens: Vec<u64> =
        waiters.await.into_iter().map(|end| end.unwrap().unwrap().into()).collect();
    assert!(tokens[0] > 21 && tokens.is_sorted(), "{tokens:?}");
}

#[tokio::test(start_paused = true)]
async fn close_ends_the_wait_for_a_recovering_store() {
    let locks = client(|_| None);
    let ready = tokio::spawn({
        let locks = locks.clone();
        async move { locks.ready().await }
    });
    sleep(MOMENT).await;
    locks.close().await.unwrap();
    assert_eq!(timeout(LEASE * 2, ready).await.expect("it waits on").unwrap(), Err(Error::Closed));
}

fn granted_in_the_store(token: u64) -> Option<Result<State, StoreError>> {
    Some(Ok(State::Held { token: token.try_into().ok()?, until: Moment::now() + LEASE }))
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_outlived_its_lease_does_not_trust_a_store_that_still_has_it() {
    let (first, is_free) = (Arc::new(OnceLock::new()), Arc::new(AtomicBool::new(false)));
    let freed = is_free.clone();
    let locks = client(move |op| match op {
        Op::Withdraw(_) => Some(Ok(State::Withdrawn)),
        _ if *first.get_or_init(|| op.claim().id) != op.claim().id => granted_in_the_store(2),
        _ if freed.load(Relaxed) => granted_in_the_store(1),
        _ => Some(Ok(State::Waiting { until: Moment::now() + LEASE, recheck: None })),
    });
    let waiter = tokio::spawn(locks.lock("report").into_future());
    sleep(MOMENT).await;
    is_free.store(true, Relaxed);
    advance(LEASE * 2).await;
    assert_eq!(u64::from(waiter.await.unwrap().unwrap().token()), 2);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_keeps_its_place_through_a_pause_and_is_granted_only_after_it() {
    let (locks, link, direct) = crate::remote::connect();
    let holder = direct.lock("report").await.unwrap();
    let waiter = tokio::spawn(locks.lock("report").into_future());
    sleep(MOMENT).await;
    let place = direct.inspect("report").await.unwrap().waiters[0].token;
    link.state().is_paused = true;
    drop(holder);
    sleep(LEASE * 3).await;
    assert!(!waiter.is_finished());
    link.state().is_paused = false;
    assert_eq!(Some(waiter.await.unwrap().unwrap().token()), place);
}

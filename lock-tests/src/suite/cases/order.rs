//! Waiters are served in order of arrival.

use super::*;

/// Waiters from several clients get the lock in the order in which they came.
pub async fn waiters_are_served_in_order(case: &Case) {
    let clients: [Client; 3] = case.clients().await;
    let mut guard = clients[0].lock("x").await.unwrap();
    let mut waiters = VecDeque::new();
    for client in clients.iter().cycle().take(9) {
        waiters.push_back(client.wait_for("x").await);
    }
    while let Some(next) = waiters.pop_front() {
        let token = guard.token();
        guard.release().await.unwrap();
        guard = outcome(next).await;
        assert!(guard.token() > token && waiters.iter().all(|waiter| !waiter.is_finished()));
    }
}

/// Calls that leave in one batch keep their order, and get distinct tokens.
pub async fn one_batch_keeps_its_order(case: &Case) {
    let a = case.client().await;
    let served = Mutex::new(Vec::new());
    let turn = async |place: usize| {
        let guard = a.lock("x").await.unwrap();
        served.lock().unwrap().push((place, guard.token()));
    };
    join_all((0..25).map(turn)).await;
    let served = served.into_inner().unwrap();
    assert!(served.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1), "{served:?}");
}

/// A lock that is on its way to a waiter is not free.
pub async fn try_does_not_jump_the_queue(case: &Case) {
    let [a, b] = case.clients().await;
    let guard = a.lock("x").await.unwrap();
    let waiter = b.wait_for("x").await;
    drop(guard);
    assert!(a.is_busy("x").await);
    drop(outcome(waiter).await);
}

/// Holder and waiters outlast their leases, and the next guard starts with a lease that it can use.
pub async fn long_wait_keeps_its_place(case: &Case) {
    let [a, b, c] = case.clients().await;
    let guard = a.lock("x").await.unwrap();
    let first = b.wait_for("x").await;
    sleep(LEASE * 2).await;
    let second = c.wait_for("x").await;
    sleep(LEASE / 2).await;
    assert!(guard.is_held() && !first.is_finished());
    guard.release().await.unwrap();
    let guard = outcome(first).await;
    sleep(LEASE).await;
    assert!(guard.is_held() && !second.is_finished());
    drop(guard);
    drop(outcome(second).await);
}

/// A release reaches the next waiter as a hint, so that it need not wait for its renewal.
pub async fn release_wakes_the_next_waiter(case: &Case) {
    let (a, b) = tokio::join!(case.client_with(""), case.client_with(""));
    let mut guard = a.lock("x").await.unwrap();
    let start = Instant::now();
    for client in [&b, &a].into_iter().cycle().take(12) {
        let waiter = client.wait_for("x").await;
        guard.release().await.unwrap();
        guard = outcome(waiter).await;
    }
    // Twelve waits for a renewal would take four leases.
    assert!(start.elapsed() < a.config().lease() * 2);
}

/// A waiter that hears no hint still gets the lock.
pub async fn lost_wake_up_only_delays(case: &Case) {
    let [a, b] = case.clients().await;
    b.link.set(LinkState::Deaf);
    let guard = a.lock("x").await.unwrap();
    let waiter = b.wait_for("x").await;
    guard.release().await.unwrap();
    assert!(outcome(waiter).await.is_held());
}

/// A timeout behind a holder says busy, and leaves the queue.
pub async fn timeout_says_busy_and_leaves(case: &Case) {
    let [a, b] = case.clients().await;
    let guard = a.lock("x").await.unwrap();
    let (start, patience) = (Instant::now(), Duration::from_millis(200));
    assert!(matches!(b.lock("x").timeout(patience).await, Err(Error::TimedOut { .. })));
    assert!(start.elapsed() >= patience);
    assert!(matches!(b.lock("x").timeout(Duration::ZERO).await, Err(Error::TimedOut { .. })));
    assert!(b.try_lock("x").timeout(patience).await.unwrap().is_none());
    guard.release().await.unwrap();
    drop(b.lock("x").timeout(Duration::ZERO).await.unwrap());
    drop(b.lock("x").timeout(Duration::MAX).await.unwrap());
}

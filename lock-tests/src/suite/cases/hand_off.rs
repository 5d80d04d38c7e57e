//! A lock that passes from one task to another of the same client.
//!
//! The client may grant it before the store has heard of the release. Whether it does depends on
//! the backend, so these cases hold either way.

use super::*;

/// The tasks of two clients are served in the order in which they came, with rising tokens.
pub async fn hand_offs_keep_the_order_across_clients(case: &Case) {
    let (clients, served): ([Client; 2], _) =
        (case.clients().await, Arc::new(Mutex::new(Vec::new())));
    let first = clients[0].lock("x").await.unwrap();
    let mut waiters = Vec::new();
    for (number, client) in [0, 0, 1, 1, 0, 1, 0, 0].into_iter().enumerate() {
        let (waiter, served) = (clients[client].wait_for("x").await, served.clone());
        waiters.push(async move {
            let guard = outcome(waiter).await;
            served.lock().unwrap().push((number, guard.token()));
        });
    }
    drop(first);
    join_all(waiters).await;
    let served = served.lock().unwrap();
    assert!(served.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1), "{served:?}");
}

/// If the release never reaches the store, its successor stops before another client starts.
pub async fn hand_off_that_the_store_misses_ends_in_time(case: &Case) {
    let [a, b] = case.clients().await;
    let first = a.lock("x").await.unwrap();
    let (own, other) = (a.wait_for("x").await, b.wait_for("x").await);
    a.link.set(LinkState::Hung);
    drop(first);
    let last = outcome(other).await;
    a.link.set(LinkState::Up);
    if own.is_finished()
        && let Ok(earlier) = own.await.unwrap()
    {
        assert!(!earlier.is_held() && earlier.token() < last.token());
    }
}

/// Revoking the earlier holder, whose release is still on its way, does not cost its successor the lock.
pub async fn hand_off_outlasts_a_late_revocation(case: &Case) {
    let [a, b] = case.clients().await;
    let first = a.lock("x").await.unwrap();
    let (token, own) = (first.token(), a.wait_for("x").await);
    a.link.set(LinkState::Down);
    drop(first);
    assert_eq!(b.revoke("x", token).await, Ok(true));
    a.link.set(LinkState::Up);
    let next = outcome(own).await;
    sleep(LEASE * 5 / 4).await;
    assert!(next.is_held() && next.token() > token && b.is_busy("x").await);
}

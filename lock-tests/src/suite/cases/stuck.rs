//! Holders that are alive but stuck.

use super::*;

const AGE: Duration = Duration::from_millis(600);

/// A holder gives up at its `max_hold`, though its guard lives on.
pub async fn max_hold_frees_a_stuck_lock(case: &Case) {
    let [a, b] = case.clients().await;
    let start = Instant::now();
    let stuck = a.lock("x").max_hold(LEASE * 3 / 2).await.unwrap();
    let next = b.lock("x").await.unwrap();
    assert!(!stuck.is_held() && start.elapsed() >= LEASE * 3 / 2);
    assert_eq!(loss(stuck.release().await), Loss::MaxHold);
    next.release().await.unwrap();
}

/// A takeover tells the holder, and waits for it to let go.
pub async fn takeover_waits_for_the_holder_to_let_go(case: &Case) {
    let (a, b) = tokio::join!(case.client_with(""), case.client_with(""));
    let start = Instant::now();
    let stuck = a.lock("x").await.unwrap();
    let waiter = tokio::spawn(b.lock("x").takeover_after(AGE).into_future());
    assert_eq!(loss(Err::<(), _>(stuck.lost().await)), Loss::Revoked);
    assert!(start.elapsed() >= AGE * 9 / 10, "a young holder was revoked");
    sleep(AGE / 3).await;
    assert!(!waiter.is_finished());
    drop(stuck);
    assert!(outcome(waiter).await.is_held());
}

/// A revoked holder that never lets go is gone after its lease.
pub async fn takeover_outlasts_a_holder_that_never_lets_go(case: &Case) {
    let [a, b] = case.clients().await;
    let stuck = a.lock("x").await.unwrap();
    let next = b.lock("x").takeover_after(AGE).await.unwrap();
    assert!(!stuck.is_held() && stuck.valid_until() <= Instant::now().into_std());
    assert_eq!(loss(stuck.release().await), Loss::Revoked);
    next.release().await.unwrap();
}

/// Of two that take over one lock the first in the queue wins, and its age counts from its grant.
pub async fn winner_of_a_takeover_is_not_taken_over(case: &Case) {
    let [a, b, c] = case.clients().await;
    let stuck = a.lock("x").await.unwrap();
    let first = b.enqueue("x", b.lock("x").takeover_after(LEASE)).await;
    let second = c.enqueue("x", c.lock("x").takeover_after(LEASE)).await;
    stuck.lost().await;
    drop(stuck);
    let winner = outcome(first).await;
    sleep(LEASE / 4).await;
    assert!(!a.inspect("x").await.unwrap().holders[0].revoked && !second.is_finished());
    winner.release().await.unwrap();
    drop(outcome(second).await);
}

/// The waiter that takes a lock over does not pass those ahead of it.
pub async fn takeover_keeps_its_place(case: &Case) {
    let [a, b] = case.clients().await;
    let stuck = a.lock("x").await.unwrap();
    let ahead = a.wait_for("x").await;
    let taker = b.enqueue("x", b.lock("x").takeover_after(LEASE / 2)).await;
    stuck.lost().await;
    drop(stuck);
    let first = outcome(ahead).await.token();
    assert!(outcome(taker).await.token() > first);
}

/// `try_lock` leaves a young holder alone, and takes over an old one.
pub async fn try_takes_over_only_an_old_holder(case: &Case) {
    let [a, b] = case.clients().await;
    let stuck = a.lock("x").await.unwrap();
    assert!(b.try_lock("x").takeover_after(LEASE * 30).await.unwrap().is_none());
    sleep(AGE * 2).await;
    assert!(stuck.is_held());
    let next = b.try_lock("x").takeover_after(AGE).await.unwrap();
    assert!(next.is_some() && !stuck.is_held());
}

//! Nothing is left behind.

use super::*;

/// A cancelled waiter leaves at once, and those behind it move up.
pub async fn cancelled_waiter_leaves_no_claim(case: &Case) {
    let [a, b, c] = case.clients().await;
    let guard = a.lock("x").await.unwrap();
    let cancelled = b.wait_for("x").await;
    let behind = c.wait_for("x").await;
    cancelled.abort();
    assert!(cancelled.await.unwrap_err().is_cancelled());
    // This call comes after the withdrawal, so its answer shows that the store has seen that.
    assert!(b.is_busy("x").await);
    assert_eq!(a.inspect("x").await.unwrap().waiters.len(), 1);
    assert!(guard.is_held() && !behind.is_finished(), "the withdrawal hit another's claim");
    guard.release().await.unwrap();
    drop(outcome(behind).await);
}

/// Cancelling at any step, also just as the grant arrives, leaves the lock free.
pub async fn cancellation_at_any_step_frees_the_lock(case: &Case) {
    let [a, b] = case.clients().await;
    for step in 0..40 {
        let guard = if step % 2 == 0 { Some(a.lock("x").await.unwrap()) } else { None };
        let mut claim = b.lock("x").into_future();
        let granted = (&mut claim).now_or_never();
        if let Some(guard) = guard {
            guard.release().await.unwrap();
        }
        match step / 2 {
            yields @ 0..10 => _ = stream::iter(0..yields * yields).for_each(|_| yield_now()).await,
            millis => sleep(Duration::from_millis(millis - 10)).await,
        }
        drop((claim, granted));
        assert!(!b.is_busy("x").await, "a claim stayed after step {step}");
    }
}

/// A release that is cancelled, before or after it starts, still releases.
pub async fn cancelled_release_still_releases(case: &Case) {
    let a = case.client().await;
    drop(a.lock("x").await.unwrap().release());
    assert!(!a.is_busy("x").await);
    a.lock("x").await.unwrap().release().now_or_never();
    assert!(!a.is_busy("x").await);
}

/// `run` releases after a value, an error and a panic.
pub async fn run_releases_on_every_path(case: &Case) {
    let [a, b] = case.clients().await;
    let held = a.lock("x").run(async |held| Ok::<_, Error>((held.is_held(), held))).await.unwrap();
    assert!(held.0 && !held.1.is_held() && !b.is_busy("x").await);

    assert_eq!(a.lock("x").run(async |_| Err::<(), _>(Error::Closed)).await, Err(Error::Closed));
    assert!(!b.is_busy("x").await);

    let panics =
        async |_| -> Result<(), Error> { std::panic::resume_unwind(Box::new("the holder panics")) };
    assert!(tokio::spawn(a.lock("x").run(panics)).await.unwrap_err().is_panic());
    assert_eq!(
        a.try_lock("x")
            .run(async |_| b.try_lock("x").run(async |_| Ok::<_, Error>(())).await)
            .await,
        Ok(Some(None))
    );
}

/// `close` marks guards lost, releases them, and fails waiters and later calls.
pub async fn close_ends_guards_and_waiters(case: &Case) {
    let [a, b] = case.clients().await;
    let (guard, other) = (a.lock("x").await.unwrap(), a.lock("z").await.unwrap());
    let theirs = b.lock("y").await.unwrap();
    let waiter = a.wait_for("y").await;
    a.close().await.unwrap();
    assert!(!guard.is_held() && !b.is_busy("x").await);
    assert_eq!(waiter.await.unwrap().unwrap_err(), Error::Closed);
    assert_eq!(b.inspect("y").await.unwrap().waiters, []);
    assert_eq!(a.try_lock("x").await.unwrap_err(), Error::Closed);
    assert_eq!(loss(guard.release().await), Loss::Closed);
    a.close().await.unwrap();
    drop((other, theirs));
}

/// A guard needs no runtime to be dropped.
pub async fn guard_drops_outside_a_runtime(case: &Case) {
    let a = case.client().await;
    let guard = a.lock("x").await.unwrap();
    std::thread::spawn(move || drop(guard)).join().unwrap();
    assert!(!a.is_busy("x").await);
}

/// A request whose reply is lost is repeated, and makes one claim.
pub async fn lost_reply_makes_one_claim(case: &Case) {
    let [a, b] = case.clients().await;
    a.link.replies_to_lose.store(1, SeqCst);
    let guard = a.try_lock("x").await.unwrap().expect("it is behind itself");
    b.link.replies_to_lose.store(2, SeqCst);
    let waiter = b.wait_for("x").await;
    assert!(b.is_busy("x").await);
    let queue = a.inspect("x").await.unwrap();
    assert_eq!((queue.holders.len(), queue.waiters.len()), (1, 1));
    a.link.replies_to_lose.store(1, SeqCst);
    guard.release().await.unwrap();
    drop(outcome(waiter).await);
}

/// A claim that arrives after its own withdrawal is renewed by nobody, and expires.
pub async fn late_claim_expires(case: &Case) {
    let [a, b] = case.clients().await;
    a.link.batches_to_delay.store(1, SeqCst);
    drop(a.lock("x").await.unwrap());
    assert!(!a.is_busy("x").await);
    assert_eq!(a.link.deliver_late().await, 1);
    assert!(b.lock("x").timeout(LEASE * 3).await.unwrap().is_held());
}

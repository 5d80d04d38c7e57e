//! Crashes and outages: the holder is told first, and busy is not down.

use super::*;

/// A holder that cannot renew learns so from its own timer, before the next grant.
pub async fn loss_is_told_before_the_next_grant(case: &Case) {
    let [a, b] = case.clients().await;
    let stale = a.lock("x").await.unwrap();
    let waiter = b.wait_for("x").await;
    a.link.set(LinkState::Hung);
    let start = Instant::now();
    let next = outcome(waiter).await;
    assert!(!stale.is_held() && stale.lost().now_or_never().is_some(), "two guards overlap");
    assert!(start.elapsed() < LEASE * 3 && next.token() > stale.token());

    // It stays lost when its line comes back, and its release does not touch the new holder.
    a.link.set(LinkState::Up);
    assert_eq!(loss(stale.release().await), Loss::Expired);
    // Its withdrawal may have left while the line hung, and calls on the name wait behind that.
    until("the store answers again", async || match a.try_lock("x").await {
        Err(lock_core::Error::Unavailable { .. }) => false,
        answer => {
            assert!(answer.unwrap().is_none(), "the new holder was released");
            true
        }
    })
    .await;
    next.release().await.unwrap();
}

/// `run` drops its work when the lock is lost.
pub async fn run_drops_its_work_on_loss(case: &Case) {
    let a = case.client().await;
    let alive = Arc::new(());
    let work = |_| {
        let alive = alive.clone();
        a.link.set(LinkState::Down);
        async move {
            pending::<()>().await;
            Ok(alive)
        }
    };
    assert_eq!(loss(a.lock("x").run(work).await), Loss::Expired);
    assert_eq!(Arc::strong_count(&alive), 1);
    a.link.set(LinkState::Up);
}

/// Work that finished under the lock keeps its value when the release fails.
pub async fn finished_work_survives_a_failed_release(case: &Case) {
    let a = case.client().await;
    let work = async |_| {
        a.link.set(LinkState::Down);
        Ok::<_, Error>(7)
    };
    assert_eq!(a.lock("x").run(work).await, Ok(7));
    a.link.set(LinkState::Up);
    assert!(!a.is_busy("x").await);
}

/// Renewal goes on after a failure.
pub async fn failed_renewal_keeps_the_lock(case: &Case) {
    let [a, b] = case.clients().await;
    a.link.renewals_to_fail.store(1, SeqCst);
    let guard = a.lock("x").await.unwrap();
    sleep(LEASE * 3 / 2).await;
    assert_eq!(a.link.renewals_to_fail.load(SeqCst), 0);
    assert!(guard.is_held() && b.is_busy("x").await);
}

/// A short outage costs no lock and no place in the queue.
pub async fn short_outage_loses_nothing(case: &Case) {
    let [a, b] = case.clients().await;
    let guard = a.lock("x").await.unwrap();
    let waiter = a.wait_for("x").await;
    let token = b.inspect("x").await.unwrap().waiters[0].token;
    sleep(LEASE / 4).await;
    a.link.set(LinkState::Down);
    let newcomer = tokio::spawn(a.lock("y").into_future());
    sleep(LEASE / 4).await;
    a.link.set(LinkState::Up);
    drop(outcome(newcomer).await);
    sleep(LEASE).await;
    guard.release().await.unwrap();
    assert_eq!(Some(outcome(waiter).await.token()), token);
}

/// With the store down or silent, every call ends, and none says busy.
pub async fn store_down_is_never_busy(case: &Case) {
    let holder = case.client().await;
    let _guard = holder.lock("x").await.unwrap();
    let outage = async |line: LinkState| {
        let a = case.client().await;
        let waiting = tokio::spawn(a.lock("x").timeout(LEASE / 2).into_future());
        assert!(a.is_busy("x").await);
        a.link.set(line);
        let (tried, timed, waited) =
            tokio::join!(a.try_lock("x"), a.lock("x").timeout(LEASE / 10), a.lock("x"));
        for error in [
            tried.unwrap_err(),
            timed.unwrap_err(),
            waited.unwrap_err(),
            waiting.await.unwrap().unwrap_err(),
        ] {
            assert!(matches!(error, Error::Unavailable { .. }), "{error:?}");
        }
    };
    tokio::join!(outage(LinkState::Down), outage(LinkState::Hung));
}

/// Dead waiters delay the living by one lease together, not by one each.
pub async fn dead_waiters_cost_one_lease(case: &Case) {
    let [a, dead, b] = case.clients().await;
    let guard = a.lock("x").await.unwrap();
    for _ in 0..10 {
        dead.wait_for("x").await;
    }
    let living = b.wait_for("x").await;
    dead.link.set(LinkState::Hung);
    let start = Instant::now();
    guard.release().await.unwrap();
    drop(outcome(living).await);
    assert!(start.elapsed() < LEASE * 3);
}

/// A waiter whose claim expired joins again behind those who stayed, with a new token.
pub async fn expired_waiter_joins_at_the_end(case: &Case) {
    let [a, b] = case.clients().await;
    let (guard, store) = (a.lock("x").await.unwrap(), case.backend().await);
    let claim = claim("x");
    assert!(matches!(
        store.apply(&[Op::Join(claim.clone())]).await[..],
        [Ok(State::Waiting { .. } | State::Polling { .. })]
    ));
    let behind = b.wait_for("x").await;
    guard.release().await.unwrap();
    let guard = outcome(behind).await;

    assert_eq!(store.renew(std::slice::from_ref(&claim)).await, [Ok(State::Gone)]);
    assert!(matches!(
        store.apply(&[Op::Join(claim.clone())]).await[..],
        [Ok(State::Waiting { .. } | State::Polling { .. })]
    ));
    assert!(a.inspect("x").await.unwrap().waiters[0].token > Some(guard.token()));
    assert_eq!(store.apply(&[Op::Withdraw(claim)]).await, [Ok(State::Withdrawn)]);
}

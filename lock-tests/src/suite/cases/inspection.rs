//! Seeing who holds what.

use super::*;

/// Holders and waiters show in order, with their labels, modes, tokens and times.
pub async fn inspection_shows_the_queue(case: &Case) {
    let a = case.client_with(&format!("{SHORT_LEASE}&label=web+1:'%F0%9F%94%92'")).await;
    let b = case.client_with(&format!("{SHORT_LEASE}&label=cron")).await;
    assert_eq!(
        a.inspect("x").await.unwrap(),
        Queue { name: "x".into(), holders: vec![], waiters: vec![] }
    );
    let guard = a.lock("x").await.unwrap();
    let reader = b.enqueue("x", b.lock("x").shared()).await;
    let slot = a.enqueue("x", a.lock("x").slots(4)).await;
    sleep(LEASE / 2).await;

    let Queue { holders, waiters, .. } = b.inspect("x").await.unwrap();
    let seen: Vec<_> =
        holders.iter().chain(&waiters).map(|entry| (entry.label.as_str(), entry.mode)).collect();
    assert_eq!(
        seen,
        [
            ("web 1:'\u{1f512}'", Mode::Exclusive),
            ("cron", Mode::Shared),
            ("web 1:'\u{1f512}'", Mode::Slots(4))
        ]
    );
    let [holder] = &holders[..] else { panic!("{holders:?}") };
    assert_eq!((holder.token, holder.revoked), (Some(guard.token()), false));
    assert!(holder.held_for >= Some(LEASE / 3) && holder.lease_left <= Some(LEASE), "{holder:?}");
    assert!(waiters.iter().all(|waiter| waiter.held_for.is_none() && waiter.token > holder.token));
    drop(guard);
    assert_eq!(Some(outcome(reader).await.token()), waiters[0].token);
    drop(outcome(slot).await);
}

/// A listing has the held names with a prefix, in which no character is a wildcard.
pub async fn listing_goes_by_prefix(case: &Case) {
    let a = case.client().await;
    let _exclusive =
        a.lock_all(["job:1", "job:2", "Job:3", "j*b", "j%b", "j_b", "j/b"]).await.unwrap();
    let _shared = a.lock("job:0").shared().await.unwrap();
    a.lock("job:free").await.unwrap().release().await.unwrap();
    let names = async |prefix: &str| {
        a.list(prefix).await.unwrap().into_iter().map(|queue| queue.name).collect::<Vec<_>>()
    };
    assert_eq!(names("job:").await, ["job:0", "job:1", "job:2"]);
    for prefix in ["j*", "j%", "j_", "j/"] {
        assert_eq!(names(prefix).await, [format!("{prefix}b")]);
    }
    assert!(names("j?").await.is_empty() && names(&"j".repeat(MAX_NAME + 1)).await.is_empty());
}

/// `revoke` hits the holder with that token, and no earlier holder's token or waiter's does.
pub async fn revoke_goes_by_token(case: &Case) {
    let [a, b] = case.clients().await;
    let earlier = a.lock("x").await.unwrap().token();
    let guard = a.lock("x").await.unwrap();
    let waiter = b.wait_for("x").await;
    let waiting = b.inspect("x").await.unwrap().waiters[0].token.unwrap();
    assert!(!b.revoke("x", earlier).await.unwrap() && !b.revoke("x", waiting).await.unwrap());
    assert!(
        !b.remove_foreign("x").await.unwrap() && !b.inspect("x").await.unwrap().holders[0].revoked
    );
    assert!(b.revoke("x", guard.token()).await.unwrap());
    assert_eq!(loss(guard.release().await), Loss::Revoked);
    assert!(outcome(waiter).await.is_held());
}

//! Several names at once, and one name several times.

use super::*;

/// Callers that give the same names in any order never deadlock, and never overlap.
pub async fn lock_all_never_deadlocks(case: &Case) {
    let clients: [Client; 2] = case.clients().await;
    let accounts = [(); 5].map(|()| AtomicUsize::new(1000));
    let transfers = async |seed: usize| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        for _ in 0..5 {
            let from = random.usize(..5);
            let to = (from + random.usize(1..5)) % 5;
            let _guard = clients[seed % 2]
                .lock_all([from, to, from].map(|account| account.to_string()))
                .await
                .unwrap();
            let (left, right) = (accounts[from].load(SeqCst), accounts[to].load(SeqCst));
            sleep(Duration::from_millis(1)).await;
            accounts[from].store(left - seed, SeqCst);
            accounts[to].store(right + seed, SeqCst);
        }
    };
    join_all((1..=16).map(transfers)).await;
    assert_eq!(accounts.iter().map(|account| account.load(SeqCst)).sum::<usize>(), 5000);
}

/// It takes all names or none, has a token for each, and loses all with one.
pub async fn lock_all_is_all_or_none(case: &Case) {
    let [a, b] = case.clients().await;
    let theirs = b.lock("y").await.unwrap();
    assert!(a.try_lock_all(["x", "y"]).await.unwrap().is_none());
    assert!(matches!(
        a.lock_all(["x", "y"]).timeout(LEASE / 10).await,
        Err(Error::TimedOut { .. })
    ));
    assert!(!a.is_busy("x").await);
    drop(theirs);

    let guard = a.lock_all(["y", "x"]).await.unwrap();
    assert_eq!((guard.token_of("y"), guard.token_of("z")), (Some(guard.token()), None));
    assert!(b.revoke("x", guard.token_of("x").unwrap()).await.unwrap());
    guard.lost().await;
    assert_eq!(loss(guard.release().await), Loss::Revoked);
    assert!(!b.is_busy("y").await);
}

/// An owner, and nobody else, takes its lock again. The last guard releases it.
pub async fn only_an_owner_reenters(case: &Case) {
    let a = case.client().await;
    let owner = a.owner();
    let (outer, inner) = tokio::try_join!(owner.lock("x"), owner.lock("x").shared()).unwrap();
    assert_eq!(outer.token(), inner.token());
    assert!(a.is_busy("x").await && a.owner().try_lock("x").await.unwrap().is_none());
    outer.release().await.unwrap();
    assert!(inner.is_held() && a.is_busy("x").await);
    drop(inner);
    assert!(!a.is_busy("x").await);

    let reader = owner.lock("x").shared().await.unwrap();
    assert!(matches!(owner.lock("x").await, Err(Error::Mismatch { .. })));
    a.revoke("x", reader.token()).await.unwrap();
    reader.lost().await;
    assert_eq!(loss(owner.lock("x").shared().await), Loss::Revoked);
}

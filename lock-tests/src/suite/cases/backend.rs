//! The trait itself, with no keeper in front of it.

use super::*;

/// A renewal creates no claim, and a withdrawal removes none but its own.
pub async fn unknown_claim_changes_nothing(case: &Case) {
    let (a, store) = (case.client().await, case.backend().await);
    let unknown = claim("x");
    assert_eq!(store.renew(std::slice::from_ref(&unknown)).await, [Ok(State::Gone)]);
    let guard = a.try_lock("x").await.unwrap().expect("the renewal made a claim");
    assert_eq!(
        store.apply(&[Op::Withdraw(unknown), Op::Check(claim("x"))]).await,
        [Ok(State::Gone), Ok(State::Gone)]
    );
    assert!(a.is_busy("x").await);
    guard.release().await.unwrap();
}

/// A holder and a waiter that are only checked expire, and not before any `until` that they were told.
pub async fn claim_stays_until_the_time_it_was_told(case: &Case) {
    let (a, store) = (case.client().await, case.backend().await);
    let _ahead = a.lock("busy").await.unwrap();
    let watch = async |claim: Claim| {
        let (mut op, mut promised) = (Op::Join(claim.clone()), None);
        until("a claim that nobody renews is gone", async || {
            let asked = std::mem::replace(&mut op, Op::Check(claim.clone()));
            match answer(&*store, asked).await {
                State::Held { until, .. }
                | State::Waiting { until, .. }
                | State::Polling { until, .. } => {
                    promised = promised.max(Some(until));
                    false
                }
                State::Gone => true,
                other => panic!("{claim:?} is {other:?}"),
            }
        })
        .await;
        // A holder takes off a tenth, for clocks that drift.
        let early = promised.expect("the claim never joined").since(Moment::now());
        assert!(early <= LEASE / 10, "{claim:?} was gone {early:?} before its `until`");
    };
    tokio::join!(watch(claim("free")), watch(claim("busy")));
}

/// The claims of a client that is gone leave the store, though nobody asks for their name again.
pub async fn crashed_client_leaves_nothing(case: &Case) {
    let _living = case.client().await;
    let crashing = case.open(SHORT_LEASE);
    assert!(matches!(answer(&*crashing, Op::Join(claim("x"))).await, State::Held { .. }));
    answer(&*crashing, Op::Join(claim("x"))).await;
    drop(crashing);
    case.until_empty().await;
}

/// The store's answer to `op`, which is repeated for as long as the trait asks for that.
async fn answer(store: &dyn DistributedLock, op: Op) -> State {
    loop {
        match store.apply(std::slice::from_ref(&op)).await.remove(0) {
            Err(StoreError::Unavailable(_)) => sleep(LEASE / 100).await,
            result => return result.unwrap(),
        }
    }
}

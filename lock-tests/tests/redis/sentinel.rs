//! Failover under Sentinel.

use lock_tests::Harness;
use lock_tests::servers::Setup;
use lock_tests::servers::redis::{SERVICE, replicated};

use crate::*;

/// Longer than a failover takes.
const LONG: &str = "max_lease=10s";

mod conformance {
    use lock_tests::servers::redis::Sentinels;

    use super::*;

    static SETUP: Shared<Sentinels> = Shared::new(|| Box::pin(replicated()));
    lock_tests::conformance!(SETUP.get().await);
}

#[tokio::test]
async fn old_primary_that_stays_up_cannot_keep_a_holder_alive() {
    let setup = replicated().await;
    let (locks, old_primary) = (connect(&setup.url(), "").await, setup.primary().await);
    // It never hears that it was replaced, and its replicas never hear of the grant.
    old_primary.run("ACL SETUSER default -slaveof -replicaof -psync -sync -client|kill").await;
    old_primary.run("CLIENT KILL TYPE replica").await;
    let old = locks.lock("a").await.unwrap();
    let rival = connect(&setup.url(), "").await;
    setup.fail_over().await;

    succeed(&rival, "a", &old).await;
    assert_eq!(old_primary.info("role").await.as_deref(), Some("master"));
    assert!(setup.primary().await.get::<bool>("EXISTS fencelock:ticket").await);
}

#[tokio::test]
async fn holder_and_waiter_outlast_a_failover_and_every_fault_heals() {
    let setup = replicated().await;
    let locks = connect(&setup.url(), LONG).await;
    let guard = locks.lock("a").await.unwrap();
    let waiter = tokio::spawn(connect(&setup.url(), LONG).await.lock("a").into_future());
    waiters(&locks, "a", 1).await;
    for replica in setup.replicas().await {
        let copied =
            || async { replica.get::<bool>("EXISTS fencelock:queue:a").await.then_some(()) };
        eventually("the queue has replicated", copied).await;
    }
    setup.strike("fail over").await;
    outlives_its_lease(&guard).await;
    let mut token = guard.token();
    guard.release().await.unwrap();
    assert!(soon(waiter).await.unwrap().unwrap().token() > token);

    let locks = connect(&setup.url(), "prefix=heal").await;
    for fault in setup.faults() {
        setup.strike(fault).await;
        let guard = eventually(fault, || async { locks.try_lock("a").await.ok()? }).await;
        assert!(guard.token() > token, "{fault}");
        token = guard.token();
    }
}

#[tokio::test]
async fn lock_lasts_only_while_a_majority_of_all_sentinels_answers() {
    let setup = replicated().await;
    let address = format!("127.0.0.1:{}", setup.sentinels[0].port());
    let wrong = try_connect(&format!("redis+sentinel://{address}/other"), "").await.unwrap_err();
    assert!(wrong.to_string().contains("no service \"other\""), "{wrong}");
    let wrong = try_connect(&format!("redis://{address}"), "").await.unwrap_err();
    assert!(wrong.to_string().contains("redis+sentinel://"), "{wrong}");

    // The URL lists one sentinel, by two names. The client finds the other two.
    let url = format!(
        "redis+sentinel://{address},{}/{SERVICE}/1",
        address.replace("127.0.0.1", "localhost")
    );
    let strict = connect(&url, "").await.lock("a").await.unwrap();
    let relaxed = connect(&url, "safety=relaxed").await.lock("b").await.unwrap();
    setup.sentinels[1].pause().await;
    outlives_its_lease(&strict).await;
    setup.sentinels[2].kill().await;
    soon(strict.lost()).await;
    outlives_its_lease(&relaxed).await;
    let error = try_connect(&url, "").await.unwrap_err();
    assert!(error.to_string().contains("no majority of the 3 sentinels"), "{error}");
    assert!(error.to_string().contains("SENTINEL RESET"), "{error}");
}

#[tokio::test]
async fn sentinels_take_the_servers_login_or_none_or_their_own() {
    let setup = replicated().await;
    setup.primary().await.run("ACL SETUSER app on >pw ~* &* +@all").await;
    let url = setup.url().replace("://", "://app:pw@");
    connect(&url, "").await;

    let rights = "+sentinel|myid +sentinel|get-master-addr-by-name +sentinel|sentinels";
    for sentinel in &setup.sentinels {
        sentinel.run(&format!("ACL SETUSER watcher on >other {rights}")).await;
        sentinel.run("ACL SETUSER default >closed").await;
    }
    let error = try_connect(&url, "").await.unwrap_err();
    assert!(
        matches!(&error, Error::Denied { cause, .. } if cause.contains("sentinel_user")),
        "{error}"
    );
    let directory = lock_tests::servers::scratch();
    let file = directory.path().join("password");
    std::fs::write(&file, "other\n").unwrap();
    connect(&url, &format!("sentinel_user=watcher&sentinel_password_file={}", file.display()))
        .await;

    for sentinel in &setup.sentinels {
        sentinel.run(&format!("ACL SETUSER app on >pw {rights}")).await;
    }
    assert!(connect(&url, "").await.lock("a").await.unwrap().is_held());
}

#[tokio::test]
async fn lease_counts_from_the_sentinels_word_and_their_own_failover_is_followed() {
    let setup = replicated().await;
    let (store, locks) = (store(&setup.url(), ""), connect(&setup.url(), "").await);
    let is_cut_short = || async {
        let sent = lock_core::store::Moment::now();
        let answer = apply(&store, Op::Try(claim("b", Mode::Shared))).await;
        matches!(answer, Ok(State::Held { until, .. }) if until < sent + LEASE).then_some(())
    };
    eventually("a lease is counted from an earlier question", is_cut_short).await;

    let old = locks.lock("a").await.unwrap();
    setup.primary().await.kill().await;
    succeed(&locks, "a", &old).await;
}

#[tokio::test]
async fn sentinel_that_forgets_its_peers_is_no_majority_alone() {
    let setup = replicated().await;
    let url = format!("redis+sentinel://127.0.0.1:{}/{SERVICE}", setup.sentinels[0].port());
    let store = store(&url, "");
    eventually("the store answers", || async { store.inspect("a").await.ok() }).await;
    setup.sentinels[1].kill().await;
    setup.sentinels[2].kill().await;
    let refusal = || async {
        let error = store.inspect("a").await.err()?;
        error.to_string().contains("no majority of the 3 sentinels").then_some(())
    };
    eventually("the majority is missed", refusal).await;
    setup.sentinels[0].run(&format!("SENTINEL RESET {SERVICE}")).await;
    assert!(refusal().await.is_some(), "one sentinel of three was enough");
}

//! Eviction, and memory that is full.

use lock_tests::servers::redis::{Server, image};

use crate::*;

#[tokio::test]
async fn evicting_server_is_refused_unless_relaxed() {
    let server = Server::new(image(1), "maxmemory 100mb").await;
    for policy in ["allkeys-lru", "volatile-ttl"] {
        server.run(&format!("CONFIG SET maxmemory-policy {policy}")).await;
        let Err(Error::Config(error)) = try_connect(&server.url(), "").await else { panic!() };
        for word in ["maxmemory-policy", policy, "safety=relaxed"] {
            assert!(error.contains(word), "{error}");
        }
    }
    let lazy = Locks::new(store(&server.url(), ""));
    assert!(matches!(lazy.lock("a").await, Err(Error::Config(_))));
    let findings = lazy.diagnose().await.unwrap();
    let faults: Vec<_> = findings.iter().filter(|f| f.fix.is_some()).map(|f| f.topic).collect();
    assert_eq!(faults, ["eviction"]);
    assert!(connect(&server.url(), "safety=relaxed").await.lock("a").await.unwrap().is_held());

    // Without a limit the policy evicts nothing.
    server.run("CONFIG SET maxmemory 0").await;
    connect(&server.url(), "").await;
}

#[tokio::test]
async fn eviction_that_is_turned_on_later_stops_new_claims_only() {
    let server = Server::new(image(1), "maxmemory 100mb").await;
    let locks = connect(&server.url(), "").await;
    let guard = locks.lock("a").await.unwrap();
    server.run("CONFIG SET maxmemory-policy allkeys-lru").await;
    let refused =
        || async { matches!(locks.try_lock("b").await, Err(Error::Config(_))).then_some(()) };
    eventually("new claims are refused", refused).await;
    outlives_its_lease(&guard).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn full_memory_refuses_new_claims_but_renews_and_hands_over() {
    let server = Server::new(image(0), "").await;
    let locks = connect(&server.url(), "").await;
    let (alone, ahead) = (locks.lock("a").await.unwrap(), locks.lock("b").await.unwrap());
    let behind = tokio::spawn(locks.lock("b").into_future());
    waiters(&locks, "b", 1).await;
    server.run("CONFIG SET maxmemory 1").await;

    let error = connect(&server.url(), "").await.lock("c").await.unwrap_err();
    assert!(matches!(&error, Error::Full { cause, .. } if cause.contains("maxmemory")), "{error}");
    tokio::join!(outlives_its_lease(&alone), outlives_its_lease(&ahead));
    alone.release().await.unwrap();
    ahead.release().await.unwrap();
    soon(behind).await.unwrap().unwrap().release().await.unwrap();
    assert_eq!(server.get::<u8>("EXISTS lock:a lock:b lock:c fencelock:queue:b").await, 0);

    server.run("CONFIG SET maxmemory 0").await;
    assert!(locks.try_lock("c").await.unwrap().is_some());
}

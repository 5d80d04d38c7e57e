//! What ZooKeeper has no more room for.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lock_core::MAX_NAME;
use lock_tests::servers::Proxy;

use super::*;

#[tokio::test]
async fn a_session_has_room_for_10_000_waiters_or_5_000_locks() {
    let zookeeper = SINGLE.get().await;
    let config = config(&fresh(&zookeeper.url(), 100));
    let waiters: Vec<Claim> =
        (0..10_001).map(|_| claim("nightly-report", Mode::Exclusive)).collect();
    let store = zookeeper.open(config.clone());
    let answers = join_all(&store, &waiters).await;
    assert_eq!(answers.iter().filter(|a| matches!(a, Ok(State::Waiting { .. }))).count(), 10_000);
    store.close().await;

    let store = zookeeper.open(config.clone());
    let locks: Vec<Claim> =
        (0..5_000).map(|i| claim(&format!("{i:0100}"), Mode::Exclusive)).collect();
    assert!(join_all(&store, &locks).await.iter().all(|a| matches!(a, Ok(State::Held { .. }))));
    let first = store.list("", None).await.unwrap();
    let second = store.list("", first.next.as_deref()).await.unwrap();
    assert_eq!((first.queues.len() + second.queues.len(), second.next), (5_000, None));
    store.close().await;
    assert_eq!(zookeeper.stored(&config).await, 0);
}

#[tokio::test]
async fn a_full_session_refuses_claims_and_its_end_leaves_the_ensemble_whole() {
    let zookeeper = ENSEMBLE.get().await;
    let config = config(&fresh(&zookeeper.url(), 10));
    let store = zookeeper.open(config.clone());
    // Each `/` takes three bytes, so this is also a batch of several times the largest request.
    let long = |i: usize| claim(&format!("{i:/<MAX_NAME$}"), Mode::Exclusive);
    let claims: Vec<Claim> = (0..512).map(long).collect();
    let answers = join_all(&store, &claims).await;
    let held = answers.iter().take_while(|answer| answer.is_ok()).count();
    assert!((300..330).contains(&held), "{held} claims, then {:?}", answers.get(held));
    assert!(
        answers[held..]
            .iter()
            .all(|a| matches!(a, Err(StoreError::Full(why)) if why.contains("shorter names")))
    );
    one(&store, Op::Withdraw(claims[0].clone())).await;
    token(&store.apply(&[Op::Join(long(600))]).await[0]);

    let leader = zookeeper.serving().await;
    drop(store);
    until_empty(&zookeeper, &config).await;
    assert_eq!(zookeeper.serving().await, leader);
}

#[tokio::test]
async fn a_session_refuses_more_than_20_000_nodes() {
    let zookeeper = zookeeper::single().await;
    let store = zookeeper.open(config(&format!("{}?lease=100s&max_lease=100s", zookeeper.url())));
    let claims: Vec<Claim> =
        (0..20_001).map(|i| claim(&format!("{i:x}"), Mode::Exclusive)).collect();
    let answers = join_all(&store, &claims).await;
    assert_eq!(answers.iter().position(Result::is_err), Some(20_000));
    assert!(matches!(answers[20_000], Err(StoreError::Full(_))));
}

#[tokio::test]
async fn load_of_40_000_waiters_is_refused_past_the_limit_while_the_queue_moves() {
    let zookeeper = zookeeper::single().await;
    let proxy = Proxy::start(zookeeper.server(0).port()).await;
    let url = format!("zk://127.0.0.1:{}", proxy.port());
    let (locks, client) = (connect(&url).await.unwrap(), zookeeper.client().await);
    let guard = locks.lock("job").await.unwrap();

    // The refusals come while the server can answer nothing, so they wait for no batch.
    proxy.hang();
    let mut waiters: FuturesUnordered<_> =
        (0..40_000).map(|_| locks.lock("job").into_future()).collect();
    for _ in 0..=20_000 {
        let refused = timeout(PATIENCE, waiters.next()).await.unwrap().unwrap();
        assert!(matches!(refused, Err(Error::Full { .. })), "{refused:?}");
    }
    let mut last = guard.token();
    drop(guard);
    proxy.heal();

    for turn in 0..100 {
        let guard = timeout(PATIENCE, waiters.next()).await.unwrap().unwrap().unwrap();
        assert!(std::mem::replace(&mut last, guard.token()) < last);
        if turn == 2 {
            let joined = client.count_descendants_number("/locks/job").await.unwrap();
            assert!(joined < 19_000, "the queue stood still until {joined} waiters had joined");
        }
        guard.release().await.unwrap();
    }
}

#[test]
fn the_capacity_counts_claims_and_the_bytes_of_their_paths() {
    let store = |url: &str| ZooKeeperStore::new(config(url)).unwrap();
    let is_full = |result| matches!(result, Err(StoreError::Full(_)));
    let flat = store("zk://127.0.0.1");
    assert_eq!(flat.check_capacity(20_000, 20_000), Ok(()));
    assert!(is_full(flat.check_capacity(20_001, 20_001)));
    // A claim counts for 45 bytes, its chroot and prefix, and its name.
    let deep = store("zk://127.0.0.1/team?prefix=shop");
    assert_eq!(deep.check_capacity(10_000, 450_000), Ok(()));
    assert!(is_full(deep.check_capacity(10_000, 450_001)));
}

#[tokio::test]
async fn spent_sequence_numbers_are_an_error_until_the_queue_has_emptied() {
    let (last, end) = ((i32::MAX - 1_000_000).to_string(), i32::MAX.to_string());
    let server = java(include_str!("WornServer.java"), &["worn", &last, "spent", &end]).await;
    let url = format!("zookeeper://127.0.0.1:{}", server.port());
    let locks = server.eventually("it serves", || async { connect(&url).await.ok() }).await;
    let is_spent =
        |error: Error| matches!(error, Error::Full { cause, .. } if cause.contains("sequence"));

    let guard = locks.lock("worn").await.unwrap();
    assert!(is_spent(locks.lock("worn").timeout(PATIENCE).await.unwrap_err()));
    assert_eq!(locks.inspect("worn").await.unwrap().waiters, []);
    guard.release().await.unwrap();
    locks.lock("worn").await.unwrap().release().await.unwrap();

    assert!(is_spent(locks.lock("spent").await.unwrap_err()));
    locks.lock("spent").await.unwrap().release().await.unwrap();
}

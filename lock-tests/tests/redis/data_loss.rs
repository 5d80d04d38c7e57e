//! A single server that restarts, is flushed or is replaced.

use lock_core::store::{Op, State, StoreError};
use lock_core::{DistributedLock, Error, Mode};
use lock_tests::servers::redis::{Server, image, single};
use lock_tests::servers::{Proxy, Setup, eventually};

use crate::*;

/// Longer than a restart takes, so that a holder from before it is still there after it.
const LONG: &str = "max_lease=8s";

async fn try_once(store: &RedisStore, name: &str) -> Result<State, StoreError> {
    apply(store, Op::Try(claim(name, Mode::Exclusive))).await
}

async fn pair() -> (Server, Server) {
    let start = || Server::new(image(0), "repl-diskless-sync-delay 0");
    let (primary, replica) = tokio::join!(start(), start());
    follow(&replica, &primary).await;
    (primary, replica)
}

async fn follow(replica: &Server, primary: &Server) {
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port())).await;
    eventually("it has synced", || async { replica.follows(primary).await.then_some(()) }).await;
}

#[tokio::test]
async fn first_use_of_a_long_running_server_does_not_wait() {
    let setup = SINGLE.get().await;
    let answer = try_once(&store(&setup.server.url(), "prefix=first-use"), "a").await;
    assert!(matches!(answer, Ok(State::Held { .. })), "{answer:?}");
}

#[tokio::test]
async fn restart_with_no_data_gives_no_second_holder() {
    let server = Server::new(image(0), "").await;
    let old = cut_off_holder(server.port(), "a", LONG).await;
    server.restart().await;
    succeed(&Locks::new(store(&server.url(), LONG)), "a", &old.guard).await;
}

#[tokio::test]
async fn restart_from_an_old_snapshot_gives_no_second_holder() {
    let server = Server::new(image(0), "").await;
    let locks = connect(&server.url(), LONG).await;
    locks.lock("a").await.unwrap().release().await.unwrap();
    server.run("SAVE").await;
    let old = cut_off_holder(server.port(), "a", LONG).await;
    server.restart().await;
    succeed(&locks, "a", &old.guard).await;
}

#[tokio::test]
async fn relaxed_client_grants_at_once_after_a_restart() {
    let server = Server::new(image(0), "").await;
    let (strict, relaxed) = ("max_lease=1h", "max_lease=1h&lease=1h&safety=relaxed");
    let old = cut_off_holder(server.port(), "a", relaxed).await;
    server.restart().await;
    let refused = try_once(&store(&server.url(), strict), "a").await;
    assert!(matches!(refused, Err(StoreError::Paused(_))), "{refused:?}");
    let new = connect(&server.url(), relaxed).await.try_lock("a").await.unwrap().unwrap();
    assert!(old.guard.is_held() && new.token() > old.guard.token());
}

#[tokio::test]
async fn pause_renews_remembered_claims_and_grants_on_no_path() {
    let setup = single().await;
    let before = store(&setup.server.url(), "max_lease=1h&lease=1h&safety=relaxed");
    let [holder, waiter] = [(); 2].map(|()| claim("a", Mode::Exclusive));
    apply(&before, Op::Join(holder.clone())).await.unwrap();
    apply(&before, Op::Join(waiter.clone())).await.unwrap();
    setup.strike("restart").await;

    let after = store(&setup.server.url(), "max_lease=1h");
    let paused = |answer: &Result<State, _>| matches!(answer, Err(StoreError::Paused(_)));
    let renewed = after.renew(&[holder.clone(), waiter.clone()]).await;
    assert!(matches!(renewed[0], Ok(State::Held { .. })) && paused(&renewed[1]), "{renewed:?}");
    let newcomer = claim("b", Mode::Exclusive);
    let ops = [Op::Withdraw(holder), Op::Check(waiter), Op::Join(newcomer)];
    let answers = after.apply(&ops).await;
    assert!(answers[0] == Ok(State::Withdrawn) && answers[1..].iter().all(paused), "{answers:?}");
    let queue = after.inspect("a").await.unwrap();
    assert_eq!((queue.holders.len(), queue.waiters.len()), (0, 1));
    assert_eq!(after.inspect("b").await.unwrap().waiters, []);
    let tried = Locks::new(after).try_lock("c").await;
    assert!(matches!(tried, Err(Error::Unavailable { .. })), "{tried:?}");
}

#[tokio::test]
async fn flush_under_a_connected_client_gives_no_second_holder() {
    let server = Server::new(image(0), "").await;
    let locks = connect(&server.url(), "").await;
    let old = cut_off_holder(server.port(), "a", "").await;
    server.run("FLUSHALL").await;
    // A new client cannot tell, and writes a marker that shows no loss.
    connect(&server.url(), "").await;
    succeed(&locks, "a", &old.guard).await;
}

#[tokio::test]
async fn tokens_rise_when_the_clock_is_behind_the_last_one() {
    let setup = SINGLE.get().await;
    let ahead: u64 = 8_000_000_000_000_001;
    setup.server.run(&format!("SET behind:fencelock:ticket {ahead}")).await;
    let locks = connect(&setup.server.url(), "prefix=behind").await;
    for step in 1..4 {
        let guard = locks.lock("a").await.unwrap();
        assert_eq!(u64::from(guard.token()), ahead + step);
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn promotion_before_the_grant_replicated_gives_no_second_holder() {
    let (primary, replica) = pair().await;
    tokio::join!(primary.aged(), replica.aged());
    // One prefix has a marker on the replica, and the other has none.
    connect(&primary.url(), "prefix=marked").await;
    let copied =
        || async { replica.get::<bool>("EXISTS marked:fencelock:server").await.then_some(()) };
    eventually("the marker has replicated", copied).await;
    replica.run("REPLICAOF NO ONE").await;
    let check = async |options| {
        let old = cut_off_holder(primary.port(), "a", options).await;
        succeed(&Locks::new(store(&replica.url(), options)), "a", &old.guard).await;
    };
    tokio::join!(check("prefix=marked"), check("prefix=unmarked"));
}

#[tokio::test]
async fn promotion_is_noticed_on_a_connection_that_stayed_open() {
    let (primary, replica) = pair().await;
    let store = store(&primary.url(), LONG);
    eventually("it grants", || async { try_once(&store, "a").await.ok() }).await;
    store.connect().await.unwrap();
    replica.run("REPLICAOF NO ONE").await;
    primary.run(&format!("REPLICAOF 127.0.0.1 {}", replica.port())).await;
    primary.run("REPLICAOF NO ONE").await;
    let answer = try_once(&store, "b").await;
    assert!(matches!(answer, Err(StoreError::Paused(_))), "{answer:?}");
}

#[tokio::test]
async fn attaching_a_replica_causes_no_pause() {
    let start = || Server::new(image(0), "repl-diskless-sync-delay 0");
    let (primary, replica) = tokio::join!(start(), start());
    primary.aged().await;
    let store = store(&primary.url(), "");
    store.connect().await.unwrap();
    let history = primary.info("master_replid").await;
    follow(&replica, &primary).await;
    assert_ne!(primary.info("master_replid").await, history);
    assert!(matches!(try_once(&store, "a").await, Ok(State::Held { .. })));
}

#[tokio::test]
async fn client_follows_its_address_when_the_primary_turns_into_a_replica() {
    let (primary, replica) = pair().await;
    let address = Proxy::start(primary.port()).await;
    let locks = connect(&format!("redis://127.0.0.1:{}", address.port()), LONG).await;
    let guard = locks.lock("a").await.unwrap();
    eventually("it has replicated", || async {
        replica.get::<bool>("EXISTS lock:a").await.then_some(())
    })
    .await;
    replica.run("REPLICAOF NO ONE").await;
    address.point_at(replica.port());
    follow(&primary, &replica).await;
    outlives_its_lease(&guard).await;
    guard.release().await.unwrap();
    assert!(!replica.get::<bool>("EXISTS lock:a").await);

    let error = try_connect(&primary.url(), "").await.unwrap_err();
    assert!(error.to_string().contains("replica"), "{error}");
}

#[tokio::test]
async fn flushed_script_cache_goes_unnoticed() {
    let setup = SINGLE.get().await;
    let (store, claim) = (store(&setup.server.url(), "prefix=scripts"), claim("a", Mode::Shared));
    for op in [Op::Join(claim.clone()), Op::Check(claim.clone())] {
        setup.strike("flush scripts").await;
        assert!(matches!(store.apply(&[op]).await[0], Ok(State::Held { .. })));
    }
    setup.strike("flush scripts").await;
    assert_eq!(store.apply(&[Op::Withdraw(claim)]).await, [Ok(State::Withdrawn)]);
}

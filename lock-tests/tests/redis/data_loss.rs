//! A single server that restarts, is flushed or is replaced.

use futures_util::future::join_all;
use lock_core::store::{Claim, ClaimId, Op, State, StoreError};
use lock_core::{DistributedLock, Error, Mode};
use lock_tests::servers::redis::{Server, image, single};
use lock_tests::servers::{Proxy, Setup, eventually, free_port};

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
async fn first_use_of_a_prefix_pauses_once() {
    let setup = SINGLE.get().await;
    let url = setup.server.url();
    let answer = try_once(&store(&url, "prefix=first-use"), "a").await;
    assert!(matches!(answer, Err(StoreError::Paused(_))), "{answer:?}");
    ready_store(&url, "prefix=first-use").await;
    let answer = try_once(&store(&url, "prefix=first-use"), "a").await;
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
async fn first_batch_after_a_restart_grants_no_waiter() {
    let setup = single().await;
    let store = ready_store(&setup.server.url(), LONG).await;
    let [holder, waiter] = [(); 2].map(|()| claim("a", Mode::Exclusive));
    store.apply(&[Op::Join(holder.clone()), Op::Join(waiter)]).await;
    setup.strike("restart").await;
    // Another client has the server cache the script, or the first batch would be refused anyway.
    let other = connect(&setup.server.url(), "prefix=other&safety=relaxed").await;
    other.lock("a").await.unwrap().release().await.unwrap();
    apply(&store, Op::Withdraw(holder)).await.unwrap();
    assert_eq!(store.inspect("a").await.unwrap().holders, []);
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
    let is_renewed = matches!(renewed[..], [Ok(State::Held { .. }), Ok(State::Polling { .. })]);
    assert!(is_renewed, "{renewed:?}");
    assert!(paused(&apply(&after, Op::Check(holder.clone())).await));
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
async fn no_deletion_of_keys_gives_a_second_holder_to_a_new_client() {
    let setup = SINGLE.get().await;
    let keys = ["lock:a", "fencelock:queue:a", "fencelock:ledger", "fencelock:ticket"];
    let check = async |case: usize| {
        let (options, has_queue) = (format!("prefix=deleted{case}"), case & 16 != 0);
        let proxy = Proxy::start(setup.server.port()).await;
        let locks = connect(&format!("redis://127.0.0.1:{}", proxy.port()), &options).await;
        let mut readers = vec![locks.lock("a").shared().await.unwrap()];
        if has_queue {
            readers.push(locks.lock("a").shared().await.unwrap());
        }
        proxy.hang();
        let chosen = keys.iter().enumerate().filter(|(bit, _)| case >> bit & 1 == 1);
        let chosen: String = chosen.map(|(_, key)| format!(" deleted{case}:{key}")).collect();
        setup.server.run(&format!("DEL none{chosen}")).await;
        let newcomer = Locks::new(store(&setup.server.url(), &options));
        succeed(&newcomer, "a", readers.last().unwrap()).await;
    };
    join_all((0..32).map(check)).await;
}

#[tokio::test]
async fn flush_gives_no_second_holder_to_a_new_client() {
    let server = Server::new(image(0), "").await;
    for flush in ["FLUSHALL", "FLUSHDB"] {
        let old = cut_off_holder(server.port(), "a", "").await;
        server.run(flush).await;
        succeed(&Locks::new(store(&server.url(), "")), "a", &old.guard).await;
    }
}

#[tokio::test]
async fn holder_puts_its_deleted_keys_back() {
    let setup = SINGLE.get().await;
    let locks = connect(&setup.server.url(), "prefix=back").await;
    let guard = locks.lock("a").await.unwrap();
    for keys in ["back:lock:a", "back:lock:a back:fencelock:queue:a"] {
        setup.server.run(&format!("DEL {keys}")).await;
        outlives_its_lease(&guard).await;
        assert!(setup.server.get::<bool>("EXISTS back:lock:a").await);
    }
    guard.release().await.unwrap();
    assert!(locks.try_lock("a").await.unwrap().is_some());
}

#[tokio::test]
async fn idle_client_has_met_the_pause_before_it_needs_a_lock() {
    let server = Server::new(image(0), "").await;
    let locks = connect(&server.url(), "").await;
    server.run("FLUSHALL").await;
    let is_back = || async { server.get::<bool>("EXISTS fencelock:ledger").await.then_some(()) };
    eventually("the record is written again", is_back).await;
    tokio::time::sleep(LEASE).await;
    assert!(locks.try_lock("a").await.unwrap().is_some());
}

#[tokio::test]
async fn client_that_has_seen_a_longer_lease_waits_for_it_and_check_fails() {
    let server = Server::new(image(0), "").await;
    let old = cut_off_holder(server.port(), "a", LONG).await;
    let locks = connect(&server.url(), "").await;
    assert_eq!(faults(&locks).await, ["leases"]);
    server.restart().await;
    succeed(&locks, "a", &old.guard).await;
}

#[tokio::test]
async fn token_offset_is_recorded_again_after_a_flush() {
    const OFFSET: u64 = 1 << 60;
    let server = Server::new(image(0), "").await;
    let without = connect(&server.url(), "").await;
    connect(&server.url(), &format!("token_offset={OFFSET}")).await.close().await.unwrap();
    assert!(u64::from(without.lock("a").await.unwrap().token()) > OFFSET);
    server.run("FLUSHALL").await;
    without.ready().await.unwrap();
    assert!(u64::from(connect(&server.url(), "").await.lock("a").await.unwrap().token()) > OFFSET);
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
    // One prefix has a ledger on the replica, and the other has none.
    connect(&primary.url(), "prefix=marked").await;
    let copied =
        || async { replica.get::<bool>("EXISTS marked:fencelock:ledger").await.then_some(()) };
    eventually("the ledger has replicated", copied).await;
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
async fn promotion_of_a_replica_that_never_synced_is_noticed_after_it_gets_a_replica() {
    let start = || Server::new(image(0), "repl-diskless-sync-delay 0");
    let (primary, stale, third) = tokio::join!(start(), start(), start());
    // It has an old copy of the data, and has been up for longer than a pause.
    connect(&stale.url(), "safety=relaxed").await;
    connect(&primary.url(), "").await;
    stale.run(&format!("REPLICAOF 127.0.0.1 {}", free_port())).await;
    stale.run("REPLICAOF NO ONE").await;
    follow(&third, &stale).await;
    assert_eq!(stale.info("master_replid2").await, Some("0".repeat(40)));
    let old = cut_off_holder(primary.port(), "a", "").await;
    succeed(&Locks::new(store(&stale.url(), "")), "a", &old.guard).await;
}

#[tokio::test]
async fn attaching_a_replica_causes_no_pause() {
    let start = || Server::new(image(0), "repl-diskless-sync-delay 0");
    let (primary, replica) = tokio::join!(start(), start());
    let store = ready_store(&primary.url(), LONG).await;
    let held = claim("held", Mode::Exclusive);
    apply(&store, Op::Join(held.clone())).await.unwrap();
    let history = primary.info("master_replid").await;
    follow(&replica, &primary).await;
    assert_ne!(primary.info("master_replid").await, history);
    assert_eq!(store.apply(&[Op::Withdraw(held)]).await, [Ok(State::Withdrawn)]);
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
    let store = ready_store(&setup.server.url(), "prefix=scripts").await;
    let claim = claim("a", Mode::Shared);
    for op in [Op::Join(claim.clone()), Op::Check(claim.clone())] {
        setup.strike("flush scripts").await;
        assert!(matches!(store.apply(&[op]).await[0], Ok(State::Held { .. })));
    }
    setup.strike("flush scripts").await;
    assert_eq!(store.apply(&[Op::Withdraw(claim)]).await, [Ok(State::Withdrawn)]);
}

/// Two claims of one client, the second of which that client may grant by itself.
async fn holder_and_successor(store: &RedisStore) -> [Claim; 2] {
    let holder = claim("a", Mode::Exclusive);
    let successor = Claim { id: ClaimId(holder.id.0 ^ 1), ..holder.clone() };
    let answers = store.apply(&[Op::Join(holder.clone()), Op::Join(successor.clone())]).await;
    assert!(matches!(answers[1], Ok(State::Behind { .. })), "{answers:?}");
    [holder, successor]
}

#[tokio::test]
async fn queue_that_is_deleted_during_a_hand_off_keeps_others_out() {
    let server = &SINGLE.get().await.server;
    let store = store(&server.url(), "prefix=hand-off&safety=relaxed");
    let [holder, _] = holder_and_successor(&store).await;
    server.run("DEL hand-off:fencelock:queue:a hand-off:lock:a").await;
    apply(&store, Op::Withdraw(holder)).await.unwrap();
    assert_eq!(try_once(&store, "a").await, Ok(State::Busy));
}

#[tokio::test]
async fn hand_off_during_a_pause_keeps_the_name_held() {
    let setup = single().await;
    let before = store(&setup.server.url(), "max_lease=1h&lease=1h&safety=relaxed");
    let [holder, successor] = holder_and_successor(&before).await;
    setup.strike("restart").await;
    let after = store(&setup.server.url(), "max_lease=1h");
    assert_eq!(apply(&after, Op::Withdraw(holder)).await, Ok(State::Withdrawn));
    assert!(matches!(after.renew(&[successor]).await[..], [Ok(State::Held { .. })]));
}

#[tokio::test]
async fn lock_key_lasts_as_long_as_a_successor_and_a_neighbour_in_it_revokes_that() {
    let server = &SINGLE.get().await.server;
    let store = store(&server.url(), "prefix=successor&safety=relaxed");
    let [holder, successor] = holder_and_successor(&store).await;
    let (key, successor) = ("successor:lock:a", [successor]);
    let expiry = async || server.get::<i64>(&format!("PEXPIRETIME {key}")).await;
    let before = expiry().await;
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    store.renew(&successor).await;
    assert!(expiry().await > before);

    server.run(&format!("SET {key} theirs")).await;
    assert_eq!(store.renew(&successor).await, [Ok(State::Revoked)]);
    assert_eq!(apply(&store, Op::Withdraw(holder)).await, Ok(State::Revoked));
}

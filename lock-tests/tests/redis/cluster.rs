//! Slots, migration and failover in a Cluster.

use std::collections::HashSet;

use futures_util::future::join_all;
use lock_core::store::{Moment, Wake};
use lock_tests::Harness;
use lock_tests::servers::redis::{Cluster, NODE_TIMEOUT, RIGHTS, Server, cluster, image};
use lock_tests::servers::{Setup, free_port};

use crate::*;

/// For tests that disturb nobody.
static CLUSTER: Shared<Cluster> = Shared::new(|| Box::pin(cluster()));

mod conformance {
    lock_tests::conformance!(super::CLUSTER.get().await);
}

#[tokio::test]
async fn names_with_braces_queue_like_any_other() {
    let setup = CLUSTER.get().await;
    let locks = connect(&setup.url(), "prefix=braces").await;
    for name in ["{", "}", "{}", "}{", "{}{a}", "a}b", "{a}", "{a}b", "{{a}}", "{a"] {
        let guard = locks.lock(name).await.unwrap();
        let waiter = tokio::spawn(locks.lock(name).into_future());
        waiters(&locks, name, 1).await;
        guard.release().await.unwrap();
        soon(waiter).await.unwrap().unwrap().release().await.unwrap();
    }
    assert_eq!(setup.stored(locks.config()).await, 0);
}

#[tokio::test]
async fn plain_url_for_a_cluster_node_is_refused() {
    let setup = CLUSTER.get().await;
    for node in &setup.nodes {
        let error = try_connect(&node.url(), "").await.unwrap_err();
        assert!(error.to_string().contains("redis+cluster://"), "{error}");
    }
}

#[tokio::test]
async fn user_who_cannot_read_the_node_timeout_is_told_to_give_it() {
    let setup = CLUSTER.get().await;
    for node in &setup.nodes {
        node.run(&format!(
            "ACL SETUSER app on >pw ~acl:lock:* ~acl:fencelock:* {RIGHTS} +cluster|slots +asking"
        ))
        .await;
    }
    for (options, has_fix) in [("prefix=acl", true), ("prefix=acl&node_timeout=3s", false)] {
        let locks = connect(&setup.url().replace("://", "://app:pw@"), options).await;
        locks.lock_all(["a", "b", "c", "d"]).await.unwrap().release().await.unwrap();
        let findings = locks.diagnose().await.unwrap();
        let replication = findings.iter().find(|finding| finding.topic == "replication").unwrap();
        assert_eq!(replication.fix.is_some(), has_fix, "{replication:?}");
    }
}

#[tokio::test]
async fn locks_stay_held_and_in_order_while_their_slots_migrate() {
    let setup = cluster().await;
    let (locks, rival) = (connect(&setup.url(), "").await, connect(&setup.url(), "").await);

    // This migration stalls at each step for longer than a lease.
    let (alone, brief) = (locks.lock("{m}a").await.unwrap(), locks.lock("{m}b").await.unwrap());
    let (slot, from) = setup.locate("lock:{m}a").await;
    let to = (from + 1) % 3;
    setup.begin_migration(slot, from, to).await;
    outlives_its_lease(&alone).await;
    assert!(setup.move_keys(slot, from, to).await);
    outlives_its_lease(&alone).await;
    brief.release().await.unwrap();
    assert!(matches!(rival.try_lock("{m}a").await, Err(Error::Unavailable { .. })));
    setup.end_migration(slot, from, to).await;
    let resumed =
        eventually("the slot's pause ends", || async { rival.try_lock("{m}a").await.ok() });
    assert!(resumed.await.is_none());
    assert!(rival.try_lock("{m}b").await.unwrap().is_some());

    let waiter = tokio::spawn(rival.lock("{m}a").into_future());
    waiters(&locks, "{m}a", 1).await;
    setup.begin_migration(slot, to, from).await;
    setup.end_migration(slot, to, from).await;
    outlives_its_lease(&alone).await;
    let token = alone.token();
    alone.release().await.unwrap();
    assert!(soon(waiter).await.unwrap().unwrap().token() > token);
}

#[tokio::test]
async fn first_use_of_a_slot_does_not_pause_even_if_clients_race() {
    let setup = CLUSTER.get().await;
    let clients = join_all((0..4).map(|_| connect_slots(&setup))).await;
    for name in (0..100).map(|name| name.to_string()) {
        let tries =
            join_all(clients.iter().map(|it| it.try_lock(&name).shared().into_future())).await;
        assert!(tries.iter().all(|tried| matches!(tried, Ok(Some(_)))), "{tries:?}");
    }

    async fn connect_slots(setup: &Cluster) -> Locks {
        connect(&setup.url(), "prefix=slots").await
    }
}

#[tokio::test]
async fn relaxed_clients_leave_the_nodes_records_alone() {
    let setup = CLUSTER.get().await;
    let locks = connect(&setup.url(), "prefix=calm&safety=relaxed").await;
    let primary = setup.shard(0).await.0;
    let key = primary.get::<Vec<String>>("KEYS calm:*:node").await.remove(0);
    let before: String = primary.get(&format!("HGET {key} epoch")).await;
    for name in 0..50 {
        locks.lock(name.to_string()).await.unwrap().release().await.unwrap();
    }
    assert_eq!(primary.get::<String>(&format!("HGET {key} epoch")).await, before);
}

#[tokio::test]
async fn loss_of_a_slot_s_keys_or_a_node_s_gives_no_second_holder() {
    let setup = cluster().await;
    let (slot, shard) = setup.locate("lock:a").await;
    let primary = setup.shard(shard).await.0;
    for flushes in [false, true] {
        let old = connect(&setup.url(), "").await.lock("a").await.unwrap();
        let keys: Vec<String> = primary.get(&format!("CLUSTER GETKEYSINSLOT {slot} 10")).await;
        primary
            .run(&if flushes { "FLUSHALL".into() } else { format!("DEL {}", keys.join(" ")) })
            .await;
        succeed(&Locks::new(store(&setup.url(), "")), "a", &old).await;
    }
}

#[tokio::test]
async fn slot_that_leaves_a_node_with_a_lost_grant_gives_no_second_holder() {
    let setup = cluster().await;
    let options = "max_lease=6s";
    let old = connect(&setup.url(), options).await.lock("a").await.unwrap();
    let (slot, from) = setup.locate("lock:a").await;
    setup.shard(from).await.0.run("FLUSHALL").await;
    setup.begin_migration(slot, from, (from + 1) % 3).await;
    setup.end_migration(slot, from, (from + 1) % 3).await;
    assert!(old.is_held(), "the migration was too slow to show anything");
    succeed(&Locks::new(store(&setup.url(), options)), "a", &old).await;
}

#[tokio::test]
async fn cluster_that_evicts_any_key_is_refused_and_one_shard_is_reported() {
    let server =
        Server::new(image(1), &format!("cluster-enabled yes\ncluster-port {}", free_port())).await;
    server.run("CLUSTER ADDSLOTSRANGE 0 16383").await;
    server.run("CONFIG SET maxmemory 100mb maxmemory-policy allkeys-lru").await;
    let url = server.url().replace("redis", "redis+cluster");
    let refusal = || async {
        if let Err(Error::Config(cause)) = try_connect(&url, "").await { Some(cause) } else { None }
    };
    assert!(eventually("it is refused", refusal).await.contains("volatile-lru"));
    server.run("CONFIG SET maxmemory-policy volatile-lru").await;
    let locks = connect(&url, "").await;
    assert!(locks.lock("a").await.unwrap().is_held());
    assert_eq!(faults(&locks).await, [""; 0]);

    let replica = Server::new(image(1), "").await;
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", server.port())).await;
    eventually("check reports it", || async {
        (faults(&locks).await == ["replication"]).then_some(())
    })
    .await;
}

#[tokio::test]
async fn promotion_pauses_its_shard_for_the_node_timeout_too_and_spares_the_others() {
    let setup = cluster().await;
    let locks = connect(&setup.url(), "").await;
    let (_, shard) = setup.locate("lock:a").await;
    assert_ne!(setup.locate("lock:c").await.1, shard);
    let (old, spared) = (locks.lock("a").await.unwrap(), locks.lock("c").await.unwrap());
    let (primary, replica) = setup.shard(shard).await;
    primary.pause().await;
    soon(old.lost()).await;
    outlives_its_lease(&spared).await;

    let promoted = || async { replica.info("role").await.filter(|role| role == "master") };
    eventually("the others elect the replica", promoted).await;
    let before = tokio::time::Instant::now();
    // Under this prefix nobody has met the new primary yet.
    succeed(&Locks::new(store(&setup.url(), "prefix=new")), "{lock:a}", &old).await;
    assert!(before.elapsed() >= LEASE + NODE_TIMEOUT - Duration::from_millis(1));
    let mut token = succeed(&locks, "a", &old).await;
    assert!(spared.is_held());
    primary.unpause().await;
    setup.settled().await;

    for fault in setup.faults() {
        setup.strike(fault).await;
        let guard = eventually(fault, || async { locks.try_lock("a").await.ok()? }).await;
        assert!(guard.token() > token, "{fault}");
        token = guard.token();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn shard_that_hangs_costs_the_others_no_lock_and_no_try() {
    let setup = cluster().await;
    let locks = connect(&setup.url(), "max_lease=10s").await;
    let mut guards = Vec::new();
    for thousand in 0..10 {
        let names = (0..1000).map(|name| (thousand * 1000 + name).to_string());
        let lock = async |name: String| (format!("lock:{name}"), locks.lock(name).await.unwrap());
        guards.extend(join_all(names.map(lock)).await);
    }
    let (primary, replica) = setup.shard(0).await;
    let on_shard: HashSet<String> = primary.get("KEYS lock:*").await;
    let (doomed, healthy): (Vec<_>, Vec<_>) =
        guards.iter().partition(|(key, _)| on_shard.contains(key));
    assert!(doomed.len() > 3000 && healthy.len() > 6000);
    tokio::join!(primary.pause(), replica.pause());
    let hung = Moment::now();

    // The hash tag puts a new name in the slot of `key`.
    let try_beside = |key: &str| locks.try_lock(format!("{{{key}}}{}", fastrand::u64(..)));
    let mut tries = healthy.iter().zip(doomed.iter().cycle()).cycle();
    while Moment::now() < hung + locks.config().lease() {
        let ((healthy, _), (doomed, _)) = tries.next().unwrap();
        tokio::spawn(try_beside(doomed).into_future());
        try_beside(healthy).await.unwrap().unwrap().release().await.unwrap();
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(healthy.iter().filter(|(_, guard)| !guard.is_held()).count(), 0);
    assert_eq!(doomed.iter().filter(|(_, guard)| guard.is_held()).count(), 0);
    // A client that starts now gets past the shard too.
    assert!(connect(&setup.url(), "").await.try_lock(&healthy[0].0[5..]).await.unwrap().is_none());
}

#[tokio::test]
async fn dead_shard_fails_only_its_own_names() {
    let setup = cluster().await;
    let mut shards = Vec::new();
    for name in ["a", "b", "c", "d", "e", "f"] {
        shards.push((setup.locate(&format!("lock:{name}")).await.1, name));
    }
    // The URL names the primary of shard 0.
    let on_shard_0 = |wanted| shards.iter().find(|(shard, _)| (*shard == 0) == wanted).unwrap().1;
    let (dead, healthy) = (on_shard_0(true), on_shard_0(false));
    let (primary, replica) = setup.shard(0).await;
    tokio::join!(primary.kill(), replica.kill());

    // The first use comes before the long lease, which would lengthen its pause.
    connect(&setup.url(), "").await;
    // No renewal comes in time to stand in for a wake-up.
    let options = "lease=1h&max_lease=1h&safety=relaxed";
    let (locks, waiting) = (connect(&setup.url(), options).await, store(&setup.url(), options));
    let guard = locks.lock(healthy).await.unwrap();
    let waiter = claim(healthy, Mode::Exclusive);
    let joined = apply(&waiting, Op::Join(waiter.clone())).await;
    assert!(matches!(joined, Ok(State::Waiting { .. })), "{joined:?}");
    let refused = locks.try_lock(dead).await;
    assert!(matches!(refused, Err(Error::Unavailable { .. })), "{refused:?}");
    guard.release().await.unwrap();
    assert_eq!(soon(waiting.changed()).await, Wake::Claims(vec![waiter.id]));

    let ops = [Op::Try(claim(dead, Mode::Exclusive)), Op::Check(waiter)];
    let answers = waiting.apply(&ops).await;
    assert!(matches!(answers[..], [Err(_), Ok(State::Held { .. })]), "{answers:?}");
    assert!(connect(&setup.url(), "").await.try_lock(healthy).await.unwrap().is_none());
}

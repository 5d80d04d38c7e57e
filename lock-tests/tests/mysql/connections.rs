//! How many connections a client has, and what it does when the server takes no more.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use lock_core::DistributedLock;
use lock_core::store::{Op, StoreError};
use lock_tests::servers::mysql::{Flavor, PASSWORD, Server, run, url};
use lock_tests::servers::{Proxy, eventually};
use sqlx::{Connection, MySqlConnection};
use tokio::time::{sleep, timeout};

use crate::client::{Client, Database, STEADY, claim, is_held};

on_both!(
    a_lone_waiter_and_holder_needs_one_connection,
    a_slow_request_makes_no_other_call_open_a_connection,
    a_stuck_batch_costs_no_holder_its_lock,
    a_join_that_was_given_up_does_not_arrive_after_its_withdrawal,
    connect_keeps_a_good_connection_and_replaces_a_closed_one,
    a_renewal_reconnects_when_the_server_has_closed_its_connection,
    an_idle_connection_outlasts_a_lease,
    a_crowd_of_inspections_shares_a_few_connections,
    a_renewal_goes_first_on_the_only_connection_that_a_user_may_have,
    a_lock_wait_timeout_does_not_cost_the_connection,
);

/// A client that has not connected yet, behind a proxy that counts its connections.
async fn counted_client(db: &Database, options: &str) -> (Proxy, Client) {
    let proxy = Proxy::start(db.server.container.port()).await;
    let client = Client::new(&url("app", proxy.port(), &db.name), options);
    (proxy, client)
}

async fn a_lone_waiter_and_holder_needs_one_connection(db: Database) {
    let other = db.client(STEADY).await;
    let (ahead, _) = other.hold("n").await;
    let (proxy, client) = counted_client(&db, "lease=4s&safety=relaxed").await;
    // Each request now takes long enough for polls, renewals and sweeps to overlap.
    proxy.delay(Duration::from_millis(20));
    let locks = client.into_locks();
    let expiry = "SELECT IFNULL(MIN(TIMESTAMPDIFF(MICROSECOND, '2001-01-01', expires_at)), 0) \
        FROM fencelock_claims WHERE name = 'n'";
    let next_renewal = async || {
        let before = db.number(expiry).await;
        eventually("it renews", || async { (db.number(expiry).await > before).then_some(()) }).await
    };
    let release = async {
        let has_joined = || async { other.inspect("n").await.ok()?.waiters.pop() };
        eventually("the client waits", has_joined).await;
        next_renewal().await;
        other.ask(Op::Withdraw(ahead)).await.unwrap();
    };
    let (ready, guard, ()) = tokio::join!(locks.ready(), locks.lock("n"), release);
    ready.unwrap();
    next_renewal().await;
    guard.unwrap().release().await.unwrap();
    locks.close().await.unwrap();
    assert_eq!(proxy.accepted(), 1);
}

async fn a_slow_request_makes_no_other_call_open_a_connection(db: Database) {
    let (proxy, client) = counted_client(&db, STEADY).await;
    let held = [client.hold("held").await.0];
    db.sql("CREATE TRIGGER slow AFTER INSERT ON fencelock_claims FOR EACH ROW DO SLEEP(1.5)").await;
    let join = [Op::Join(claim("n"))];
    let (joined, renewed, ready, swept) = tokio::join!(
        biased;
        client.apply(&join), client.renew(&held), client.connect(), client.sweep()
    );
    assert!(joined.iter().chain(&renewed).all(is_held), "{joined:?}, {renewed:?}");
    assert_eq!((ready, swept, proxy.accepted()), (Ok(()), Ok(()), 1));
}

async fn a_stuck_batch_costs_no_holder_its_lock(db: Database) {
    let locks = db.client("lease=2s&safety=relaxed").await.into_locks();
    let guard = locks.lock("held").await.unwrap();
    let mut frozen = db.admin().await;
    run(&mut frozen, "BEGIN; SELECT * FROM fencelock_stripes FOR UPDATE").await;
    // The try keeps the client's only connection for 2 s, which is longer than the holder can wait.
    assert!(locks.try_lock("n").await.is_err());
    assert!(guard.is_held());
}

async fn a_join_that_was_given_up_does_not_arrive_after_its_withdrawal(db: Database) {
    let client = db.client(STEADY).await;
    let claims: Vec<_> = (0..100).map(|n| claim(&format!("n{n}"))).collect();
    let ops = |op: fn(_) -> Op| claims.iter().cloned().map(op).collect::<Vec<_>>();
    // The joins wait for two stripes in turn, so that neither wait reaches the server's limit.
    let (mut first, mut second) = (db.admin().await, db.admin().await);
    run(&mut first, "BEGIN; SELECT * FROM fencelock_stripes WHERE stripe = 3 FOR UPDATE").await;
    run(&mut second, "BEGIN; SELECT * FROM fencelock_stripes WHERE stripe = 9 FOR UPDATE").await;
    let joins = ops(Op::Join);
    let (joined, _) =
        tokio::join!(timeout(Duration::from_millis(2500), client.apply(&joins)), async {
            sleep(Duration::from_millis(1500)).await;
            run(&mut first, "COMMIT").await
        });
    assert!(
        joined.is_err() || joined.unwrap().iter().all(Result::is_err),
        "the joins did not wait"
    );
    assert!(client.apply(&ops(Op::Withdraw)).await.iter().all(Result::is_ok));

    // Locking every stripe waits for the joins' transaction to end.
    run(&mut second, "COMMIT; BEGIN; SELECT * FROM fencelock_stripes FOR UPDATE; COMMIT").await;
    assert_eq!(db.number("SELECT COUNT(*) FROM fencelock_claims WHERE name LIKE 'n%'").await, 0);
}

async fn connect_keeps_a_good_connection_and_replaces_a_closed_one(db: Database) {
    let (proxy, client) = counted_client(&db, STEADY).await;
    for _ in 0..2 {
        client.connect().await.unwrap();
    }
    assert_eq!(proxy.accepted(), 1);
    db.kill_connections("app").await;
    client.connect().await.unwrap();
    assert_eq!(proxy.accepted(), 2);
}

async fn a_renewal_reconnects_when_the_server_has_closed_its_connection(db: Database) {
    let client = db.client(STEADY).await;
    let (held, _) = client.hold("n").await;
    db.kill_connections("app").await;
    assert!(is_held(&client.extend(&held).await));
}

async fn an_idle_connection_outlasts_a_lease(db: Database) {
    let (proxy, client) = counted_client(&db, "lease=1s&safety=relaxed").await;
    client.hold("n").await;
    sleep(Duration::from_millis(2500)).await;
    client.inspect("n").await.unwrap();
    assert_eq!(proxy.accepted(), 1);
}

async fn a_crowd_of_inspections_shares_a_few_connections(db: Database) {
    let (proxy, client) = counted_client(&db, STEADY).await;
    let locks = client.into_locks();
    try_join_all((0..50).map(|_| locks.inspect("n"))).await.unwrap();
    assert!(proxy.accepted() <= 4, "{} connections", proxy.accepted());
}

async fn a_renewal_goes_first_on_the_only_connection_that_a_user_may_have(db: Database) {
    let (name, port) = (&db.name, db.server.container.port());
    db.sql(&format!(
        "CREATE USER {name}@localhost IDENTIFIED BY '{PASSWORD}' WITH MAX_USER_CONNECTIONS 1; \
         GRANT ALL ON {name}.* TO {name}@localhost"
    ))
    .await;
    let client = Client::connect(&url(name, port, name), STEADY).await;
    let refusal = Client::new(&url(name, port, name), STEADY).connect().await;
    assert!(matches!(refusal, Err(StoreError::Overloaded(_))), "{refusal:?}");
    let held = [client.hold("held").await.0];
    db.sql("CREATE TRIGGER slow AFTER INSERT ON fencelock_claims FOR EACH ROW DO SLEEP(0.2)").await;

    // The first join takes the connection, and the other two ask for it before the renewal does.
    let join = async |name: &str| client.apply(&[Op::Join(claim(name))]).await.remove(0);
    let (joined, renewed) =
        tokio::join!(biased; join_all(["a", "b", "c"].map(join)), client.renew(&held));
    assert!(joined.iter().chain(&renewed).all(is_held), "{joined:?}, {renewed:?}");
    let written_earlier = "SELECT COUNT(*) FROM fencelock_claims \
        WHERE expires_at < (SELECT expires_at FROM fencelock_claims WHERE name = 'held')";
    assert_eq!(db.number(written_earlier).await, 1);
}

async fn a_lock_wait_timeout_does_not_cost_the_connection(db: Database) {
    let (proxy, client) = counted_client(&db, STEADY).await;
    let held = [client.hold("held").await.0];
    let mut frozen = db.admin().await;
    run(&mut frozen, "BEGIN; SELECT * FROM fencelock_stripes FOR UPDATE").await;
    let stuck = client.apply(&[Op::Join(claim("n"))]).await;
    assert!(matches!(stuck[0], Err(StoreError::Unavailable(_))), "{stuck:?}");
    assert!(is_held(&client.renew(&held).await[0]));
    assert_eq!(proxy.accepted(), 1);
}

#[tokio::test]
async fn a_full_mysql_keeps_its_holders_and_is_waited_for() {
    full_server(Flavor::MySql).await;
}

#[tokio::test]
async fn a_full_mariadb_keeps_its_holders_and_is_waited_for() {
    full_server(Flavor::MariaDb).await;
}

async fn full_server(flavor: Flavor) {
    const OPTIONS: &str = "lease=2s&safety=relaxed";
    let server = Server::start(flavor, &["--max-connections=10"], None).await;
    let connected = Client::connect(&server.url(), OPTIONS).await.into_locks();
    let mut others = Vec::new();
    while let Ok(connection) = MySqlConnection::connect(&server.url()).await {
        others.push(connection);
    }
    let newcomer = Client::new(&server.url(), OPTIONS);
    let refusal = newcomer.connect().await;
    let names_the_fix =
        matches!(&refusal, Err(StoreError::Overloaded(why)) if why.contains("max_connections"));
    assert!(names_the_fix, "{refusal:?}");

    // For over a lease, a client with one connection has more calls than that, and the newcomer waits.
    let guard = connected.lock("held").await.unwrap();
    let end = Instant::now() + Duration::from_secs(3);
    let work = async |task: u32| {
        while Instant::now() < end {
            connected.lock(task.to_string()).await?.release().await?;
            connected.inspect("held").await?;
        }
        Ok::<_, lock_core::Error>(())
    };
    let make_room = async {
        try_join_all((0..20).map(work)).await.unwrap();
        assert!(guard.is_held());
        drop(others);
    };
    let newcomer = newcomer.into_locks();
    let (late, ()) = tokio::join!(newcomer.lock("free"), make_room);
    late.unwrap().release().await.unwrap();
}

//! A server that may have forgotten grants.

use lock_core::DistributedLock;
use lock_core::store::{Op, State, StoreError};
use lock_tests::Harness;
use lock_tests::servers::mysql::{Flavor, Replicated, Server, stored};
use lock_tests::servers::{Setup, eventually};
use sqlx::Row;

use crate::client::{BRIEF, Client, Database, PAUSE, STEADY, claim, is_held, is_paused};

on_both!(
    the_first_use_of_a_long_running_server_does_not_wait,
    dropped_tables_count_as_lost_data,
    a_loss_that_another_client_records_stops_new_grants_and_no_told_holder,
    a_store_that_has_gone_back_records_no_grant_behind_its_holder,
    a_release_on_an_outdated_connection_grants_nobody,
    a_large_batch_on_an_outdated_connection_is_not_granted,
    extra_stripes_are_named_and_are_no_loss
);

async fn the_first_use_of_a_long_running_server_does_not_wait(db: Database) {
    Client::connect(&db.server.url(), BRIEF).await;
    assert_eq!(Client::new(&db.url(), BRIEF).connect().await, Ok(()));
}

async fn dropped_tables_count_as_lost_data(db: Database) {
    let all = "DROP TABLE fencelock_claims, fencelock_stamps, fencelock_stripes, fencelock_marker";
    let client = db.client(BRIEF).await;
    let mut last = client.hold("n").await.1;
    for loss in ["DROP TABLE fencelock_claims", "TRUNCATE fencelock_stripes", all] {
        let before = db.number("SELECT since FROM fencelock_marker").await;
        db.sql(loss).await;
        let token = client.hold_eventually("n").await;
        let since = db.number("SELECT since FROM fencelock_marker WHERE after_loss").await;
        // Both are the store's time in microseconds.
        assert!(since > before && i64::from(token) >= since + 2_000_000, "{loss}");
        assert!(token > std::mem::replace(&mut last, token));
    }
}

/// Does what a client of the last release does when it notices a loss.
async fn record_loss(db: &Database) {
    let now = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))";
    db.sql(&format!("UPDATE fencelock_marker SET since = {now}, after_loss = TRUE")).await;
}

async fn a_loss_that_another_client_records_stops_new_grants_and_no_told_holder(db: Database) {
    let client = db.client(PAUSE).await;
    let (first, _) = client.hold("n").await;
    let second = client.wait("n").await;
    assert!(is_held(&client.apply(&[Op::Withdraw(first), Op::Check(second.clone())]).await[1]));
    record_loss(&db).await;
    assert!(is_paused(&client.ask(Op::Try(claim("free"))).await));
    assert!(is_held(&client.extend(&second).await));
}

async fn a_store_that_has_gone_back_records_no_grant_behind_its_holder(db: Database) {
    let client = db.client(PAUSE).await;
    let (first, _) = client.hold("n").await;
    let second = client.wait("n").await;
    db.sql("CREATE TABLE earlier SELECT * FROM fencelock_claims").await;
    assert!(is_held(&client.apply(&[Op::Withdraw(first), Op::Check(second.clone())]).await[1]));
    db.sql("REPLACE fencelock_claims SELECT * FROM earlier").await;
    record_loss(&db).await;
    assert!(is_paused(&client.ask(Op::Try(claim("free"))).await));
    let state = client.extend(&second).await;
    assert!(matches!(state, Ok(State::Polling { .. })), "{state:?}");
}

async fn a_release_on_an_outdated_connection_grants_nobody(db: Database) {
    let client = db.client(PAUSE).await;
    let (first, _) = client.hold("n").await;
    let second = client.wait("n").await;
    record_loss(&db).await;
    assert_eq!(client.ask(Op::Withdraw(first)).await, Ok(State::Withdrawn));
    assert!(is_paused(&client.ask(Op::Check(second)).await));
}

async fn a_large_batch_on_an_outdated_connection_is_not_granted(db: Database) {
    let client = db.client(PAUSE).await;
    record_loss(&db).await;
    let joins: Vec<Op> = (0..100).map(|n| Op::Join(claim(&n.to_string()))).collect();
    assert!(client.apply(&joins).await.iter().all(Result::is_err));
}

async fn extra_stripes_are_named_and_are_no_loss(db: Database) {
    db.client(STEADY).await;
    db.sql("INSERT INTO fencelock_stripes (stripe) VALUES (32)").await;
    let error = Client::new(&db.url(), STEADY).connect().await;
    assert!(matches!(&error, Err(StoreError::Unfit(fix)) if fix.contains("33 rows")), "{error:?}");
    assert_eq!(db.number("SELECT COUNT(*) FROM fencelock_marker WHERE after_loss").await, 0);
}

#[tokio::test]
async fn a_crash_that_loses_commits_gives_no_second_holder() {
    let server =
        Server::start(Flavor::MariaDb, &["--innodb-flush-log-at-timeout=2700"], None).await;
    let relaxed = Client::connect(&server.url(), &format!("{PAUSE}&safety=relaxed")).await;
    // The server may flush of its own accord, so crash it until it has lost a grant.
    let lose = || async {
        server.sql("SET GLOBAL innodb_flush_log_at_trx_commit = 0").await;
        let findings = relaxed.diagnose().await.ok()?;
        let faults: Vec<_> = findings.iter().filter(|finding| finding.fix.is_some()).collect();
        assert!(matches!(faults[..], [fault] if fault.topic == "durability"), "{findings:?}");
        let name = fastrand::u64(..).to_string();
        let (held, token) = relaxed.hold(&name).await;
        server.restart().await;
        (relaxed.extend(&held).await == Ok(State::Gone)).then_some((name, token))
    };
    let (name, lost) = eventually("a commit is lost", lose).await;
    // The marker has survived, and the setting is back at its default. Only the uptime tells.
    assert_eq!(
        server.sql("SELECT 1 FROM locks.fencelock_marker WHERE NOT after_loss").await.len(),
        1
    );
    let strict = Client::new(&server.url(), PAUSE);
    assert!(is_paused(&strict.connect().await));
    assert!(is_paused(&strict.ask(Op::Try(claim(&name))).await));
    assert!(strict.hold_eventually(&name).await > lost);
}

#[tokio::test]
async fn a_promoted_mysql_replica_pauses_grants_and_keeps_known_holders() {
    promotion(Flavor::MySql).await;
}

#[tokio::test]
async fn a_promoted_mariadb_replica_pauses_grants_and_keeps_known_holders() {
    promotion(Flavor::MariaDb).await;
}

async fn promotion(flavor: Flavor) {
    let pair = Replicated::start(flavor).await;
    let client = Client::connect(&pair.url(), PAUSE).await;
    let ((kept, _), (ahead, _)) = (client.hold("kept").await, client.hold("queued").await);
    let waiter = client.wait("queued").await;
    // Only the promotion may explain the pause, and not the replica's own start.
    let is_old = || async {
        for claim in [&kept, &ahead, &waiter] {
            client.extend(claim).await.unwrap();
        }
        let uptime = pair.replica().sql("SHOW GLOBAL STATUS LIKE 'Uptime'").await;
        (uptime[0].get_unchecked::<u64, _>(1) > 11).then_some(())
    };
    eventually("the replica is older than the pause", is_old).await;
    pair.catch_up().await;
    pair.stop_replication().await;
    let (forgotten, lost) = client.hold("forgotten").await;
    pair.swap(false).await;

    assert!(is_paused(&Client::new(&pair.url(), PAUSE).connect().await));
    for op in [Op::Try, Op::Join] {
        assert!(is_paused(&client.ask(op(claim("forgotten"))).await));
    }
    assert_eq!(stored(&pair.url(), client.config()).await, 3);
    assert_eq!(client.extend(&forgotten).await, Ok(State::Gone));
    assert!(is_held(&client.extend(&kept).await));
    assert!(matches!(client.extend(&waiter).await, Ok(State::Polling { .. })));
    assert_eq!(client.ask(Op::Withdraw(ahead)).await, Ok(State::Withdrawn));
    assert!(is_paused(&client.ask(Op::Check(waiter.clone())).await));
    assert!(matches!(client.extend(&waiter).await, Ok(State::Polling { .. })));
    Client::connect(&pair.url(), STEADY).await.hold("relaxed").await;

    eventually("the waiter is granted", || async {
        is_held(&client.extend(&waiter).await).then_some(())
    })
    .await;
    assert!(client.hold("forgotten").await.1 > lost);
}

#[tokio::test]
async fn a_connection_that_outlives_its_servers_reign_grants_nothing() {
    let pair = Replicated::start(Flavor::MariaDb).await;
    let root = format!("mysql://root@127.0.0.1:{}/locks", pair.primary().container.port());
    let client = Client::connect(&root, STEADY).await;
    let (held, _) = client.hold("n").await;
    let observer = Client::connect(&root, STEADY).await;
    pair.strike("switchover").await;
    assert!(observer.inspect("n").await.is_err());
    // The server lets root write even now.
    let answers = [client.renew(&[held]).await.remove(0).map(drop), client.connect().await];
    for answer in answers {
        assert!(
            matches!(&answer, Err(StoreError::Unavailable(why)) if why.contains("read-only")),
            "{answer:?}"
        );
    }
}

#[tokio::test]
async fn a_failover_and_back_that_left_no_trace_is_told_by_a_client_that_saw_it() {
    let pair = Replicated::start(Flavor::MariaDb).await;
    let witness = Client::connect(&pair.url(), STEADY).await;
    pair.strike("failover").await;
    pair.catch_up().await;
    pair.stop_replication().await;
    witness.hold("n").await;
    pair.swap(true).await;

    witness.hold("other").await;
    assert_eq!(
        pair.primary().sql("SELECT 1 FROM locks.fencelock_marker WHERE after_loss").await.len(),
        1
    );
}

#[tokio::test]
async fn a_promotion_is_seen_where_statements_replicate_as_text() {
    let pair = Replicated::start(Flavor::MySql).await;
    let as_text = "SET GLOBAL binlog_format = 'STATEMENT'";
    pair.primary().sql(as_text).await;
    pair.primary().sql("DELETE FROM locks.fencelock_marker").await;
    Client::connect(&pair.url(), STEADY).await;
    for marker in ["a first marker", "one that records a loss"] {
        pair.catch_up().await;
        pair.stop_replication().await;
        pair.replica().sql(as_text).await;
        let before = pair.replica().sql("SELECT since FROM locks.fencelock_marker").await;
        let before: i64 = before[0].get_unchecked(0);
        pair.swap(false).await;
        Client::connect(&pair.url(), STEADY).await;
        let loss =
            format!("SELECT 1 FROM locks.fencelock_marker WHERE after_loss AND since > {before}");
        assert_eq!(pair.primary().sql(&loss).await.len(), 1, "{marker}");
    }
}

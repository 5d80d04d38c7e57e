//! The epoch record: erased and restored tables, and the settings that clients agree on.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::store::{Op, State, StoreError};
use lock_core::{DistributedLock, Error};
use lock_tests::Harness;
use lock_tests::servers::mysql::{DDL, Flavor, PASSWORD, Replicated, Server, url};
use lock_tests::servers::{Proxy, eventually};
use tokio::time::sleep;

use crate::client::{BRIEF, Client, Database, PAUSE, STEADY, claim, is_held, is_paused};
use crate::proxy::SessionProxy;

on_both!(
    erased_claims_pause_a_new_client_and_a_running_one,
    a_restored_dump_pauses_a_new_client_and_a_running_one,
    tokens_that_are_ahead_of_the_clock_do_not_fall_after_a_restored_dump,
    a_table_that_is_missing_for_a_moment_is_not_created,
    clients_that_create_the_tables_together_do_not_pause,
    a_new_prefix_pauses_only_as_long_as_the_others,
    tables_that_no_client_has_marked_pause_once,
    a_pause_withholds_a_stored_grant_and_lets_waiters_renew,
    the_store_is_checked_again_within_a_lease,
    a_changed_record_costs_no_request_and_no_connection,
    the_longest_lease_outlives_the_claims,
    one_token_offset_wins_and_outlives_the_claims,
);

const LONG_LEASE: &str = "lease=30s&max_lease=30s&safety=relaxed";
const MARKER: &str = "SELECT since FROM fencelock_marker";

/// Returns once a table that is created now has a later time than those that exist.
async fn next_second() {
    sleep(Duration::from_millis(1100)).await;
}

async fn is_refused(client: &Client) -> bool {
    is_paused(&client.ask(Op::Join(claim("n"))).await)
}

async fn erased_claims_pause_a_new_client_and_a_running_one(db: Database) {
    let erasures = [
        "TRUNCATE fencelock_claims",
        "DELETE FROM fencelock_claims",
        "DELETE FROM fencelock_claims WHERE prefix = ''",
        "DELETE FROM fencelock_claims WHERE prefix = ''; DELETE FROM fencelock_stamps WHERE prefix = ''",
        "DROP TABLE fencelock_claims, fencelock_marker",
        "TRUNCATE fencelock_claims; TRUNCATE fencelock_marker; TRUNCATE fencelock_stamps",
    ];
    for (erasure, is_new) in erasures.iter().flat_map(|sql| [(sql, true), (sql, false)]) {
        let db = Database::new(db.server.flavor).await;
        let running = db.client(PAUSE).await;
        db.client(PAUSE).await.hold("n").await;
        db.sql(erasure).await;
        let client = if is_new { Client::new(&db.url(), PAUSE) } else { running };
        assert!(is_refused(&client).await, "{erasure}, new client: {is_new}");
    }
}

/// The user has the fewest rights, and the server's cached statistics are of the earlier table.
async fn a_restored_dump_pauses_a_new_client_and_a_running_one(db: Database) {
    // A client that has made many requests asks about the table with a prepared statement.
    for (is_new, requests) in [(true, 0), (false, 0), (false, 20)] {
        let db = Database::new(db.server.flavor).await;
        let (name, holder) = (&db.name, db.client(PAUSE).await);
        db.sql(&format!("CREATE USER {name}@localhost IDENTIFIED BY '{PASSWORD}'")).await;
        for table in ["claims", "stamps", "stripes", "marker"] {
            let rights = "SELECT, INSERT, UPDATE, DELETE";
            db.sql(&format!("GRANT {rights} ON fencelock_{table} TO {name}@localhost")).await;
        }
        db.sql("ANALYZE TABLE fencelock_claims; SHOW TABLE STATUS").await;
        let (kept, _) = holder.hold("kept").await;
        tokio::join!(db.server.dump(name), next_second());
        let (lost, _) = holder.hold("n").await;
        let url = url(name, db.server.container.port(), name);
        let running = Client::connect(&url, PAUSE).await;
        for _ in 0..requests {
            assert_eq!(running.ask(Op::Try(claim("n"))).await, Ok(State::Busy));
        }
        db.server.restore(name).await;

        let client = if is_new { Client::new(&url, PAUSE) } else { running };
        assert!(is_refused(&client).await, "new client: {is_new}, requests: {requests}");
        assert!(is_held(&holder.extend(&kept).await));
        assert_eq!(holder.extend(&lost).await, Ok(State::Gone));
    }
}

async fn tokens_that_are_ahead_of_the_clock_do_not_fall_after_a_restored_dump(db: Database) {
    let client = db.client(STEADY).await;
    db.sql("UPDATE fencelock_stripes SET token = 9000000000000000000").await;
    tokio::join!(db.server.dump(&db.name), next_second());
    let (_, lost) = client.hold("n").await;
    db.server.restore(&db.name).await;
    assert!(db.client(STEADY).await.hold("n").await.1 > lost);
}

/// A dump drops each table before it creates it, and stops if the table is back by then.
async fn a_table_that_is_missing_for_a_moment_is_not_created(db: Database) {
    let client = db.client(STEADY).await;
    let restore = "RENAME TABLE fencelock_claims TO away; DO SLEEP(0.2); \
        RENAME TABLE away TO fencelock_claims";
    let keep_checking = async {
        loop {
            let _ = client.connect().await;
        }
    };
    tokio::select! {
        () = db.sql(restore) => {}
        () = keep_checking => {}
    }
}

async fn clients_that_create_the_tables_together_do_not_pause(db: Database) {
    Client::connect(&db.server.url(), BRIEF).await;
    let start = async |n: u64| {
        sleep(Duration::from_millis(n * n)).await;
        let client = Client::new(&db.url(), &format!("{BRIEF}&prefix=p{}", n % 3));
        client.ask(Op::Try(claim(&n.to_string()))).await
    };
    let states = join_all((0..16).map(start)).await;
    assert!(states.iter().all(is_held), "{states:?}");
}

async fn a_new_prefix_pauses_only_as_long_as_the_others(db: Database) {
    let connect = async |prefix: &str| {
        Client::new(&db.url(), &format!("{PAUSE}&prefix={prefix}")).connect().await
    };
    let first = db.client(PAUSE).await;
    assert_eq!(connect("second").await, Ok(()));
    db.sql("TRUNCATE fencelock_claims").await;
    assert!(is_paused(&first.connect().await));
    next_second().await;
    let third = connect("third").await;
    assert!(matches!(third, Err(StoreError::Paused(left)) if left.as_secs() < 9), "{third:?}");
}

/// An administrator's new tables look like those of a replica that has none of the rows yet.
async fn tables_that_no_client_has_marked_pause_once(db: Database) {
    Client::connect(&db.server.url(), PAUSE).await;
    db.sql(DDL).await;
    assert!(is_refused(&Client::new(&db.url(), PAUSE)).await);
    let since = db.number(MARKER).await;
    db.client(STEADY).await;
    assert_eq!(db.number(MARKER).await, since);
}

async fn a_pause_withholds_a_stored_grant_and_lets_waiters_renew(db: Database) {
    let client = db.client(PAUSE).await;
    let ((first, _), (second, _)) = (client.hold("a").await, client.hold("b").await);
    let (granted, next) = (client.wait("a").await, client.wait("b").await);
    client.ask(Op::Withdraw(first)).await.unwrap();
    db.sql("UPDATE fencelock_marker SET server = 'another'").await;
    assert!(is_paused(&client.ask(Op::Check(granted.clone())).await));
    assert!(is_held(&client.extend(&granted).await));

    client.ask(Op::Withdraw(second)).await.unwrap();
    let state = client.extend(&next).await;
    assert!(matches!(state, Ok(State::Polling { .. })), "{state:?}");
}

async fn the_store_is_checked_again_within_a_lease(db: Database) {
    let client = db.client("lease=1s&safety=relaxed").await;
    for sweeps in [true, false] {
        let since = db.number(MARKER).await;
        // Only a whole check reads this row.
        db.sql("DELETE FROM fencelock_claims WHERE prefix = x'ff'").await;
        next_second().await;
        match sweeps {
            true => client.sweep().await.unwrap(),
            false => drop(client.hold("n").await),
        }
        assert!(db.number(MARKER).await > since, "sweeps: {sweeps}");
    }
}

async fn a_changed_record_costs_no_request_and_no_connection(db: Database) {
    let proxy = Proxy::start(db.server.container.port()).await;
    let client = Client::connect(&url("app", proxy.port(), &db.name), LONG_LEASE).await;
    let (old, _) = client.hold("old").await;
    db.client(STEADY).await;
    let new = claim("new");
    let states = client.apply(&[Op::Withdraw(old), Op::Join(new.clone())]).await;
    assert!(states[0] == Ok(State::Withdrawn) && is_held(&states[1]), "{states:?}");
    db.client("lease=2h&max_lease=2h&safety=relaxed").await;
    assert!(is_held(&client.renew(&[new]).await[0]));
    db.client("lease=3h&max_lease=3h&safety=relaxed").await;
    assert_eq!((client.inspect("new").await.unwrap().holders.len(), proxy.accepted()), (1, 1));
}

async fn assert_waits_for_the_long_lease(url: &str) {
    let state = Client::new(url, BRIEF).ask(Op::Try(claim("n"))).await;
    assert!(matches!(state, Err(StoreError::Paused(left)) if left.as_secs() > 10), "{state:?}");
}

async fn the_longest_lease_outlives_the_claims(db: Database) {
    let short = db.client(BRIEF).await;
    db.client(LONG_LEASE).await.hold("n").await;
    assert_eq!(short.connect().await, Ok(()));
    let fixes =
        Vec::from_iter(short.diagnose().await.unwrap().into_iter().flat_map(|found| found.fix));
    assert!(matches!(&fixes[..], [fix] if fix.contains("max_lease=30s")), "{fixes:?}");
    db.sql("TRUNCATE fencelock_claims").await;
    assert_waits_for_the_long_lease(&db.url()).await;
}

async fn one_token_offset_wins_and_outlives_the_claims(db: Database) {
    let locks = |options: &str| Client::new(&db.url(), &format!("{STEADY}{options}")).into_locks();
    let without = locks("");
    drop(without.lock("before").await.unwrap());
    let offsets: [u64; 2] = [1 << 60, 1 << 61];
    let take = async |offset: u64| {
        let locks = locks(&format!("&token_offset={offset}"));
        locks.lock(offset.to_string()).await.map(|_| offset)
    };
    let winner = match &join_all(offsets.map(take)).await[..] {
        [Ok(winner), Err(Error::Config(_))] | [Err(Error::Config(_)), Ok(winner)] => *winner,
        other => panic!("{other:?}"),
    };
    let adopted = without.lock("n").await.unwrap().token();
    assert_eq!(u64::from(adopted) >> 60, winner >> 60);
    without.close().await.unwrap();
    db.sql("TRUNCATE fencelock_claims").await;
    let newcomer = locks("");
    assert!(newcomer.lock("n").await.unwrap().token() > adopted);
}

/// Long enough that a test does not end a client's pause, or make it check again, by being slow.
const SHORT_PAUSE: &str = "lease=6s&max_lease=6s";

#[tokio::test]
async fn a_mysql_restart_is_noticed_through_a_proxy_and_waits_for_the_longest_lease() {
    restart_behind_a_proxy(Flavor::MySql).await;
}

#[tokio::test]
async fn a_mariadb_restart_is_noticed_through_a_proxy_and_waits_for_the_longest_lease() {
    restart_behind_a_proxy(Flavor::MariaDb).await;
}

async fn restart_behind_a_proxy(flavor: Flavor) {
    let server = Server::start(flavor, &[], None).await;
    let proxy = SessionProxy::start(server.container.port(), |_| ()).await;
    let running = Client::connect(&proxy.url("locks"), SHORT_PAUSE).await;
    Client::connect(&server.url(), LONG_LEASE).await.hold("n").await;
    running.connect().await.unwrap();
    server.restart().await;
    proxy.move_to(server.container.port());
    assert!(is_paused(&running.ask(Op::Try(claim("free"))).await));
    assert_waits_for_the_long_lease(&server.url()).await;
}

/// Returns once both servers have run for longer than [`SHORT_PAUSE`].
async fn old_pair() -> Replicated {
    let pair = Replicated::start(Flavor::MariaDb).await;
    let is_old = async |server: &Server| {
        let uptime = "SELECT 1 FROM information_schema.global_status \
            WHERE variable_name = 'UPTIME' AND variable_value > 7";
        eventually("the server is old", || async { server.sql(uptime).await.pop() }).await
    };
    tokio::join!(is_old(pair.primary()), is_old(pair.replica()));
    pair
}

#[tokio::test]
async fn a_failover_is_noticed_through_a_proxy_that_keeps_the_connection() {
    let pair = old_pair().await;
    let proxy = SessionProxy::start(pair.primary().container.port(), |_| ()).await;
    let running = Client::connect(&proxy.url("locks"), SHORT_PAUSE).await;
    pair.catch_up().await;
    pair.stop_replication().await;
    Client::connect(&pair.url(), SHORT_PAUSE).await.hold("n").await;
    pair.swap(false).await;
    proxy.move_to(pair.primary().container.port());
    assert!(is_refused(&running).await);
}

#[tokio::test]
async fn a_promoted_replica_that_never_got_the_marker_pauses() {
    let pair = old_pair().await;
    let tables = "fencelock_claims, fencelock_stamps, fencelock_stripes, fencelock_marker";
    pair.primary().sql(&format!("USE locks; DROP TABLE {tables}; {}", DDL.trim_end())).await;
    pair.catch_up().await;
    pair.stop_replication().await;
    let holder = Client::connect(&pair.url(), STEADY).await;
    holder.hold("n").await;
    pair.swap(false).await;
    assert!(is_refused(&Client::new(&pair.url(), SHORT_PAUSE)).await);
}

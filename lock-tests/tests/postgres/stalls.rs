//! Requests that are held up, and clients that freeze in the middle of one.

use std::pin::pin;
use std::time::Duration;

use lock_core::DistributedLock;
use lock_core::store::{MAX_BATCH, Op, State};
use lock_postgres::PostgresStore;
use lock_tests::servers::postgres::run;
use lock_tests::servers::{Break, Proxy};
use tokio::time::{sleep, timeout};

use crate::client::{Database, STEADY, ask, assert_error, claim, connect, hold, sessions};

/// The lock that a batch with many names takes first.
const FIRST_STRIPE: &str = "BEGIN; SELECT pg_advisory_xact_lock(1718382443, 0)";

async fn proxied(db: &Database) -> (PostgresStore, Proxy) {
    let proxy = Proxy::start(db.port()).await;
    let url = db.url().replace(&format!(":{}/", db.port()), &format!(":{}/", proxy.port()));
    (connect(&url, &format!("{STEADY}&sslmode=disable")).await, proxy)
}

fn joins(count: usize) -> Vec<Op> {
    (0..count).map(|number| Op::Join(claim(&number.to_string()))).collect()
}

#[tokio::test]
async fn join_that_arrives_after_its_client_gave_up_adds_no_claim() {
    let db = Database::new().await;
    let (store, proxy) = proxied(&db).await;
    let last_token = db.number("SELECT last_value FROM fencelock_tokens").await;
    proxy.hang();
    assert!(
        timeout(Duration::from_millis(2500), store.apply(&[Op::Join(claim("x"))])).await.is_err()
    );
    proxy.heal();
    // A token is drawn for good, also by a transaction that is undone.
    db.until(&format!("(SELECT last_value FROM fencelock_tokens) > {last_token}")).await;
    db.until(&sessions("true", "= 0")).await;
    assert_eq!(db.number("SELECT count(*) FROM fencelock_claims").await, 0);
}

#[tokio::test]
async fn withdrawal_does_not_pass_a_join_whose_connection_broke() {
    let db = Database::new().await;
    // The reply to a larger batch would be sent before the commit, and show that the client is gone.
    let ((store, proxy), mut blocker, joins) = (proxied(&db).await, db.admin().await, joins(100));
    run(&mut blocker, FIRST_STRIPE).await;
    let break_connection = async {
        db.until(&sessions("wait_event = 'advisory'", "= 1")).await;
        proxy.break_connections(Break::Reset);
    };
    let (answers, ()) = tokio::join!(store.apply(&joins), break_connection);
    assert!(answers[0].is_err());

    let unblock = async {
        sleep(Duration::from_millis(300)).await;
        run(&mut blocker, "COMMIT").await;
    };
    let (withdrawn, ()) =
        tokio::join!(ask(&store, Op::Withdraw(joins[1].claim().clone())), unblock);
    withdrawn.unwrap();
    db.until(&sessions("state = 'active'", "= 0")).await;
    assert_eq!(db.number("SELECT count(*) FROM fencelock_claims WHERE name = '1'").await, 0);
}

#[tokio::test]
async fn client_that_freezes_in_a_request_keeps_no_lock_in_the_server() {
    let db = Database::new().await;
    let (frozen, mut blocker, joins) =
        (connect(&db.url(), STEADY).await, db.admin().await, joins(MAX_BATCH));
    run(&mut blocker, FIRST_STRIPE).await;
    let (mut request, has_arrived) =
        (pin!(frozen.apply(&joins)), sessions("wait_event = 'advisory'", "= 1"));
    tokio::select! {
        answers = &mut request => panic!("{:?}", answers[0]),
        () = db.until(&has_arrived) => {}
    }
    // From here on nothing reads the request's connection.
    run(&mut blocker, "COMMIT").await;
    db.until(&sessions("state = 'idle'", "= 1")).await;
    assert_eq!(db.number("SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE datname = current_database() AND usename = 'app'").await, 0);
}

#[tokio::test]
async fn wait_for_a_locked_table_or_stripe_ends_by_itself() {
    let db = Database::new().await;
    let (store, mut blocker) = (connect(&db.url(), STEADY).await, db.admin().await);
    let claims = [hold(&store, "x").await.0];
    let all_stripes = "SELECT pg_advisory_xact_lock(1718382443, generate_series(0, 31))";
    for (lock, kind) in [("LOCK fencelock_claims", "Unavailable"), (all_stripes, "Overloaded")] {
        run(&mut blocker, &format!("BEGIN; {lock}")).await;
        let answers = timeout(Duration::from_secs(20), store.renew(&claims)).await;
        assert_error(answers.unwrap().remove(0), kind, "lock timeout");
        run(&mut blocker, "COMMIT").await;
    }
    assert!(matches!(store.renew(&claims).await[..], [Ok(State::Held { .. })]));
}

#[tokio::test]
async fn check_takes_a_stripe_only_to_grant() {
    let db = Database::new().await;
    let (store, mut blocker, waiter) =
        (connect(&db.url(), STEADY).await, db.admin().await, claim("x"));
    hold(&store, "x").await;
    ask(&store, Op::Join(waiter.clone())).await.unwrap();
    let check = [Op::Check(waiter)];
    run(&mut blocker, "BEGIN; SELECT pg_advisory_xact_lock(1718382443, generate_series(0, 31))")
        .await;
    assert!(matches!(store.apply(&check).await[..], [Ok(State::Polling { .. })]));

    db.sql("UPDATE fencelock_claims SET expires_at = 1 WHERE granted_at IS NOT NULL").await;
    assert_error(store.apply(&check).await.remove(0), "Overloaded", "lock timeout");
    run(&mut blocker, "COMMIT").await;
    assert!(matches!(store.apply(&check).await[..], [Ok(State::Held { .. })]));
}

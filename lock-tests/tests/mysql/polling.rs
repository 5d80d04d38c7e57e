//! How waiters learn of their grants, and what that costs the server.

use std::time::{Duration, Instant};

use lock_core::store::{Claim, Op, State, Wake};
use lock_core::{DistributedLock, Mode};
use lock_tests::servers::PATIENCE;
use lock_tests::servers::mysql::{Flavor, Server};
use sqlx::Row;
use tokio::time::timeout;

use crate::client::{Client, Database, STEADY, claim, is_held};

on_both!(
    a_release_wakes_the_waiter_of_that_name_alone,
    every_reader_is_woken_when_the_writer_leaves,
    a_try_that_is_refused_again_writes_nothing,
    a_waiter_is_told_of_its_grant_before_it_is_recorded,
    a_late_record_does_not_grant_a_claim_that_has_joined_again,
    a_writer_behind_many_readers_is_not_woken_by_its_own_check,
);

async fn woken(client: &Client) -> Wake {
    timeout(PATIENCE, client.changed()).await.expect("a wake")
}

async fn a_release_wakes_the_waiter_of_that_name_alone(db: Database) {
    let (holder, waiter) = (db.client(STEADY).await, db.client(STEADY).await);
    let ((held, _), _) = (holder.hold("a").await, holder.hold("b").await);
    let (first, ..) = (waiter.wait("a").await, waiter.wait("a").await, waiter.wait("b").await);
    holder.ask(Op::Withdraw(held)).await.unwrap();
    assert_eq!(woken(&waiter).await, Wake::Claims(vec![first.id]));
    assert!(is_held(&waiter.ask(Op::Check(first)).await));
}

async fn every_reader_is_woken_when_the_writer_leaves(db: Database) {
    let (writer, readers) = (db.client(STEADY).await, db.client(STEADY).await);
    let (held, _) = writer.hold("n").await;
    let mut waiting: Vec<Claim> =
        (0..200).map(|_| Claim { mode: Mode::Shared, ..claim("n") }).collect();
    readers.apply(&waiting.iter().cloned().map(Op::Join).collect::<Vec<_>>()).await;
    writer.ask(Op::Withdraw(held)).await.unwrap();
    while !waiting.is_empty() {
        let Wake::Claims(ids) = woken(&readers).await else { continue };
        let checks: Vec<Op> =
            waiting.extract_if(.., |claim| ids.contains(&claim.id)).map(Op::Check).collect();
        assert!(readers.apply(&checks).await.iter().all(is_held));
    }
}

async fn a_try_that_is_refused_again_writes_nothing(db: Database) {
    let client = db.client(STEADY).await;
    client.hold("n").await;
    let refuse = async || {
        assert_eq!(client.ask(Op::Try(claim("n"))).await, Ok(State::Busy));
        db.number("SELECT MAX(token) FROM fencelock_stripes").await
    };
    assert_eq!(refuse().await, refuse().await);
}

/// A waiter that has just been told of its grant.
async fn handed_over(client: &Client) -> Claim {
    let (held, _) = client.hold("n").await;
    let waiter = client.wait("n").await;
    assert!(is_held(&client.apply(&[Op::Withdraw(held), Op::Check(waiter.clone())]).await[1]));
    waiter
}

async fn a_waiter_is_told_of_its_grant_before_it_is_recorded(db: Database) {
    let client = db.client(STEADY).await;
    let waiter = handed_over(&client).await;
    let recorded = "SELECT COUNT(granted_at) FROM fencelock_claims";
    assert_eq!(db.number(recorded).await, 0);
    assert_eq!(woken(&client).await, Wake::Claims(vec![waiter.id]));
    assert!(is_held(&client.ask(Op::Check(waiter)).await));
    assert_eq!(db.number(recorded).await, 1);
}

async fn a_late_record_does_not_grant_a_claim_that_has_joined_again(db: Database) {
    let (client, other) = (db.client(STEADY).await, db.client(STEADY).await);
    let waiter = handed_over(&client).await;
    db.sql("DELETE FROM fencelock_claims").await;
    other.hold("n").await;
    other.ask(Op::Join(waiter.clone())).await.unwrap();
    let state = client.extend(&waiter).await;
    assert!(matches!(state, Ok(State::Waiting { .. })), "{state:?}");
}

async fn a_writer_behind_many_readers_is_not_woken_by_its_own_check(db: Database) {
    let (readers, writer) = (db.client(STEADY).await, db.client(STEADY).await);
    let joins: Vec<Op> =
        (0..40).map(|_| Op::Join(Claim { mode: Mode::Shared, ..claim("n") })).collect();
    assert!(readers.apply(&joins).await.iter().all(is_held));
    let waiter = writer.wait("n").await;
    writer.ask(Op::Check(waiter)).await.unwrap();
    assert!(timeout(Duration::from_millis(100), writer.changed()).await.is_err());
}

#[tokio::test]
async fn waiting_is_cheap_and_writes_nothing_and_holding_is_free() {
    let server = Server::start(Flavor::MariaDb, &[], None).await;
    let listen = async |client: &Client| {
        let (before, start) = (count(&server, "Com_select").await, Instant::now());
        assert!(timeout(Duration::from_secs(1), client.changed()).await.is_err());
        (count(&server, "Com_select").await - before) as f64 / start.elapsed().as_secs_f64()
    };
    let holder = Client::connect(&server.url(), STEADY).await;
    let joins = || (0..500).map(|n| Op::Join(claim(&n.to_string()))).collect::<Vec<_>>();
    holder.apply(&joins()).await;
    // A sweep has four queries.
    assert!(listen(&holder).await <= 4.0);
    drop(holder);

    let (waiter, waiting) = (Client::connect(&server.url(), STEADY).await, [joins(), joins()]);
    for batch in &waiting {
        waiter.apply(batch).await;
    }
    let writes = "Com_(insert|update|delete|commit).*";
    let before = count(&server, writes).await;
    let checks: Vec<Op> = waiting[0].iter().map(|op| Op::Check(op.claim().clone())).collect();
    assert!(waiter.apply(&checks).await.iter().all(|state| state.is_ok() && !is_held(state)));
    listen(&waiter).await;
    let rate = listen(&waiter).await;
    assert!(rate > 0.0 && rate <= 50.0, "{rate} queries a second");
    assert_eq!(count(&server, writes).await, before);
}

#[tokio::test]
async fn a_hand_off_reads_few_rows_however_long_the_queue() {
    for flavor in [Flavor::MySql, Flavor::MariaDb] {
        let server = Server::start(flavor, &[], None).await;
        let client = Client::connect(&server.url(), STEADY).await;
        for mode in [Mode::Exclusive, Mode::Slots(1)] {
            let new = || Claim { mode, ..claim(&mode.to_string()) };
            let queue: Vec<Claim> = (0..5000).map(|_| new()).collect();
            for batch in queue.chunks(500) {
                let joins: Vec<Op> = batch.iter().cloned().map(Op::Join).collect();
                assert!(client.apply(&joins).await.iter().all(Result::is_ok));
            }
            let mut reads = Vec::new();
            for pair in queue.windows(2).take(5) {
                let before = count(&server, "Handler_read_.*").await;
                let ops = [
                    Op::Withdraw(pair[0].clone()),
                    Op::Join(new()),
                    Op::Try(new()),
                    Op::Check(pair[1].clone()),
                ];
                assert!(is_held(&client.apply(&ops).await[3]));
                reads.push(count(&server, "Handler_read_.*").await - before);
            }
            // One may have met a sweep, which reads every row.
            assert!(reads.iter().any(|reads| *reads < 2500), "{flavor:?}, {mode}: {reads:?}");
        }
    }
}

/// The sum of the server's counters that match `pattern`.
async fn count(server: &Server, pattern: &str) -> u64 {
    let sql = format!("SHOW GLOBAL STATUS WHERE Variable_name RLIKE '^({pattern})$'");
    server.sql(&sql).await.iter().map(|row| row.get_unchecked::<u64, _>(1)).sum()
}

//! How waiters get their grants, and what that costs the server.

use lock_core::store::{Claim, Op, State};
use lock_core::{DistributedLock, Mode};
use lock_tests::servers::mysql::{Flavor, Server};
use sqlx::Row;

use crate::client::{Client, Database, STEADY, claim, is_held};

on_both!(
    a_release_records_the_grant_of_the_next_waiter_alone,
    every_reader_is_granted_when_the_writer_leaves,
    a_waiter_records_a_grant_that_the_releasing_client_did_not,
    a_holder_whose_grant_is_not_recorded_still_excludes_others,
    a_waiter_is_told_how_many_claims_must_leave,
    a_long_queue_hides_no_other_name_from_a_poll,
    a_large_batch_grants_its_free_names_and_queues_for_a_busy_one,
    two_large_batches_of_tries_share_out_their_names,
    a_refused_try_writes_nothing,
);

const GRANTED: &str = "SELECT COUNT(granted_at) FROM fencelock_claims";

/// Joins this many claims of one name and mode.
async fn join(client: &Client, name: &str, mode: Mode, count: usize) -> Vec<Claim> {
    let claims: Vec<Claim> = (0..count).map(|_| Claim { mode, ..claim(name) }).collect();
    let states = client.apply(&ops(Op::Join, &claims)).await;
    assert!(states.iter().all(Result::is_ok), "{states:?}");
    claims
}

fn ops(kind: fn(Claim) -> Op, claims: &[Claim]) -> Vec<Op> {
    claims.iter().cloned().map(kind).collect()
}

async fn a_release_records_the_grant_of_the_next_waiter_alone(db: Database) {
    let (holder, waiter) = (db.client(STEADY).await, db.client(STEADY).await);
    let ((held, _), _) = (holder.hold("a").await, holder.hold("b").await);
    let waiting = [waiter.wait("a").await, waiter.wait("a").await, waiter.wait("b").await];
    holder.ask(Op::Withdraw(held)).await.unwrap();
    assert_eq!(db.number(&format!("{GRANTED} WHERE name = 'a'")).await, 1);
    let states = waiter.apply(&ops(Op::Check, &waiting)).await;
    assert_eq!(Vec::from_iter(states.iter().map(is_held)), [true, false, false]);
}

async fn every_reader_is_granted_when_the_writer_leaves(db: Database) {
    let (writer, readers) = (db.client(STEADY).await, db.client(STEADY).await);
    let (held, _) = writer.hold("n").await;
    let waiting = join(&readers, "n", Mode::Shared, 300).await;
    writer.ask(Op::Withdraw(held)).await.unwrap();
    assert!(readers.apply(&ops(Op::Check, &waiting)).await.iter().all(is_held));
    assert_eq!(db.number(GRANTED).await, 300);
}

/// The store format lets a client release a lock by deleting its row and nothing else.
async fn a_waiter_records_a_grant_that_the_releasing_client_did_not(db: Database) {
    let client = db.client(STEADY).await;
    let (held, _) = client.hold("n").await;
    let waiter = client.wait("n").await;
    db.sql(&format!("DELETE FROM fencelock_claims WHERE id = x'{}'", held.id)).await;
    assert!(is_held(&client.ask(Op::Check(waiter)).await));
    assert_eq!(db.number(GRANTED).await, 1);
}

/// The store format lets a client hold a lock for some time before it records the grant.
async fn a_holder_whose_grant_is_not_recorded_still_excludes_others(db: Database) {
    let client = db.client(STEADY).await;
    client.hold("n").await;
    db.sql("UPDATE fencelock_claims SET granted_at = NULL").await;
    assert_eq!(client.ask(Op::Try(claim("n"))).await, Ok(State::Busy));
    let (first, second) = (client.wait("n").await, client.wait("n").await);
    let states = client.apply(&[Op::Withdraw(first), Op::Check(second)]).await;
    assert!(matches!(states[1], Ok(State::Polling { ahead: 1, .. })), "{states:?}");
}

async fn a_waiter_is_told_how_many_claims_must_leave(db: Database) {
    let client = db.client(STEADY).await;
    for (name, others, count, mode, expected) in [
        ("mutex", Mode::Exclusive, 5, Mode::Exclusive, 5),
        ("writer", Mode::Shared, 5, Mode::Exclusive, 5),
        ("reader", Mode::Exclusive, 2, Mode::Shared, 2),
        ("semaphore", Mode::Slots(40), 42, Mode::Slots(40), 3),
    ] {
        join(&client, name, others, count).await;
        let state = client.ask(Op::Join(Claim { mode, ..claim(name) })).await;
        let is_right = matches!(state, Ok(State::Polling { ahead, .. }) if ahead == expected);
        assert!(is_right, "{name}: {state:?}");
    }
}

async fn a_long_queue_hides_no_other_name_from_a_poll(db: Database) {
    let client = db.client(STEADY).await;
    let long = join(&client, "a", Mode::Exclusive, 500).await;
    client.hold("b").await;
    let waiters = [long[1].clone(), client.wait("b").await];
    db.sql("UPDATE fencelock_claims SET expires_at = '2001-01-01' WHERE name = 'b' AND granted_at")
        .await;
    let states = client.apply(&ops(Op::Check, &waiters)).await;
    assert!(
        matches!(states[..], [Ok(State::Polling { .. }), Ok(State::Held { .. })]),
        "{states:?}"
    );
}

async fn a_large_batch_grants_its_free_names_and_queues_for_a_busy_one(db: Database) {
    let client = db.client(STEADY).await;
    let (held, _) = client.hold("0").await;
    let claims: Vec<Claim> = (0..100).map(|n| claim(&n.to_string())).collect();
    let states = client.apply(&ops(Op::Join, &claims)).await;
    assert!(matches!(states[0], Ok(State::Polling { .. })), "{states:?}");
    assert!(states[1..].iter().all(is_held), "{states:?}");

    // A large batch of releases leaves the grant to the waiter's own check.
    client.apply(&ops(Op::Withdraw, &[&[held], &claims[1..]].concat())).await;
    assert!(is_held(&client.ask(Op::Check(claims[0].clone())).await));
    assert_eq!(db.number(GRANTED).await, 1);
}

async fn two_large_batches_of_tries_share_out_their_names(db: Database) {
    let (one, other) = (db.client(STEADY).await, db.client(STEADY).await);
    for round in 0..20 {
        let tries = |names: std::ops::Range<u32>| {
            names.map(|n| Op::Try(claim(&format!("{round}-{n}")))).collect::<Vec<_>>()
        };
        let (first, second) = (tries(0..50), tries(49..99));
        let (first, second) = tokio::join!(one.apply(&first), other.apply(&second));
        assert_eq!(first.iter().chain(&second).filter(|state| is_held(state)).count(), 99);
    }
    assert_eq!(db.number(GRANTED).await, 20 * 99);
}

async fn a_refused_try_writes_nothing(db: Database) {
    let (_, token) = db.client(STEADY).await.hold("n").await;
    assert_eq!(db.client(STEADY).await.ask(Op::Try(claim("n"))).await, Ok(State::Busy));
    assert_eq!(db.number("SELECT MAX(token) FROM fencelock_stripes").await, i64::from(token));
}

#[tokio::test]
async fn a_poll_for_500_names_is_three_statements_and_writes_nothing() {
    let server = Server::start(Flavor::MariaDb, &[], None).await;
    let client = Client::connect(&server.url(), STEADY).await;
    let claims = || (0..500).map(|n| claim(&n.to_string())).collect::<Vec<_>>();
    let waiters = claims();
    client.apply(&ops(Op::Join, &claims())).await;
    client.apply(&ops(Op::Join, &waiters)).await;

    let statements = "Com_(select|insert|update|delete|commit).*";
    let before = count(&server, statements).await;
    let states = client.apply(&ops(Op::Check, &waiters)).await;
    assert!(states.iter().all(|state| matches!(state, Ok(State::Polling { ahead: 1, .. }))));
    assert_eq!(count(&server, statements).await - before, 3);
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
            assert!(reads.iter().all(|reads| *reads < 2500), "{flavor:?}, {mode}: {reads:?}");
        }
    }
}

/// The sum of the server's counters that match `pattern`.
async fn count(server: &Server, pattern: &str) -> u64 {
    let sql = format!("SHOW GLOBAL STATUS WHERE Variable_name RLIKE '^({pattern})$'");
    server.sql(&sql).await.iter().map(|row| row.get_unchecked::<u64, _>(1)).sum()
}

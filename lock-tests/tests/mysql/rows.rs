//! What is in the tables, and what happens when clients meet there.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::store::{Claim, Op, State, StoreError};
use lock_core::{DistributedLock, Mode, Token};
use lock_tests::servers::eventually;
use lock_tests::servers::mysql::run;
use sqlx::Row;

use crate::client::{BRIEF, Client, Database, STEADY, claim, is_held};

on_both!(
    a_plain_select_shows_label_token_and_expiry,
    clients_that_start_at_once_on_an_empty_database_all_succeed,
    clients_on_the_same_and_neighbouring_names_meet_no_deadlock,
    random_batches_agree_with_the_admission_rule,
    a_deadlock_never_reaches_the_caller,
    a_frozen_transaction_costs_no_holder_its_lock,
    rows_of_crashed_clients_and_old_stamps_are_swept,
    a_short_lived_client_sweeps_as_it_closes,
    stamps_are_swept_from_a_table_without_their_index,
    a_listing_keeps_queues_whole_across_pages,
    tokens_rise_though_the_clock_is_behind_them,
    a_batch_draws_above_its_highest_stripe_and_answers_as_its_rows_say,
    each_withdrawal_tells_what_became_of_its_claim,
    a_try_follows_the_withdrawal_of_a_revoked_holder,
);

const CLAIMS: &str = "SELECT COUNT(*) FROM fencelock_claims WHERE name < x'ff'";
const STAMPS: &str = "SELECT COUNT(*) FROM fencelock_stamps WHERE name < x'ff'";

async fn a_plain_select_shows_label_token_and_expiry(db: Database) {
    let client = db.client(&format!("{STEADY}&label=it's%5C%22%F0%9F%94%92")).await;
    let name = "o'k\\\"; --\0🔒";
    let (_, token) = client.hold(name).await;
    let sql = "SELECT name, label, token, TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(6), expires_at) \
        FROM fencelock_claims WHERE granted_at IS NOT NULL";
    let rows = run(&mut db.admin().await, sql).await;
    let [row] = rows.as_slice() else { panic!("{rows:?}") };
    assert_eq!(row.get::<&[u8], _>(0), name.as_bytes());
    assert_eq!(row.get::<&str, _>(1), "it's\\\"🔒");
    assert_eq!(row.get::<i64, _>(2), i64::from(token));
    assert!((55..=60).contains(&row.get_unchecked::<i64, _>(3)));
}

async fn clients_that_start_at_once_on_an_empty_database_all_succeed(db: Database) {
    let start = async |n: u32| db.client(STEADY).await.hold(&n.to_string()).await;
    join_all((0..12).map(start)).await;
    assert_eq!(db.number(CLAIMS).await, 12);
    assert_eq!(db.number("SELECT after_loss FROM fencelock_marker").await, 0);
}

/// Has six clients try and release overlapping sets of names, and checks exclusion and tokens.
pub async fn contend(url: &str) {
    let last: Mutex<HashMap<_, (Token, bool)>> = Mutex::default();
    let work = async |seed: u64| {
        let (client, mut random) =
            (Client::connect(url, STEADY).await, fastrand::Rng::with_seed(seed));
        for _ in 0..30 {
            let mut names = random.choose_multiple(0..20, 8);
            random.shuffle(&mut names);
            let tries: Vec<Op> = names.iter().map(|n| Op::Try(claim(&format!("n{n}")))).collect();
            let mut held = Vec::new();
            for (op, state) in tries.iter().zip(client.apply(&tries).await) {
                let State::Held { token, .. } = state.unwrap() else { continue };
                let before = last.lock().unwrap().insert(op.claim().name.clone(), (token, true));
                assert!(before.is_none_or(|(earlier, is_held)| earlier < token && !is_held));
                held.push(op.claim().clone());
            }
            assert!(client.renew(&held).await.iter().all(is_held));
            for claim in &held {
                last.lock().unwrap().get_mut(&claim.name).unwrap().1 = false;
            }
            let releases: Vec<Op> = held.into_iter().map(Op::Withdraw).collect();
            assert_eq!(client.apply(&releases).await, vec![Ok(State::Withdrawn); releases.len()]);
        }
    };
    join_all((0..6).map(work)).await;
    assert_eq!(last.lock().unwrap().len(), 20);
}

async fn clients_on_the_same_and_neighbouring_names_meet_no_deadlock(db: Database) {
    contend(&db.url()).await;
    assert_eq!(db.number(CLAIMS).await, 0);
}

/// What one operation at a time does to a queue. Tokens and times are left out.
fn model(queue: &mut Vec<Claim>, op: &Op) -> &'static str {
    let claim = op.claim();
    let modes = |queue: &[Claim]| queue.iter().map(|claim| claim.mode).collect::<Vec<_>>();
    let place = match (op, queue.iter().position(|other| other == claim)) {
        (Op::Withdraw(_), Some(place)) => {
            queue.remove(place);
            return "Withdrawn";
        }
        (_, Some(place)) => place,
        (Op::Withdraw(_) | Op::Check(_), None) => return "Gone",
        _ if claim.mode.mismatch(modes(queue)).is_some() => return "Mismatch",
        (Op::Try(_), _)
            if Mode::granted(modes(queue).into_iter().chain([claim.mode])) <= queue.len() =>
        {
            return "Busy";
        }
        _ => {
            queue.push(claim.clone());
            queue.len() - 1
        }
    };
    if place < Mode::granted(modes(queue)) { "Held" } else { "Polling" }
}

async fn random_batches_agree_with_the_admission_rule(db: Database) {
    let client = db.client(STEADY).await;
    let all = [Mode::Exclusive, Mode::Shared, Mode::Slots(2), Mode::Slots(12)];
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (name, usual) = (seed.to_string(), all[random.usize(..4)]);
        let mut mode = || if random.u8(..8) > 0 { usual } else { all[random.usize(..4)] };
        let claims: Vec<Claim> = (0..30).map(|_| Claim { mode: mode(), ..claim(&name) }).collect();
        let mut queue = Vec::new();
        for _ in 0..8 {
            let kinds = [Op::Join, Op::Join, Op::Try, Op::Try, Op::Check, Op::Withdraw];
            let op = |_| kinds[random.usize(..6)](claims[random.usize(..30)].clone());
            let mut ops: Vec<Op> = (0..=seed % 16).map(op).collect();
            // The trait's order. A claim has one operation, but for a check after another kind.
            let rank = |op: &Op| match op {
                Op::Withdraw(_) => 0,
                Op::Join(_) | Op::Try(_) => 1,
                Op::Check(_) => 2,
            };
            let mut seen = HashSet::new();
            ops.retain(|op| seen.insert((op.claim().id, rank(op) == 2)));
            ops.sort_by_key(rank);
            for (op, state) in ops.iter().zip(client.apply(&ops).await) {
                let expected = model(&mut queue, op);
                let agrees = format!("{state:?}").starts_with(&format!("Ok({expected}"));
                assert!(agrees, "seed {seed}: {op:?} gave {state:?}, not {expected}");
            }
            let sql = format!(
                "SELECT LOWER(HEX(id)) FROM fencelock_claims WHERE name = '{name}' ORDER BY token"
            );
            let stored: Vec<String> = run(&mut db.admin().await, &sql)
                .await
                .iter()
                .map(|row| row.get_unchecked(0))
                .collect();
            assert_eq!(
                stored,
                queue.iter().map(|claim| claim.id.to_string()).collect::<Vec<_>>(),
                "seed {seed}"
            );
        }
    }
}

async fn a_deadlock_never_reaches_the_caller(db: Database) {
    let client = db.client(STEADY).await;
    let (old, _) = client.hold("old").await;
    // The server undoes the smaller transaction, so make the other one large.
    let mut other = db.admin().await;
    let ballast = (0..200).map(|n| format!("({n})")).collect::<Vec<_>>().join(",");
    let start = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN";
    run(
        &mut other,
        &format!("CREATE TABLE ballast (n INT); {start}; INSERT INTO ballast VALUES {ballast}"),
    )
    .await;
    run(&mut other, "SELECT * FROM fencelock_claims FOR UPDATE").await;
    let ops = [Op::Withdraw(old), Op::Join(claim("new"))];
    let cross = async {
        let waits = format!(
            "SELECT COUNT(*) FROM information_schema.processlist WHERE db = '{}' AND info LIKE 'DELETE%'",
            db.name
        );
        eventually("the batch waits", || async { (db.number(&waits).await > 0).then_some(()) })
            .await;
        run(&mut other, "SELECT * FROM fencelock_stripes FOR UPDATE; ROLLBACK").await;
    };
    let (states, ()) = tokio::join!(client.apply(&ops), cross);
    assert!(states[0] == Ok(State::Withdrawn) && is_held(&states[1]), "{states:?}");
}

async fn a_frozen_transaction_costs_no_holder_its_lock(db: Database) {
    let client = db.client(STEADY).await;
    let (holder, _) = client.hold("held").await;
    let (dead, _) = client.hold("stuck").await;
    let waiter = client.wait("stuck").await;
    let row = format!("id = x'{}'", dead.id);
    db.sql(&format!("UPDATE fencelock_claims SET expires_at = '2001-01-01' WHERE {row}")).await;
    let mut frozen = db.admin().await;
    let locks = format!(
        "SELECT * FROM fencelock_stripes FOR UPDATE; SELECT * FROM fencelock_claims WHERE {row} FOR UPDATE"
    );
    run(&mut frozen, &format!("BEGIN; {locks}")).await;

    let (ops, claims) =
        ([Op::Withdraw(holder.clone()), Op::Join(claim("new"))], [waiter.clone(), holder]);
    let (stuck, renewed) = tokio::join!(client.apply(&ops), client.renew(&claims));
    assert!(matches!(stuck[1], Err(StoreError::Unavailable(_))), "{stuck:?}");
    assert!(is_held(&renewed[1]), "{renewed:?}");
    drop(frozen);
    assert!(is_held(&client.ask(Op::Check(waiter)).await));
}

async fn rows_of_crashed_clients_and_old_stamps_are_swept(db: Database) {
    let crashed = db.client(BRIEF).await;
    for batch in 0..3 {
        let joins: Vec<Op> = (0..500).map(|n| Op::Join(claim(&format!("{batch}/{n}")))).collect();
        assert!(crashed.apply(&joins).await.iter().all(Result::is_ok));
    }
    crashed.stamp("old", Duration::from_secs(1)).await.unwrap();
    crashed.stamp("kept", Duration::MAX).await.unwrap();
    drop(crashed);
    let living = db.client(STEADY).await;
    let (held, _) = living.hold("held").await;

    let left = format!("SELECT ({CLAIMS}) + ({STAMPS})");
    let sweep = || async {
        living.sweep().await.unwrap();
        (db.number(&left).await <= 2).then_some(())
    };
    eventually("the rows are swept", sweep).await;
    assert!(is_held(&living.extend(&held).await));
    assert!(living.stamped("kept").await.unwrap().is_some());
}

async fn a_short_lived_client_sweeps_as_it_closes(db: Database) {
    db.client(STEADY).await.hold("crashed").await;
    db.sql("UPDATE fencelock_claims SET expires_at = '2001-01-01' WHERE name = 'crashed'").await;
    let visit = || async {
        let visitor = db.client(STEADY).await.into_locks();
        visitor.lock("n").await.unwrap().release().await.unwrap();
        visitor.close().await.unwrap();
        (db.number(CLAIMS).await == 0).then_some(())
    };
    eventually("a visitor has swept", visit).await;
}

async fn stamps_are_swept_from_a_table_without_their_index(db: Database) {
    let client = db.client(BRIEF).await;
    db.sql("ALTER TABLE fencelock_stamps DROP INDEX expiry").await;
    client.stamp("old", Duration::from_millis(1)).await.unwrap();
    let sweep = || async {
        client.sweep().await.unwrap();
        (db.number(STAMPS).await == 0).then_some(())
    };
    eventually("the stamp is swept", sweep).await;
}

async fn a_listing_keeps_queues_whole_across_pages(db: Database) {
    let client = db.client(STEADY).await;
    let names = (0..1800).map(|n| format!("a%{n}")).chain(["a".into(), "ab".into()]);
    let joins: Vec<Op> = names.flat_map(|name| [(); 3].map(|()| Op::Join(claim(&name)))).collect();
    for batch in joins.chunks(512) {
        assert!(client.apply(batch).await.iter().all(Result::is_ok));
    }
    let first = client.list("a%", None).await.unwrap();
    let second = client.list("a%", Some(&first.next.unwrap())).await.unwrap();
    assert_eq!(second.next, None);
    let queues = [first.queues, second.queues].concat();
    assert_eq!(queues.len(), 1800);
    assert!(queues.iter().all(|queue| (queue.holders.len(), queue.waiters.len()) == (1, 2)));
}

async fn tokens_rise_though_the_clock_is_behind_them(db: Database) {
    let client = db.client(STEADY).await;
    db.sql("UPDATE fencelock_stripes SET token = 9000000000000000000").await;
    let (first, earlier) = client.hold("n").await;
    client.ask(Op::Withdraw(first)).await.unwrap();
    assert!(i64::from(earlier) > 9_000_000_000_000_000_000);
    assert!(client.hold("n").await.1 > earlier);
}

async fn a_batch_draws_above_its_highest_stripe_and_answers_as_its_rows_say(db: Database) {
    let client = db.client(STEADY).await;
    db.sql("UPDATE fencelock_stripes SET token = 9000000000000000000 - stripe * 1000000").await;
    let mut last: HashMap<String, Token> = HashMap::new();
    for (size, kind) in
        [1, 100, 1, 7].into_iter().flat_map(|size| [Op::Try, Op::Join].map(|kind| (size, kind)))
    {
        let names: Vec<String> = (0..100).map(|n| n.to_string()).collect();
        for names in names.chunks(size).take(12) {
            let claims: Vec<Claim> = names.iter().map(|name| claim(name)).collect();
            let states = client.apply(&Vec::from_iter(claims.iter().cloned().map(kind))).await;
            let stored = client.renew(&claims).await;
            for ((name, state), stored) in names.iter().zip(states).zip(stored) {
                let Ok(State::Held { token, .. }) = state else { panic!("{state:?}") };
                assert!(matches!(stored, Ok(State::Held { token: same, .. }) if same == token));
                assert!(last.insert(name.clone(), token) < Some(token), "{name}");
            }
            client.apply(&Vec::from_iter(claims.into_iter().map(Op::Withdraw))).await;
        }
    }
}

async fn each_withdrawal_tells_what_became_of_its_claim(db: Database) {
    let client = db.client(STEADY).await;
    for size in [1, 4] {
        let mut ops = Vec::new();
        for name in ["live", "revoked", "expired", "deleted"] {
            ops.push(Op::Withdraw(client.hold(name).await.0));
        }
        db.sql(
            "UPDATE fencelock_claims SET revoked = TRUE WHERE name = 'revoked'; \
            UPDATE fencelock_claims SET expires_at = '2001-01-01' WHERE name = 'expired'; \
            DELETE FROM fencelock_claims WHERE name = 'deleted'",
        )
        .await;
        let states = join_all(ops.chunks(size).map(|ops| client.apply(ops))).await.concat();
        assert_eq!(states, [State::Withdrawn, State::Revoked, State::Gone, State::Gone].map(Ok));
        assert_eq!(db.number(CLAIMS).await, 0);
    }
}

async fn a_try_follows_the_withdrawal_of_a_revoked_holder(db: Database) {
    let client = db.client(STEADY).await;
    let (revoked, _) = client.hold("n").await;
    db.sql("UPDATE fencelock_claims SET revoked = TRUE").await;
    let states = client.apply(&[Op::Withdraw(revoked), Op::Try(claim("n"))]).await;
    assert!(states[0] == Ok(State::Revoked) && is_held(&states[1]), "{states:?}");
}

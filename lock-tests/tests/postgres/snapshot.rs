//! Another session keeps a snapshot open, so vacuum can remove none of the deleted rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::DistributedLock;
use lock_core::store::{Op, State};
use lock_tests::Harness;
use lock_tests::servers::postgres::{run, single};
use sqlx::Row;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::client::{Database, STEADY, ask, claim, connect, hold, sessions};

const SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM pg_class";

#[tokio::test]
async fn operations_read_none_of_the_rows_that_died_over_a_lease_ago() {
    let db = Database::new().await;
    let store = connect(&db.url(), STEADY).await;
    let (held, _) = hold(&store, "x").await;
    // The statistics of an almost empty table make every plan look cheap.
    db.sql("VACUUM ANALYZE fencelock_claims").await;
    let mut report = db.admin().await;
    run(&mut report, SNAPSHOT).await;
    // These are old versions of the holder's own row, and as many of waiters'.
    db.sql(
        "ALTER TABLE fencelock_claims SET (autovacuum_enabled = off); SET fencelock.client = on; \
         INSERT INTO fencelock_claims SELECT id, n, 0, 0, n, nullif(n % 2, 0), false, prefix, name, label \
           FROM fencelock_claims, generate_series(1, 100000) n; \
         DELETE FROM fencelock_claims WHERE token <= 100000; SELECT pg_stat_force_next_flush()",
    )
    .await;
    let pages_read = "SELECT heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit \
        FROM pg_statio_user_tables WHERE relname = 'fencelock_claims'";
    // A session reports its counts after a request, at most once a second.
    sleep(Duration::from_secs(1)).await;
    store.connect().await.unwrap();
    let before = db.number(pages_read).await;

    let waiter = claim("x");
    ask(&store, Op::Join(waiter.clone())).await.unwrap();
    assert!(store.renew(&[held.clone(), waiter.clone()]).await.iter().all(Result::is_ok));
    assert_eq!(store.inspect("x").await.unwrap().waiters.len(), 1);
    assert_eq!(ask(&store, Op::Withdraw(held)).await, Ok(State::Withdrawn));
    assert_eq!(ask(&store, Op::Withdraw(waiter)).await, Ok(State::Withdrawn));
    hold(&store, "x").await;
    // A session reports its counts when it ends.
    store.close().await;
    db.until(&sessions("true", "= 0")).await;
    db.until(&format!("({pages_read}) > {before}")).await;
    let read = db.number(pages_read).await - before;
    println!("{read} pages were read");
    // The smallest index alone has more pages.
    assert!(read < 200);
}

#[tokio::test]
async fn sweeps_work_through_a_large_table_one_part_at_a_time() {
    let db = Database::new().await;
    let store = connect(&db.url(), STEADY).await;
    hold(&store, "live").await;
    // With one row on each page, these fill two parts.
    db.sql(
        "ALTER TABLE fencelock_claims SET (fillfactor = 10, autovacuum_enabled = off); \
         INSERT INTO fencelock_claims SELECT gen_random_uuid(), n, 0, 0, n, n, false, 'other', 'x', repeat('x', 900)::bytea \
         FROM generate_series(1, 4000) n",
    )
    .await;
    let count = "SELECT count(*) FROM fencelock_claims";
    store.sweep().await.unwrap();
    assert!((1900..2100).contains(&db.number(count).await));
    store.sweep().await.unwrap();
    assert_eq!(db.number(count).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it takes ten minutes, or FENCELOCK_TEST_SECONDS; scripts/soak snapshot runs it"]
async fn load_under_an_open_snapshot_loses_no_lock() {
    const MINUTE: Duration = Duration::from_secs(60);
    let seconds = std::env::var("FENCELOCK_TEST_SECONDS").map_or(600, |text| text.parse().unwrap());
    let setup = single().await;
    let connect = async || fencelock::connect(setup.url()).await.unwrap();
    let (holder, clients) = (connect().await, [connect().await, connect().await]);
    let guards = try_join_all((0..1000).map(|n| holder.lock(format!("held-{n}")).into_future()))
        .await
        .unwrap();
    let mut report = setup.server().admin("locks").await;
    run(&mut report, SNAPSHOT).await;

    type Name = fn(usize, u64) -> String;
    let workloads: [(&str, usize, Name); 3] = [
        ("new names", 128, |task, cycle| format!("new-{task}-{cycle}")),
        ("a name for each task", 16, |task, _| format!("own-{task}")),
        ("one contended name", 8, |_, _| "hot".into()),
    ];
    let mut tasks = JoinSet::new();
    let counts = workloads.map(|(title, task_count, name)| {
        let count = Arc::new(AtomicU64::new(0));
        for task in 0..task_count {
            let (locks, count) = (clients[task % 2].clone(), Arc::clone(&count));
            tasks.spawn(async move {
                for cycle in 0.. {
                    locks.lock(name(task, cycle)).await.unwrap().release().await.unwrap();
                    count.fetch_add(1, Relaxed);
                }
            });
        }
        (title, count)
    });

    let end = Instant::now() + Duration::from_secs(seconds);
    for minute in 1..=seconds.div_ceil(60) {
        let began = Instant::now();
        sleep(MINUTE.min(end - began)).await;
        let rate = |(title, count): &(&str, Arc<AtomicU64>)| {
            format!(
                "{:.0} on {title}",
                count.swap(0, Relaxed) as f64 / began.elapsed().as_secs_f64()
            )
        };
        let rates = counts.each_ref().map(rate).join(", ");
        let size = setup
            .server()
            .sql("SELECT pg_size_pretty(pg_total_relation_size('fencelock_claims'))")
            .await;
        println!("minute {minute}: cycles/s: {rates}; the table has {}", size[0].get::<&str, _>(0));
        guards.iter().for_each(|guard| guard.check().unwrap());
        assert!(tasks.try_join_next().is_none(), "a lock or a release failed");
    }
    // The snapshot was open to the end.
    run(&mut report, "SAVEPOINT still_open").await;
    println!("None of {} held locks was lost.", guards.len());
}

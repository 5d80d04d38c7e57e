//! Processes that get in each other's way.

use std::time::Duration;

use futures_util::future::join_all;
use lock_core::store::{Op, State};
use lock_core::{Error, Locks, Loss};
use lock_tests::Harness;
use lock_tests::servers::LEASE;
use lock_tests::servers::sqlite::single;
use lock_tests::worker::{JOB, Report};
use sqlx::Connection;
use tokio::time::{sleep, timeout};

use crate::client::{File, apply, claim};
use crate::fleet::Fleet;

#[tokio::test]
async fn load_of_processes_starts_on_a_new_file_at_once() {
    const PROCESSES: usize = 30;
    let _turn = File::for_case("load_").await;
    for _ in 0..3 {
        let file = single().await;
        let counter = file.path(".counter");
        std::fs::write(&counter, [0; 8]).unwrap();
        let mut fleet =
            Fleet::start(PROCESSES, "count", &file.url(), &[counter.to_str().unwrap(), "2"]);
        fleet.until_all_say(Report::Ready).await;
        assert!(!file.path("").exists());
        fleet.finish().await;

        let bytes = std::fs::read(counter).unwrap();
        let numbers: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        assert_eq!(numbers[0], 2 * PROCESSES as u64, "an update was lost");
        assert!(numbers[1..].is_sorted_by(|earlier, later| earlier < later), "a token fell");
    }
}

/// The first client creates the log and the last deletes it, which must not look like a replacement.
#[tokio::test]
async fn clients_that_come_and_go_are_never_refused() {
    let file = File::new().await;
    let come_and_go = async |_| {
        for _ in 0..25 {
            let store = file.backend("");
            assert_eq!(store.connect().await, Ok(()));
            store.close().await;
        }
    };
    join_all((0..3).map(come_and_go)).await;
}

/// A process that is stopped inside a transaction looks the same to the others.
#[tokio::test]
async fn open_transaction_is_named_and_blocks_writes_but_not_polls() {
    let file = File::new().await;
    let (locks, store) = (file.client("lease=2s").await, file.backend("lease=1m&max_lease=1m"));
    let guard = locks.lock(JOB).await.unwrap();
    let (holder, waiter) = (claim("other"), claim("other"));
    store.apply(&[Op::Join(holder), Op::Join(waiter.clone())]).await;
    let mut other_program = file.connection().await;
    let transaction = other_program.begin_with("BEGIN IMMEDIATE").await.unwrap();

    assert!(matches!(apply(&*store, Op::Check(waiter)).await, Ok(State::Polling { ahead: 1, .. })));
    assert_eq!(file.client("").await.inspect("other").await.unwrap().waiters.len(), 1);
    let refused = locks.try_lock("free").await;
    assert!(
        matches!(&refused, Err(Error::Unavailable { cause, .. }) if cause.contains("may be stopped")),
        "{refused:?}"
    );
    assert!(matches!(guard.lost().await, Error::Lost { cause: Loss::Expired, .. }));

    transaction.rollback().await.unwrap();
    assert!(locks.lock(JOB).await.unwrap().token() > guard.token());
}

#[tokio::test]
async fn call_that_is_dropped_at_any_point_leaves_the_write_lock_free() {
    let file = File::new().await;
    let (store, other) = (file.backend(""), file.backend(""));
    store.connect().await.unwrap();
    for polls in 1.. {
        let mut call = Box::pin(apply(&*store, Op::Join(claim(JOB))));
        let mut is_done = false;
        for _ in 0..polls {
            is_done = is_done || futures_util::FutureExt::now_or_never(&mut call).is_some();
            sleep(Duration::from_millis(1)).await;
        }
        drop(call);
        assert!(apply(&*other, Op::Try(claim(JOB))).await.is_ok(), "after {polls} polls");
        if is_done {
            return;
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn load_of_two_clients_neither_starves_a_holder_nor_grows_the_log() {
    let file = File::for_case("load_").await;
    let holder = file.client("lease=2s").await;
    let guard = holder.lock(JOB).await.unwrap();
    let cycle = async |locks: &Locks, task: usize| {
        // Long names fill many pages of the log.
        let name = format!("{:x>900}", format!("{locks:p} {task}"));
        loop {
            locks.lock(&name).await.unwrap().release().await.unwrap();
        }
    };
    let busy = [file.client("").await, file.client("").await];
    let load = join_all(busy.iter().flat_map(|locks| (0..100).map(move |task| cycle(locks, task))));
    let mut largest = 0;
    let watch_log = async {
        loop {
            largest = largest.max(file.path("-wal").metadata().unwrap().len());
            sleep(Duration::from_millis(10)).await;
        }
    };
    let _: Result<(Vec<()>, ()), _> =
        timeout(2 * LEASE, async { tokio::join!(load, watch_log) }).await;
    guard.check().unwrap();
    assert!(largest < 16 << 20, "the log grew to {largest} bytes");
}

/// Without its pauses, a client with a backlog would take the write lock again within microseconds.
#[tokio::test]
async fn load_of_back_to_back_batches_lets_another_client_write() {
    let file = File::for_case("load_").await;
    let (busy, other) = (file.backend(""), file.backend("lease=4s"));
    let joins: Vec<_> = (0..256).map(|name| Op::Join(claim(&name.to_string()))).collect();
    let claims: Vec<_> = joins.iter().map(|op| op.claim().clone()).collect();
    busy.apply(&joins).await;
    let backlog = join_all((0..3).map(async |_| {
        loop {
            busy.renew(&claims).await;
        }
    }));
    let renewals = async {
        for _ in 0..10 {
            assert_eq!(other.renew(&[claim(JOB)]).await, [Ok(State::Gone)]);
            sleep(Duration::from_millis(30)).await;
        }
    };
    tokio::select! {
        () = renewals => {}
        _ = backlog => unreachable!(),
    }
}

//! Processes that get in each other's way.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use lock_core::store::{Claim, Op, State};
use lock_core::{Error, Loss, Mode};
use lock_tests::Harness;
use lock_tests::servers::eventually;
use lock_tests::servers::sqlite::single;
use lock_tests::worker::{JOB, Report};
use sqlx::{Connection, Executor};
use tokio::time::sleep;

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
async fn call_that_is_dropped_leaves_the_write_lock_free() {
    let file = File::new().await;
    let (store, other) = (file.backend(""), file.backend(""));
    store.connect().await.unwrap();
    let mut blocker = file.connection().await;
    // The call is dropped just before the driver's thread gets the write lock, and then just after.
    for delay in [0, 30] {
        blocker.execute("BEGIN IMMEDIATE").await.unwrap();
        let mut call = Box::pin(apply(&*store, Op::Join(claim("dropped"))));
        assert!(call.as_mut().now_or_never().is_none());
        blocker.execute("COMMIT").await.unwrap();
        std::thread::sleep(Duration::from_millis(delay));
        drop(call);
        sleep(Duration::from_millis(30)).await;
        assert!(apply(&*other, Op::Try(claim(JOB))).await.is_ok(), "after {delay} ms");
        assert_eq!(apply(&*store, Op::Try(claim(JOB))).await, Ok(State::Busy));
    }
}

#[tokio::test]
async fn log_that_a_reader_has_made_long_is_emptied_later() {
    const LONG: u64 = 10 << 20;
    let file = File::new().await;
    let store = file.backend("");
    store.connect().await.unwrap();
    let write = async || {
        let claims = [(); 50].map(|()| claim(&"x".repeat(1000)));
        store.apply(&claims.clone().map(Op::Join)).await;
        assert!(store.apply(&claims.map(Op::Withdraw)).await.iter().all(Result::is_ok));
        file.path("-wal").metadata().unwrap().len()
    };
    let mut reader = file.connection().await;
    reader.execute("BEGIN; SELECT * FROM state").await.unwrap();
    while write().await < LONG {}
    reader.execute("COMMIT").await.unwrap();

    eventually("the log is short", || async { (write().await < LONG / 2).then_some(()) }).await;
}

/// Each of the busy client's calls reads thousands of rows, so it nearly always has the write lock.
#[tokio::test]
async fn load_of_back_to_back_transactions_lets_another_client_write() {
    let file = File::for_case("load_").await;
    let (busy, other) = (file.backend("lease=1h&max_lease=1h"), file.backend(""));
    let readers: Vec<_> = (0..4000).map(|_| Claim { mode: Mode::Shared, ..claim("x") }).collect();
    busy.apply(&readers.iter().cloned().map(Op::Join).collect::<Vec<_>>()).await;
    let backlog = async {
        loop {
            busy.renew(&readers[..1]).await;
        }
    };
    let renewals = async {
        for _ in 0..8 {
            sleep(Duration::from_millis(30)).await;
            assert_eq!(other.renew(&[claim(JOB)]).await, [Ok(State::Gone)]);
        }
    };
    tokio::select! {
        () = renewals => {}
        () = backlog => {}
    }
}

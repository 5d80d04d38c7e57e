//! Moves money between the rows of a MySQL table, under locks from any store, until the cue.

use fencelock::{Error, Guard, Locks};
use futures_util::future::join_all;
use lock_mysql::{FenceError, fence};
use lock_tests::worker::Report;
use rustix::process::{Signal, getpid, kill_process};
use sqlx::MySqlPool;

use crate::cued;

const ACCOUNTS: [&str; 5] = ["a", "b", "c", "d", "e"];
const TASKS: usize = 4;

/// Worker 0 stops itself once, between its grant and its write.
pub async fn transfer(locks: &Locks, worker: usize, database: &str) {
    let pool = &MySqlPool::connect(database).await.unwrap();
    let task = |task: usize| async move {
        let mut rng = fastrand::Rng::with_seed((worker * TASKS + task) as u64);
        for turn in (0..).take_while(|_| !cued()) {
            if (worker, task, turn) == (0, 0, 3) {
                // With every account, no other task here is stopped inside a transaction.
                let guard = lock_all(locks, &ACCOUNTS).await;
                Report::Stopping(guard.token().into()).send();
                kill_process(getpid(), Signal::STOP).unwrap();
                // The signal may reach this thread a moment after the call returns.
                guard.lost().await;
                pay(pool, &guard, ["a", "b"], 1).await;
            }
            let mut accounts = ACCOUNTS;
            rng.shuffle(&mut accounts);
            let [from, to, ..] = accounts;
            let guard = lock_all(locks, &[from, to]).await;
            pay(pool, &guard, [from, to], rng.i64(1..100)).await;
        }
    };
    join_all((0..TASKS).map(task)).await;
}

/// A call that was stopped for a lease gives up, and is made again.
async fn lock_all(locks: &Locks, names: &[&str]) -> Guard {
    loop {
        match locks.lock_all(names).await {
            Err(Error::Unavailable { .. } | Error::Lost { .. }) => {}
            result => return result.unwrap(),
        }
    }
}

/// It never asks whether the guard is still held: that is left to the fence.
async fn pay(pool: &MySqlPool, guard: &Guard, [from, to]: [&str; 2], amount: i64) {
    let mut tx = pool.begin().await.unwrap();
    let fences = [from.min(to), from.max(to)].map(|name| (name, guard.token_of(name).unwrap()));
    for (name, token) in fences {
        match fence(&mut tx, name, token).await {
            Err(FenceError::Stale { .. }) => return Report::Refused(token.into()).send(),
            result => result.unwrap(),
        }
    }
    for (name, change) in [(from, -amount), (to, amount)] {
        let read = sqlx::query_scalar("SELECT balance FROM accounts WHERE name = ?").bind(name);
        let balance: i64 = read.fetch_one(&mut *tx).await.unwrap();
        let write = sqlx::query("UPDATE accounts SET balance = ? WHERE name = ?");
        write.bind(balance + change).bind(name).execute(&mut *tx).await.unwrap();
    }
    tx.commit().await.unwrap();
    let [(name, token), _] = fences;
    Report::Committed(name.into(), token.into()).send();
}

//! Programs that end, or fork, while they hold a lock.

use lock_tests::servers::Setup;
use lock_tests::worker::Report;

use crate::fleet::Fleet;
use crate::stage::{LONG_LEASE, Stage};

/// Runs a worker to its end, and checks its exit code.
async fn run(stage: &Stage<'_>, job: &str, arguments: &[&str], code: i32) {
    let ending = |report| if let Report::Ended(ending) = report { Some(ending) } else { None };
    let ending = Fleet::start(1, job, &stage.url, arguments).until(ending).await;
    assert_eq!(ending.status().code(), Some(code), "{ending}");
}

/// A withdrawal that merely races with the end of the process sometimes wins, so this repeats.
async fn ending_frees_the_lock(stage: &Stage<'_>, how: &str, code: i32) {
    for _ in 0..5 {
        run(stage, "end", &[how], code).await;
        assert_eq!(stage.queue().await.holders, [], "the lock outlived its process: {how}");
    }
}

pub async fn lock_is_free_once_main_has_returned(setup: &dyn Setup) {
    let stage = Stage::new(setup, LONG_LEASE).await;
    ending_frees_the_lock(&stage, "return", 0).await;
    ending_frees_the_lock(&stage, "return-beside-task", 0).await;
}

pub async fn lock_is_free_once_main_has_panicked(setup: &dyn Setup) {
    ending_frees_the_lock(&Stage::new(setup, LONG_LEASE).await, "panic", 101).await;
}

/// Other threads may work under the guard until the very end, so only its lease may free the lock.
pub async fn process_exit_leaves_a_live_guard_alone(setup: &dyn Setup) {
    let stage = Stage::new(setup, LONG_LEASE).await;
    run(&stage, "end", &["exit"], 0).await;
    assert_eq!(stage.queue().await.holders.len(), 1, "a live guard's claim was withdrawn");
}

/// The checks are in the worker, in `src/bin/worker/fork.rs`.
pub async fn forked_child_inherits_no_lock_and_spares_its_parent(setup: &dyn Setup) {
    run(&Stage::new(setup, LONG_LEASE).await, "fork", &[], 0).await;
}

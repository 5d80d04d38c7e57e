//! A client process for the tests to kill, stop and watch.
//!
//! It prints one [`Report`] a line, takes a line of input as its cue, and ends with its input.

mod bare;
mod contend;
mod count;
mod end;
mod fork;
mod hold;
mod recipes;
mod take;
mod transfer;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use lock_tests::worker::{JOB, Report};

use self::contend::{Task, contend};

/// How often a holder checks its guard.
const STEP: Duration = Duration::from_millis(20);

static CUED: AtomicBool = AtomicBool::new(false);

fn cued() -> bool {
    CUED.load(SeqCst)
}

async fn await_cue() {
    while !cued() {
        tokio::time::sleep(STEP).await;
    }
}

/// A process that is stopped, or that hangs, cannot see its input end.
fn die_with_parent() {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL)).unwrap();
}

fn main() {
    die_with_parent();
    std::thread::spawn(|| {
        std::io::stdin().lines().for_each(|_| CUED.store(true, SeqCst));
        std::process::exit(0);
    });
    // A panic in any task, the library's included, must fail the test.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("a worker {panic}");
        Report::Failed(panic.to_string()).send();
    }));

    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let [job, url, number, rest @ ..] = arguments.as_slice() else {
        panic!("usage: worker JOB URL NUMBER [ARGUMENT]...")
    };
    match (*job, rest) {
        ("end", [how]) => end::end_while_holding(url, how),
        ("fork", []) => fork::fork_while_holding(url),
        _ => work_and_stay(job, url, number.parse().unwrap(), rest),
    }
}

#[tokio::main(worker_threads = 2)]
async fn work_and_stay(job: &str, url: &str, worker: usize, rest: &[&str]) {
    // The client outlives the job, so that what it leaves behind is not hidden by its end.
    let locks = &fencelock::connect_lazy(url).unwrap();
    let mix = Task::mix(locks.config().lease());
    match (job, rest) {
        ("hold", []) => hold::hold(locks, worker).await,
        ("count", [file, times]) => count::count(Some(locks), file, times.parse().unwrap()).await,
        ("count-unlocked", [file, times]) => count::count(None, file, times.parse().unwrap()).await,
        ("contend", [seed]) => contend(locks, worker, seed.parse().unwrap(), mix).await,
        ("contend-bare", [seed]) => {
            contend(&bare::Bare::new(url), worker, seed.parse().unwrap(), mix).await
        }
        ("permits", []) => contend(locks, worker, worker as u64, [Task::Pool; 4]).await,
        ("lead", []) => contend(locks, worker, 0, [Task::Leader(JOB)]).await,
        ("miss", [cache, callers]) => {
            recipes::miss(locks, worker, cache.as_ref(), callers.parse().unwrap()).await
        }
        ("miss-failing", []) => recipes::miss_on_a_bad_day(locks, worker, false).await,
        ("miss-fail-open", []) => recipes::miss_on_a_bad_day(locks, worker, true).await,
        ("schedule", []) => recipes::schedule(locks, worker).await,
        ("transfer", [database]) => transfer::transfer(locks, worker, database).await,
        _ => panic!("unknown job {job:?}, or wrong arguments"),
    }
    Report::Done.send();
    std::future::pending().await
}

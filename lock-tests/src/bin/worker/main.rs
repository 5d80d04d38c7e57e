//! A client process for the tests to kill, stop and watch.
//!
//! It prints one [`Report`] a line, takes a line of input as its cue, and ends with its input.

mod bare;
mod contend;
mod count;
mod hold;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use lock_tests::worker::Report;

/// How often a holder checks its guard.
const STEP: Duration = Duration::from_millis(20);

static CUED: AtomicBool = AtomicBool::new(false);

fn cued() -> bool {
    CUED.load(SeqCst)
}

#[tokio::main(worker_threads = 2)]
async fn main() {
    // A stopped process cannot see its input end.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL)).unwrap();
    std::thread::spawn(|| {
        std::io::stdin().lines().for_each(|_| CUED.store(true, SeqCst));
        std::process::exit(0);
    });
    // A panic in any task, the library's included, must fail the test.
    std::panic::set_hook(Box::new(|panic| Report::Failed(panic.to_string()).send()));

    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let connect = |url| async move { fencelock::connect(url).await.unwrap() };
    // The client outlives the job, so that what it leaves behind is not hidden by its end.
    let _locks = match arguments[..] {
        ["hold", url] => {
            let locks = connect(url).await;
            hold::hold(&locks).await;
            Some(locks)
        }
        ["count", url, file, times] => {
            let locks = connect(url).await;
            count::count(Some(&locks), file, times.parse().unwrap()).await;
            Some(locks)
        }
        ["count-unlocked", _, file, times] => {
            count::count(None, file, times.parse().unwrap()).await;
            None
        }
        ["contend", url, number, seed] => {
            let locks = fencelock::connect_lazy(url).unwrap();
            contend::contend(&locks, number.parse().unwrap(), seed.parse().unwrap()).await;
            Some(locks)
        }
        ["contend-bare", url, number, seed] => {
            let bare = bare::Bare::new(url);
            contend::contend(&bare, number.parse().unwrap(), seed.parse().unwrap()).await;
            None
        }
        _ => panic!("unknown job {:?}", arguments.first()),
    };
    Report::Done.send();
    std::future::pending().await
}

//! An async `main` that ends while it has a guard.

use std::future::pending;

use lock_tests::worker::JOB;

/// `how` is `return`, `return-beside-task`, `panic` or `exit`.
#[tokio::main(worker_threads = 2)]
pub async fn end_while_holding(url: &str, how: &str) {
    let locks = fencelock::connect(url).await.unwrap();
    let guard = locks.lock(JOB).await.unwrap();
    match how {
        "return" => {}
        // The guard is dropped only when the runtime shuts down.
        "return-beside-task" => drop(tokio::spawn(async move {
            let _guard = guard;
            pending::<()>().await;
        })),
        "panic" => {
            // This panic is no failure of the test.
            drop(std::panic::take_hook());
            panic!("the work failed");
        }
        "exit" => std::process::exit(0),
        _ => panic!("unknown ending {how:?}"),
    }
}

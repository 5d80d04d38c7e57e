//! Cases wait for events, and not for time to pass.

use std::fmt::Debug;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// How long a test waits for something that must happen. No test asserts speed, and a ZooKeeper
/// server takes up to a minute to remove what a crashed client left.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `condition` holds, and panics if it never does.
pub(super) async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !condition().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, waiting).await.unwrap_or_else(|_| panic!("waited in vain until {what}"));
}

/// What a task returns, if it succeeds in time.
pub(super) async fn outcome<T, E: Debug>(task: JoinHandle<Result<T, E>>) -> T {
    timeout(PATIENCE, task).await.expect("the task never ends").unwrap().unwrap()
}

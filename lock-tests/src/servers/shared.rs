//! One set-up for many tests.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Mutex;

use super::run::{BACKGROUND, background};

/// How long a set-up outlives its last test, in case another follows.
const LINGER: Duration = Duration::from_secs(3);

/// A set-up in a `static`, which starts on first use and stops soon after its last.
///
/// ```
/// # use lock_tests::servers::Shared;
/// # async fn single() {}
/// # type Single = ();
/// static SINGLE: Shared<Single> = Shared::new(|| Box::pin(single()));
/// ```
pub struct Shared<S> {
    start: fn() -> BoxFuture<'static, S>,
    running: Mutex<Weak<S>>,
}

impl<S: Send + Sync + 'static> Shared<S> {
    /// `start` runs on a runtime that never ends, so the set-up may keep tasks and connections.
    pub const fn new(start: fn() -> BoxFuture<'static, S>) -> Self {
        Self { start, running: Mutex::const_new(Weak::new()) }
    }

    /// The running set-up.
    pub async fn get(&self) -> Arc<S> {
        let mut running = self.running.lock().await;
        if let Some(setup) = running.upgrade() {
            return setup;
        }
        let setup = Arc::new(background((self.start)()).await);
        *running = Arc::downgrade(&setup);
        BACKGROUND.spawn(linger(Arc::clone(&setup)));
        setup
    }
}

async fn linger<S>(setup: Arc<S>) {
    const STEP: Duration = Duration::from_millis(20);
    let mut unused = Duration::ZERO;
    while unused < LINGER {
        tokio::time::sleep(STEP).await;
        unused = if Arc::strong_count(&setup) == 1 { unused + STEP } else { Duration::ZERO };
    }
}

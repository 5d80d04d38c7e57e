//! What the callers of `single_flight` in one process share.

use std::any::{Any, TypeId};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::watch;

use crate::Error;
use crate::held::PerName;

/// A flight ends in an error once so many of its loads have failed.
const MOST_FAILURES: u32 = 2;

/// Callers share a flight if they have all of this in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct FlightKey {
    pub names: PerName<Arc<str>>,
    pub value_type: TypeId,
    /// A caller that would go on without the store must not wait for one that would not.
    pub fails_open: bool,
}

/// The callers of one client that have missed one value in their cache.
#[derive(Default)]
pub(crate) struct Flight {
    /// The caller that holds this, the leader, talks to the store and loads for all of them.
    pub leader: tokio::sync::Mutex<()>,
    outcome: watch::Sender<Option<Result<SharedValue, Error>>>,
    failures: AtomicU32,
}

/// The mutex lets threads share a value that is `Send` but not `Sync`.
type SharedValue = Arc<Mutex<dyn Any + Send>>;

impl Flight {
    pub(crate) fn has_ended(&self) -> bool {
        self.outcome.borrow().is_some()
    }

    pub(crate) async fn ended(&self) {
        let _ = self.outcome.subscribe().wait_for(Option::is_some).await;
    }

    /// A copy of the value, or the error, once the flight has ended.
    pub(crate) fn outcome<T: Clone + 'static>(&self) -> Option<Result<T, Error>> {
        let copy = |value: SharedValue| {
            value.lock().unwrap_or_else(PoisonError::into_inner).downcast_ref().cloned()
        };
        let outcome = self.outcome.borrow().clone();
        outcome?.map(copy).transpose()
    }

    pub(crate) fn succeed<T: Clone + Send + 'static>(&self, value: &T) {
        self.outcome.send_replace(Some(Ok(Arc::new(Mutex::new(value.clone())))));
    }

    pub(crate) fn fail(&self, error: Error) {
        self.outcome.send_if_modified(|outcome| outcome.get_or_insert(Err(error)).is_err());
    }

    /// Notes that another process has let go of the lock and left no value. That counts as a first
    /// failure, so this process does not repeat its own load.
    pub(crate) fn note_failure_elsewhere(&self) {
        self.failures.fetch_max(1, Relaxed);
    }

    /// Notes a failed load. After the first, another caller tries.
    pub(crate) fn note_failure(&self, name: &str) {
        if self.failures.fetch_add(1, Relaxed) + 1 >= MOST_FAILURES {
            self.fail(Error::LoadFailed { name: name.into() });
        }
    }
}

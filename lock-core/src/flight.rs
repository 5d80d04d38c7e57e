//! What the callers of `single_flight` in one process share.

use std::any::{Any, TypeId};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::watch;

use crate::Error;
use crate::held::PerName;

/// A flight ends in an error once so many of its loads have failed.
const MOST_FAILURES: u32 = 2;

/// Or once so many have been cancelled. If the origin hangs and the callers have timeouts of their own,
/// each would otherwise start a load just before it is cancelled.
const MOST_CANCELLATIONS: u32 = 4;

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
    cancellations: AtomicU32,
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

    /// Ends the flight with this error, unless it has ended.
    pub(crate) fn fail(&self, error: Error) {
        self.outcome.send_if_modified(|outcome| outcome.get_or_insert(Err(error)).is_err());
    }

    /// Notes that another process has let go of the lock and left no value. That counts as a first
    /// failure, so this process does not repeat its own load.
    pub(crate) fn note_failure_elsewhere(&self) {
        self.failures.fetch_max(1, Relaxed);
    }

    pub(crate) fn start_load<'a>(&'a self, name: &'a str) -> Attempt<'a> {
        Attempt { flight: self, name, has_ended: false }
    }
}

/// One load. If it is dropped before its end, it has been cancelled or has panicked.
pub(crate) struct Attempt<'a> {
    flight: &'a Flight,
    name: &'a str,
    has_ended: bool,
}

impl Attempt<'_> {
    /// `None` means that the load has failed.
    pub(crate) fn end<T: Clone + Send + 'static>(mut self, value: Option<&T>) {
        value.inspect(|&value| self.flight.succeed(value));
        self.has_ended = true;
    }
}

impl Drop for Attempt<'_> {
    /// After a success, this changes nothing.
    fn drop(&mut self) {
        let (count, limit) = match self.has_ended || std::thread::panicking() {
            true => (&self.flight.failures, MOST_FAILURES),
            false => (&self.flight.cancellations, MOST_CANCELLATIONS),
        };
        if count.fetch_add(1, Relaxed) + 1 >= limit {
            self.flight.fail(Error::LoadFailed { name: self.name.into() });
        }
    }
}

//! Calls to the store that are no part of a batch, such as `inspect` and `stamp`.
//!
//! Each runs as a task of its own on the I/O thread. So a caller that is cancelled never cancels
//! a call, which would cost the backend its connection.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Notify, Semaphore, oneshot};

use crate::runtime::Runtime;
use crate::store::{Moment, Partition, StoreError};
use crate::time_limit::{REQUEST_TIMEOUT, no_answer, within};
use crate::{DistributedLock, Error};

/// Calls one method of the store, with the arguments `A`.
pub(crate) type Method<A, T> =
    for<'a> fn(&'a dyn DistributedLock, &'a A) -> BoxFuture<'a, Result<T, StoreError>>;

pub(crate) struct Queries {
    store: Arc<dyn DistributedLock>,
    slots: Mutex<HashMap<Partition, Arc<Slots>>>,
}

/// Bounds the calls in flight on one partition, and so a backend's connections.
struct Slots {
    free: Semaphore,
    /// Fires when a call has run out of time. The calls that wait for a slot then fail too, and
    /// do not each wait for a timeout of their own.
    timed_out: Notify,
}

impl Queries {
    pub(crate) fn new(store: Arc<dyn DistributedLock>) -> Self {
        Self { store, slots: Mutex::default() }
    }

    /// Makes the call once. The outer error means that it never finished.
    pub(crate) async fn call<A: Send + Sync + 'static, T: Send + 'static>(
        &self,
        runtime: Runtime,
        name: Option<&str>,
        limit: Duration,
        arguments: A,
        method: Method<A, T>,
    ) -> Result<Result<T, StoreError>, Error> {
        let (store, slots) = (self.store.clone(), self.slots_of(name));
        let (mut reply, result) = oneshot::channel();
        runtime.spawn(async move {
            let slot = tokio::select! {
                biased;
                () = reply.closed() => return,
                () = slots.timed_out.notified() => Err(no_answer(REQUEST_TIMEOUT)),
                slot = slots.free.acquire() => Ok(slot),
            };
            let call = async {
                let (_slot, started) = (slot?, Moment::now());
                let result = within(limit, method(&*store, &arguments)).await.flatten();
                if result.is_err() && Moment::now().since(started) >= limit {
                    slots.timed_out.notify_waiters();
                }
                result
            };
            let result = AssertUnwindSafe(call).catch_unwind().await;
            let panicked = |panic: Box<_>| Error::panicked(store.config().to_string(), &*panic);
            let _ = reply.send(result.map_err(panicked));
        });
        result.await.map_err(|_| Error::Closed)?
    }

    /// A call that is not about one name counts towards the default partition.
    fn slots_of(&self, name: Option<&str>) -> Arc<Slots> {
        let partition = name.map(|name| self.store.partition(name)).unwrap_or_default();
        let size = || self.store.limits().queries_in_flight.clamp(1, Semaphore::MAX_PERMITS);
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Slots { free: Semaphore::new(size()), timed_out: Notify::new() };
        slots.entry(partition).or_insert_with(|| Arc::new(new())).clone()
    }
}

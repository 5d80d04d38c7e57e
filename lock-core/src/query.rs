//! Calls to the store that are no part of a batch, such as `inspect` and `stamp`.
//!
//! Each runs as a task of its own on the I/O thread. So a caller that is cancelled never cancels
//! a call, which would cost the backend its connection.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use crate::runtime::Runtime;
use crate::store::{Partition, StoreError};
use crate::time_limit::{REQUEST_TIMEOUT, no_answer, within};
use crate::{DistributedLock, Error};

/// Calls one method of the store, with the arguments `A`.
pub(crate) type Method<A, T> =
    for<'a> fn(&'a dyn DistributedLock, &'a A) -> BoxFuture<'a, Result<T, StoreError>>;

pub(crate) struct Queries {
    store: Arc<dyn DistributedLock>,
    /// These bound the calls in flight, and so a backend's connections.
    slots: Mutex<HashMap<Partition, Arc<Semaphore>>>,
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
        arguments: A,
        method: Method<A, T>,
    ) -> Result<Result<T, StoreError>, Error> {
        let (store, slots) = (self.store.clone(), self.slots_of(name));
        let (mut reply, result) = oneshot::channel();
        runtime.spawn(async move {
            let slot = tokio::select! {
                biased;
                () = reply.closed() => return,
                slot = timeout(REQUEST_TIMEOUT, slots.acquire()) => slot,
            };
            let call = async {
                let _slot = slot.map_err(|_| no_answer(REQUEST_TIMEOUT))?;
                within(REQUEST_TIMEOUT, method(&*store, &arguments)).await?
            };
            let result = AssertUnwindSafe(call).catch_unwind().await;
            let panicked = |panic: Box<_>| Error::panicked(store.config().to_string(), &*panic);
            let _ = reply.send(result.map_err(panicked));
        });
        result.await.map_err(|_| Error::Closed)?
    }

    /// A call that is not about one name counts towards the default partition.
    fn slots_of(&self, name: Option<&str>) -> Arc<Semaphore> {
        let partition = name.map(|name| self.store.partition(name)).unwrap_or_default();
        let size = || self.store.limits().queries_in_flight.clamp(1, Semaphore::MAX_PERMITS);
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        slots.entry(partition).or_insert_with(|| Arc::new(Semaphore::new(size()))).clone()
    }
}

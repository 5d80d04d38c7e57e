//! A client in a case.

use std::ops::Deref;
use std::sync::Arc;

use lock_core::{DistributedLock, Error, Guard, Locks, Request};
use tokio::task::JoinHandle;

use super::link::Link;
use super::wait::until;

/// A [`Locks`] whose link to the store can be broken.
#[derive(Clone)]
pub(super) struct Client {
    locks: Locks,
    /// The link.
    pub link: Arc<Link>,
}

impl Deref for Client {
    type Target = Locks;

    fn deref(&self) -> &Locks {
        &self.locks
    }
}

impl Client {
    pub(super) fn new(store: Arc<dyn DistributedLock>) -> Self {
        let link = Arc::new(Link::new(store));
        Self { locks: Locks::from(link.clone() as Arc<dyn DistributedLock>), link }
    }

    /// Starts `request` in a task, and returns once it waits in the queue of `name`.
    pub(super) async fn enqueue(
        &self,
        name: &str,
        request: Request,
    ) -> JoinHandle<Result<Guard, Error>> {
        let before = self.inspect(name).await.unwrap().waiters.len();
        let waiter = tokio::spawn(request.into_future());
        until("the claim waits", async || {
            assert!(!waiter.is_finished(), "the claim did not wait");
            self.inspect(name).await.unwrap().waiters.len() > before
        })
        .await;
        waiter
    }

    /// Starts a plain `lock` in a task, and returns once it waits.
    pub(super) async fn wait_for(&self, name: &str) -> JoinHandle<Result<Guard, Error>> {
        self.enqueue(name, self.lock(name)).await
    }

    /// Whether someone has `name`.
    pub(super) async fn is_busy(&self, name: &str) -> bool {
        match self.try_lock(name).await.unwrap() {
            Some(guard) => guard.release().await.map(|()| false).unwrap(),
            None => true,
        }
    }
}

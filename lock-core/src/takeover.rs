//! Revokes a holder that is alive but stuck.
//!
//! The store's clock gives the holder's age, and the revocation names the holder's token, so it
//! never hits a newer one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::claim_handle::ClaimHandle;
use crate::client::Client;
use crate::keeper::{Outcome, TIMEOUT_GRACE, WaitPolicy};
use crate::store::{Moment, StoreError, Target};
use crate::{DistributedLock, Entry, Error, Mode, Queue};

/// After this many failures in a row, a waiter stops trying to take over, and only waits.
const TRIES: usize = 3;

/// The least time between two inspections of the queue.
const MIN_GAP: Duration = Duration::from_millis(20);

/// A claim that revokes the holders which have had the lock for longer than `age`.
pub(crate) struct Takeover<'a> {
    pub client: &'a Client,
    pub name: &'a Arc<str>,
    pub mode: Mode,
    pub age: Duration,
}

impl Takeover<'_> {
    pub(crate) async fn claim(&self, mut wait: WaitPolicy) -> Result<Outcome<ClaimHandle>, Error> {
        let Self { client, name, mode, .. } = *self;
        if wait == WaitPolicy::Never {
            match ClaimHandle::claim(client, name, mode, wait, None).await? {
                Outcome::Busy => {}
                claimed => return Ok(claimed),
            }
            let queue = client.inspect(name).await?;
            let Some(holder) = self.overdue(&queue).next() else { return Ok(Outcome::Busy) };
            // A try waits for the holder to go only if nobody is ahead of it.
            if !queue.waiters.is_empty() {
                self.revoke_overdue(&queue).await?;
                return Ok(Outcome::Busy);
            }
            // The holder may have renewed since, so it can stay for a whole lease yet.
            let lease = client.config().max_lease().max(holder.lease_left.unwrap_or_default());
            wait = WaitPolicy::Until(Moment::now() + lease + TIMEOUT_GRACE);
        }
        let (queued, is_queued) = oneshot::channel();
        let watch = async {
            if is_queued.await.is_ok() {
                // An error means that the client has ended, which the claim reports.
                let _ = self.watch().await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            claimed = ClaimHandle::claim(client, name, mode, wait, Some(queued)) => claimed,
            never = watch => never,
        }
    }

    /// Inspects the queue whenever a holder may have become overdue, and revokes it if so.
    async fn watch(&self) -> Result<(), Error> {
        let Self { client, name, age, .. } = *self;
        let watcher = client.takeovers.get_or_insert((name.clone(), age), |_| true);
        let _watching = watcher.lock().await;
        let mut failures = 0;
        while failures < TRIES {
            let look = async {
                let queue = client.inspect(name).await?;
                // With no waiter, this claim has been granted.
                if !queue.waiters.is_empty() {
                    self.revoke_overdue(&queue).await?;
                }
                Ok::<_, Error>(queue)
            };
            let gap = match look.await {
                Ok(queue) => {
                    failures = 0;
                    let ages = queue.holders.iter().filter_map(|holder| holder.held_for);
                    age - ages.filter(|&held_for| held_for < age).max().unwrap_or_default()
                }
                Err(error) => {
                    failures += 1;
                    tracing::warn!(name = &**name, %error, "takeover failed, on try {failures} of {TRIES}");
                    client.config().lease() / 2
                }
            };
            client.sleep(gap.max(MIN_GAP)).await?;
        }
        Ok(())
    }

    /// The holders that have had the lock for too long. In a semaphore, only one for each waiter.
    fn overdue<'a>(&self, queue: &'a Queue) -> impl Iterator<Item = &'a Entry> {
        let age = self.age;
        let slots = matches!(self.mode, Mode::Slots(_))
            && queue.holders.iter().all(|holder| holder.mode == self.mode);
        let needed = if slots { queue.waiters.len().max(1) } else { usize::MAX };
        queue
            .holders
            .iter()
            .filter(move |holder| !holder.is_foreign() && holder.held_for >= Some(age))
            .take(needed)
    }

    async fn revoke_overdue(&self, queue: &Queue) -> Result<(), Error> {
        for holder in self.overdue(queue).filter(|holder| !holder.revoked) {
            let arguments = (self.name.clone(), holder.clone());
            self.client
                .query(Some(self.name), arguments, |store, (name, holder)| {
                    Box::pin(revoke(store, name, holder))
                })
                .await?;
        }
        Ok(())
    }
}

/// This logs on the I/O thread, since the waiter may be granted, and stop watching, before the reply.
async fn revoke(store: &dyn DistributedLock, name: &str, holder: &Entry) -> Result<(), StoreError> {
    if let Some(token) = holder.token
        && store.revoke(name, Target::Token(token)).await?
    {
        tracing::warn!(name, %token, holder = holder.label, held_for = ?holder.held_for, "taking over a lock");
    }
    Ok(())
}

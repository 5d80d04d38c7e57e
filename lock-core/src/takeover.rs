//! Revokes a holder that is alive but stuck.
//!
//! The store's clock gives the holder's age, and the revocation names the holder's token, so it
//! never hits a newer one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::handle::Handle;
use crate::keeper::{LAST_CALL, Outcome, Patience};
use crate::plan::Plan;
use crate::store::Moment;
use crate::{Entry, Error, Mode, Queue};

/// How many times in a row a takeover may fail before its waiter just waits.
const TRIES: usize = 3;

/// The least time between two looks at the queue.
const PACE: Duration = Duration::from_millis(20);

impl Plan {
    pub(crate) async fn claim_or_take_over(
        &self,
        name: &Arc<str>,
        mut patience: Patience,
        age: Duration,
    ) -> Result<Outcome<Handle>, Error> {
        if patience == Patience::None {
            match Handle::claim(self, name, patience, None).await? {
                Outcome::Busy => {}
                claimed => return Ok(claimed),
            }
            let queue = self.locks.inspect(&**name).await?;
            let Some(holder) = self.overdue(&queue, age).next() else { return Ok(Outcome::Busy) };
            // Only a try that is next waits for the holder to go.
            if !queue.waiters.is_empty() {
                self.revoke_overdue(&queue, age).await?;
                return Ok(Outcome::Busy);
            }
            // The holder may have renewed since, so it can stay for a whole lease yet.
            let lease = self.locks.config().max_lease().max(holder.lease_left.unwrap_or_default());
            patience = Patience::Until(Moment::now() + lease + LAST_CALL);
        }
        let (queued, is_queued) = oneshot::channel();
        let watch = async {
            if is_queued.await.is_ok() {
                self.watch(name, age).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            claimed = Handle::claim(self, name, patience, Some(queued)) => claimed,
            never = watch => never,
        }
    }

    async fn watch(&self, name: &Arc<str>, age: Duration) {
        let watch = self.locks.0.watches.join((name.clone(), age), |_| true);
        let _turn = watch.lock().await;
        let mut failures = 0;
        while failures < TRIES {
            let look = async {
                let queue = self.locks.inspect(&**name).await?;
                // With no waiter, this claim has been granted.
                if !queue.waiters.is_empty() {
                    self.revoke_overdue(&queue, age).await?;
                }
                Ok::<_, Error>(queue)
            };
            let pause = match look.await {
                Ok(queue) => {
                    failures = 0;
                    let ages = queue.holders.iter().filter_map(|holder| holder.held_for);
                    age - ages.filter(|&held_for| held_for < age).max().unwrap_or_default()
                }
                Err(error) => {
                    failures += 1;
                    tracing::warn!(name = &**name, %error, "takeover failed, on try {failures} of {TRIES}");
                    self.locks.config().lease() / 2
                }
            };
            sleep(pause.max(PACE)).await;
        }
    }

    /// The holders that stand in this claim's way for too long. Of slots, one for each waiter is enough.
    fn overdue<'a>(&self, queue: &'a Queue, age: Duration) -> impl Iterator<Item = &'a Entry> {
        let slots = matches!(self.mode, Mode::Slots(_))
            && queue.holders.iter().all(|holder| holder.mode == self.mode);
        let needed = if slots { queue.waiters.len().max(1) } else { usize::MAX };
        queue
            .holders
            .iter()
            .filter(move |holder| !holder.is_foreign() && holder.held_for >= Some(age))
            .take(needed)
    }

    async fn revoke_overdue(&self, queue: &Queue, age: Duration) -> Result<(), Error> {
        for holder in self.overdue(queue, age).filter(|holder| !holder.revoked) {
            if let Some(token) = holder.token
                && self.locks.revoke(&queue.name, token).await?
            {
                tracing::warn!(name = queue.name, %token, holder = holder.label, held_for = ?holder.held_for, "taking over a lock");
            }
        }
        Ok(())
    }
}

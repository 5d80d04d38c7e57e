//! What the clients of one in-memory store share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use crate::store::{ClaimId, ClaimQueue, StoredClaim};

/// A lock's prefix and name.
pub(super) type Key = (Arc<str>, Arc<str>);

#[derive(Default)]
pub(super) struct Data {
    /// A name with no claim has no queue.
    pub queues: BTreeMap<Key, ClaimQueue>,
    pub stamps: HashMap<Key, Stamp>,
    /// The `token_offset` of each prefix that has one.
    pub token_offsets: HashMap<Arc<str>, u64>,
    /// Where each client hears of its grants and revocations, by the client's number.
    pub clients: HashMap<u64, UnboundedSender<ClaimId>>,
    pub last_client: u64,
    pub last_token: u64,
}

pub(super) struct Stamp {
    pub made_at: Duration,
    pub expires_at: Duration,
}

impl Data {
    /// Runs `change` on a name's queue, and notifies the clients whose claims it has moved.
    pub(super) fn change<T>(&mut self, key: &Key, change: impl FnOnce(&mut ClaimQueue) -> T) -> T {
        let queue = self.queues.entry(key.clone()).or_default();
        let result = change(queue);
        queue.take_notifications().for_each(|claim| notify(&self.clients, claim));
        if queue.claims().next().is_none() {
            self.queues.remove(key);
        }
        result
    }

    /// Deletes the holders of `name` under every prefix, and says whether there were any.
    pub(super) fn delete_holders(&mut self, name: &str, now: Duration) -> bool {
        self.sweep(now);
        let mut holders = Vec::new();
        for (key, queue) in self.queues.iter().filter(|(key, _)| &*key.1 == name) {
            let granted = queue.claims().take_while(|claim| claim.granted_at.is_some());
            holders.extend(granted.map(|claim| (key.clone(), claim.clone())));
        }
        for (key, holder) in &holders {
            notify(&self.clients, holder);
            self.change(key, |queue| queue.withdraw(holder.id, now));
        }
        !holders.is_empty()
    }

    /// Deletes every claim and stamp that has expired.
    pub(super) fn sweep(&mut self, now: Duration) {
        self.stamps.retain(|_, stamp| stamp.expires_at > now);
        self.queues.retain(|_, queue| {
            queue.expire(now);
            queue.take_notifications().for_each(|claim| notify(&self.clients, claim));
            queue.claims().next().is_some()
        });
    }
}

fn notify(clients: &HashMap<u64, UnboundedSender<ClaimId>>, claim: &StoredClaim) {
    let _ = clients.get(&claim.client).map(|client| client.send(claim.id));
}

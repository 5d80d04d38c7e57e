//! What the clients of one in-memory store share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use crate::store::{ClaimId, ClaimQueue, Stamp, StoredClaim};

/// A lock's prefix and name.
pub(super) type Key = (Arc<str>, Arc<str>);

#[derive(Default)]
pub(super) struct Data {
    /// A name with no claim has no queue.
    pub queues: BTreeMap<Key, ClaimQueue>,
    pub stamps: HashMap<Key, StoredStamp>,
    /// The `token_offset` of each prefix that has one.
    pub token_offsets: HashMap<Arc<str>, u64>,
    /// Where each client hears of its grants and revocations, by the client's number.
    pub clients: HashMap<u64, UnboundedSender<ClaimId>>,
    pub last_client: u64,
    pub last_token: u64,
}

pub(super) struct StoredStamp {
    pub made_at: Duration,
    pub expires_at: Duration,
}

impl StoredStamp {
    pub(super) fn if_kept(&self, name: &str, now: Duration) -> Option<Stamp> {
        let (age, left) = (now.saturating_sub(self.made_at), self.expires_at.saturating_sub(now));
        (!left.is_zero()).then(|| Stamp { name: name.into(), age, left })
    }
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

    /// The claims on `name` that pass `test`, under every prefix.
    pub(super) fn claims(
        &mut self,
        name: &str,
        now: Duration,
        test: impl Fn(&StoredClaim) -> bool,
    ) -> Vec<(Key, StoredClaim)> {
        self.sweep(now);
        let queues = self.queues.iter().filter(|(key, _)| &*key.1 == name);
        let claims = queues.flat_map(|(key, queue)| queue.claims().map(move |claim| (key, claim)));
        claims
            .filter(|(_, claim)| test(claim))
            .map(|(key, claim)| (key.clone(), claim.clone()))
            .collect()
    }

    /// Deletes a claim that its client has not withdrawn, and tells that client.
    pub(super) fn delete(&mut self, key: &Key, claim: &StoredClaim, now: Duration) {
        notify(&self.clients, claim);
        self.change(key, |queue| queue.withdraw(claim.id, now));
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

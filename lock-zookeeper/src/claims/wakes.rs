//! The claims that lock-core should check, until `changed` returns them.

use std::collections::BTreeSet;
use std::mem;

use lock_core::store::{ClaimId, Wake};
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Wakes {
    all: Notify,
    some: Notify,
    claims: Mutex<BTreeSet<ClaimId>>,
}

impl Wakes {
    pub(crate) fn all(&self) {
        self.all.notify_one();
    }

    pub(crate) fn claim(&self, id: ClaimId) {
        self.claims.lock().insert(id);
        self.some.notify_one();
    }

    pub(crate) async fn next(&self) -> Wake {
        loop {
            let claims = mem::take(&mut *self.claims.lock());
            if !claims.is_empty() {
                return Wake::Claims(claims.into_iter().collect());
            }
            tokio::select! {
                () = self.all.notified() => return Wake::All,
                () = self.some.notified() => {}
            }
        }
    }
}

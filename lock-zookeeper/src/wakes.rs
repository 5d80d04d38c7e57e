//! Hints on their way to the keeper.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Mutex;

use lock_core::store::{ClaimId, Wake};
use tokio::sync::Notify;

use crate::connection::lock;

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
        lock(&self.claims).insert(id);
        self.some.notify_one();
    }

    pub(crate) async fn next(&self) -> Wake {
        loop {
            let claims = mem::take(&mut *lock(&self.claims));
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

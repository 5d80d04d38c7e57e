//! The claims of one [`Owner`](crate::Owner), which it can enter again.

use std::sync::Arc;

use crate::claim_handle::ClaimHandle;
use crate::client::Client;
use crate::store::Moment;
use crate::weak_map::WeakMap;
use crate::{Error, Mode};

#[derive(Debug, Default)]
pub(crate) struct OwnedClaims {
    handles: WeakMap<Arc<str>, ClaimHandle>,
    /// One task at a time asks the store for a name, or the owner would wait behind itself.
    askers: WeakMap<Arc<str>, tokio::sync::Mutex<()>>,
}

impl OwnedClaims {
    /// The owner's claim on `name` if it has one, and otherwise the result of `new_claim`.
    pub(crate) async fn enter(
        &self,
        client: &Client,
        name: &Arc<str>,
        mode: Mode,
        deadline: Option<Moment>,
        new_claim: impl Future<Output = Result<ClaimHandle, Error>>,
    ) -> Result<Arc<ClaimHandle>, Error> {
        let asker = self.askers.get_or_insert(name.clone(), |_| true);
        // At the deadline it asks the store all the same: only the store can say that a lock is busy.
        let _asking = client.until(deadline, asker.lock()).await?;
        if let Some(handle) = self.handles.get(name) {
            return reenter(handle, mode);
        }
        match new_claim.await {
            Ok(handle) => {
                let handle = Arc::new(handle);
                self.handles.insert(name.clone(), &handle);
                Ok(handle)
            }
            Err(error) => reenter(self.handles.get(name).ok_or(error)?, mode),
        }
    }
}

fn reenter(handle: Arc<ClaimHandle>, mode: Mode) -> Result<Arc<ClaimHandle>, Error> {
    let grant = &handle.grant;
    // A new claim would hide from the outer work that it is no longer protected.
    if let Some(cause) = grant.loss() {
        return Err(grant.error(cause));
    }
    if ![Mode::Exclusive, mode].contains(&grant.claim.mode) {
        let cause = format!(
            "this owner holds it as {}, and would wait for itself to get it as {mode}",
            grant.claim.mode
        );
        return Err(Error::Mismatch { name: grant.claim.name.to_string(), cause });
    }
    Ok(handle)
}

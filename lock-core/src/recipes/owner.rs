//! Reentrancy.

use std::fmt;
use std::sync::Arc;

use crate::handle::Handle;
use crate::plan::{Plan, until};
use crate::store::Moment;
use crate::weak_map::WeakMap;
use crate::{Error, Locks, Mode, Request, Try};

/// A holder that can take its own locks again. Clones are the same owner, and nothing else is.
///
/// The guards of one name share a claim and a token, and the last to go releases it. An owner that
/// holds a name exclusively can take it again in any mode, and otherwise only in the same.
/// A `max_hold` on any of its guards bounds the claim, and so all of them.
///
/// ```
/// # lock_core::doctest(async |locks| {
/// let owner = locks.owner();
/// let outer = owner.lock("report").await?;
/// let inner = owner.lock("report").await?;
/// assert_eq!(inner.token(), outer.token());
/// drop(inner);
/// assert!(locks.try_lock("report").await?.is_none());
/// # Ok(()) });
/// ```
#[derive(Clone)]
pub struct Owner(Arc<Holdings>);

struct Holdings {
    locks: Locks,
    handles: WeakMap<Arc<str>, Handle>,
    /// One task at a time asks the store for a name, or the owner would wait behind itself.
    turns: WeakMap<Arc<str>, tokio::sync::Mutex<()>>,
}

impl Owner {
    pub(crate) fn new(locks: Locks) -> Self {
        Self(Arc::new(Holdings { locks, handles: WeakMap::default(), turns: WeakMap::default() }))
    }

    /// [`Locks::lock`], as this owner.
    pub fn lock(&self, name: impl AsRef<str>) -> Request {
        self.lock_all([name])
    }

    /// [`Locks::try_lock`], as this owner.
    pub fn try_lock(&self, name: impl AsRef<str>) -> Request<Try> {
        self.try_lock_all([name])
    }

    /// [`Locks::lock_all`], as this owner.
    pub fn lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Request {
        Request::new(self.0.locks.clone(), Some(self.clone()), names)
    }

    /// [`Locks::try_lock_all`], as this owner.
    pub fn try_lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Request<Try> {
        Request::new(self.0.locks.clone(), Some(self.clone()), names)
    }

    pub(crate) async fn enter(
        &self,
        plan: &Plan,
        name: &Arc<str>,
        deadline: Option<Moment>,
    ) -> Result<Arc<Handle>, Error> {
        let turn = self.0.turns.join(name.clone(), |_| true);
        // Out of time, it asks the store all the same: only the store can say that a lock is busy.
        let _turn = until(deadline, turn.lock()).await;
        if let Some(handle) = self.0.handles.get(name) {
            return reenter(handle, plan.mode);
        }
        match plan.claim(name, deadline).await {
            Ok(handle) => {
                let handle = Arc::new(handle);
                self.0.handles.insert(name.clone(), &handle);
                Ok(handle)
            }
            Err(error) => reenter(self.0.handles.get(name).ok_or(error)?, plan.mode),
        }
    }
}

fn reenter(handle: Arc<Handle>, mode: Mode) -> Result<Arc<Handle>, Error> {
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

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Owner").field(&self.0.locks).finish()
    }
}

//! Reentrancy.

use std::fmt;
use std::sync::Arc;

use crate::client::Client;
use crate::reentry::OwnedClaims;
use crate::{Request, Try};

/// A holder that can take its own locks again. Clones are the same owner, and nothing else is.
///
/// The guards of one name share a claim and a token, and the last to go releases it. An owner that
/// holds a name exclusively can take it again in any mode, and otherwise only in the same.
/// A `max_hold` on any of its guards bounds the claim, and so all of them.
///
/// ```
/// # fencelock::doctest(async |locks| {
/// let owner = locks.owner();
/// let outer = owner.lock("report").await?;
/// let inner = owner.lock("report").await?;
/// assert_eq!(inner.token(), outer.token());
/// drop(inner);
/// assert!(locks.try_lock("report").await?.is_none());
/// # Ok(()) });
/// ```
#[derive(Clone)]
pub struct Owner {
    client: Arc<Client>,
    claims: Arc<OwnedClaims>,
}

impl Owner {
    pub(crate) fn new(client: Arc<Client>) -> Self {
        Self { client, claims: Arc::default() }
    }

    /// [`Locks::lock`](crate::Locks::lock), as this owner.
    pub fn lock(&self, name: impl AsRef<str>) -> Request {
        self.lock_all([name])
    }

    /// [`Locks::try_lock`](crate::Locks::try_lock), as this owner.
    pub fn try_lock(&self, name: impl AsRef<str>) -> Request<Try> {
        self.try_lock_all([name])
    }

    /// [`Locks::lock_all`](crate::Locks::lock_all), as this owner.
    pub fn lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Request {
        Request::new(self.client.clone(), Some(self.claims.clone()), names)
    }

    /// [`Locks::try_lock_all`](crate::Locks::try_lock_all), as this owner.
    pub fn try_lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Request<Try> {
        Request::new(self.client.clone(), Some(self.claims.clone()), names)
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Owner").field(&self.client).finish()
    }
}

//! A view of a lock that is held.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::select_all;

use crate::grant::Grant;
use crate::store::Moment;
use crate::{Error, Token};

/// One item for each name of a request, which nearly always has one name.
pub(crate) type PerName<T> = smallvec::SmallVec<[T; 1]>;

/// A cloneable view of a [`Guard`](crate::Guard), for the tasks that work under it.
///
/// It does not keep the lock: once that is released, it reports the lock as lost.
///
/// ```
/// # fencelock::doctest(async |locks| {
/// let guard = locks.lock("report").await?;
/// let held = guard.held();
/// let watcher = tokio::spawn(async move { held.lost().await });
/// drop(guard);
/// println!("{}", watcher.await?);
/// # Ok(()) });
/// ```
#[derive(Clone)]
pub struct Held {
    pub(crate) token: Token,
    pub(crate) grants: PerName<Arc<Grant>>,
}

impl Held {
    /// The fencing token. Under [`lock_all`](crate::Locks::lock_all) it is that of the first name given.
    pub fn token(&self) -> Token {
        self.token
    }

    /// The fencing token of `name`, if that is among the names held.
    pub fn token_of(&self, name: &str) -> Option<Token> {
        let found = self.grants.binary_search_by(|grant| (*grant.claim.name).cmp(name)).ok()?;
        Some(self.grants.get(found)?.token)
    }

    /// Whether the lock can still be trusted. It reads the clock and does no I/O. Once false, it stays false.
    pub fn is_held(&self) -> bool {
        self.check().is_ok()
    }

    /// Like [`is_held`](Self::is_held), with an [`Error::Lost`] that says why not.
    pub fn check(&self) -> Result<(), Error> {
        self.grants
            .iter()
            .try_for_each(|grant| grant.loss().map_or(Ok(()), |cause| Err(grant.error(cause))))
    }

    /// The time by which work must have stopped if no more renewals get through.
    ///
    /// Each renewal moves it on. A revoked lock keeps its last one, as time to wind down.
    pub fn valid_until(&self) -> Instant {
        let deadline = self.grants.iter().map(|grant| grant.deadline()).min();
        deadline.unwrap_or_else(Moment::now).instant().into_std()
    }

    /// Resolves once the lock can no longer be trusted, to an [`Error::Lost`] that says why.
    ///
    /// It needs no reply from the store, and comes before anyone else can be granted the lock.
    pub async fn lost(&self) -> Error {
        match &*self.grants {
            [only] => only.lost().await,
            all => select_all(all.iter().map(|grant| Box::pin(grant.lost()))).await.0,
        }
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tokens: Vec<_> =
            self.grants.iter().map(|grant| (&grant.claim.name, grant.token)).collect();
        f.debug_struct("Held").field("tokens", &tokens).field("is_held", &self.is_held()).finish()
    }
}

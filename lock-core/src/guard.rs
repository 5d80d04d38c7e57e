//! The owner of a lock that is held.

use std::fmt;
use std::ops::Deref;

use crate::claim_handle::ClaimHandles;
use crate::{Error, Held, Token};

/// A lock that is held, and renewed, until this is released or dropped.
///
/// It has the methods of [`Held`]: `token`, `is_held`, `valid_until` and `lost`. Dropping it never
/// blocks and needs no runtime. The release then happens in the background, and a program that
/// is exiting waits up to 2.5 s for it. Await [`release`](Self::release) to learn how it went.
///
/// ```
/// # fencelock::doctest(async |locks| {
/// let guard = locks.lock("report").await?;
/// assert!(guard.is_held());
/// println!("writing with token {}", guard.token());
/// guard.release().await?;
/// # Ok(()) });
/// ```
#[must_use = "dropping a guard releases the lock"]
pub struct Guard {
    held: Held,
    handles: ClaimHandles,
}

/// Nothing implements this. It gives `guard.clone()` an error that says what to write.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "a guard cannot be cloned",
    label = "the lock is released when its one guard is dropped",
    note = "use `Arc::new(guard)` to share the lock, or `guard.held()` for a view that does not keep it"
)]
pub trait CloneableGuard {}

impl Guard {
    pub(crate) fn new(token: Token, handles: ClaimHandles) -> Self {
        let grants = handles.0.iter().map(|handle| handle.grant.clone()).collect();
        Self { held: Held { token, grants }, handles }
    }

    /// A view for other tasks to keep.
    pub fn held(&self) -> Held {
        self.held.clone()
    }

    /// A guard cannot be cloned. Without this method, the call would clone its [`Held`].
    ///
    /// ```compile_fail,E0277
    /// fn share(guard: fencelock::Guard) -> fencelock::Held {
    ///     guard.clone()
    /// }
    /// ```
    #[doc(hidden)]
    #[expect(
        clippy::should_implement_trait,
        reason = "it keeps that trait's method from being found"
    )]
    pub fn clone<'a>(&'a self) -> Held
    where
        &'a Self: CloneableGuard,
    {
        self.held()
    }

    /// Releases the lock, and waits for the store to confirm it.
    ///
    /// It gives [`Error::Lost`] if the lock was lost on the way, and [`Error::Unavailable`] if the
    /// store did not confirm. The release is then retried in the background, for up to a lease.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the lock is still released.
    pub async fn release(mut self) -> Result<(), Error> {
        let mut result = self.held.check();
        for release in self.handles.release() {
            result = result.and(release.await);
        }
        result
    }

    /// Runs `work` for as long as the lock is held. The outer error is the loss.
    pub(crate) async fn protect<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            biased;
            lost = self.lost() => Err(lost),
            // Work that blocked its thread may have outlasted the lease within one poll.
            output = work => self.check().map(|()| output),
        }
    }

    /// Runs `work` for as long as the lock is held, and then releases it.
    pub(crate) async fn run<T>(self, work: impl Future<Output = T>) -> Result<T, Error> {
        let result = self.protect(work).await;
        // The work is done or dropped either way, and a failed release changes neither.
        let _ = self.release().await;
        result
    }
}

impl Deref for Guard {
    type Target = Held;

    fn deref(&self) -> &Held {
        &self.held
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.held).finish()
    }
}

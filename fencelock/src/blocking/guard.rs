//! The blocking guard.

use std::ops::Deref;
use std::sync::Arc;

use super::closing::ClosesOnDrop;
use super::wait::wait;
use crate::{CloneableGuard, Error, Held};

/// Blocking [`Guard`](crate::Guard). It has the methods of [`Held`].
#[derive(Debug)]
#[must_use = "dropping a guard releases the lock"]
pub struct Guard {
    guard: crate::Guard,
    _client: Arc<ClosesOnDrop>,
}

impl Guard {
    pub(super) fn new(guard: crate::Guard, client: Arc<ClosesOnDrop>) -> Self {
        Self { guard, _client: client }
    }

    /// A view for other threads to keep.
    pub fn held(&self) -> Held {
        self.guard.held()
    }

    /// A guard cannot be cloned. Without this method, the call would clone its [`Held`].
    ///
    /// ```compile_fail,E0277
    /// fn share(guard: fencelock::blocking::Guard) -> fencelock::Held {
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

    /// Waits until the lock can no longer be trusted, and says why.
    pub fn lost(&self) -> Error {
        wait(self.guard.lost())
    }

    /// See [`Guard::release`](crate::Guard::release).
    pub fn release(self) -> Result<(), Error> {
        wait(self.guard.release())
    }
}

impl Deref for Guard {
    type Target = Held;

    fn deref(&self) -> &Held {
        &self.guard
    }
}

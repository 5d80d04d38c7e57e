//! The blocking guard.

use std::ops::Deref;

use super::{Locks, wait};
use crate::{Error, Held};

/// Blocking [`Guard`](crate::Guard). It has the methods of [`Held`].
#[derive(Debug)]
#[must_use = "dropping a guard releases the lock"]
pub struct Guard {
    guard: crate::Guard,
    _locks: Locks,
}

impl Guard {
    pub(super) fn new(guard: crate::Guard, locks: Locks) -> Self {
        Self { guard, _locks: locks }
    }

    /// A view for other threads to keep.
    pub fn held(&self) -> Held {
        self.guard.held()
    }

    /// Waits until the lock can no longer be trusted, and says why.
    pub fn lost(&self) -> Error {
        let Err(lost) = wait(async { Err::<std::convert::Infallible, _>(self.guard.lost().await) });
        lost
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

//! The same locks for programs with no async runtime.
//!
//! Every call waits for its async twin, which has the details. All I/O runs on fencelock's own
//! thread, so renewal goes on while the caller computes. Blocking work cannot be dropped when its
//! lock is lost: check `is_held()` between steps, and fence the writes.
//!
//! ```
//! let locks = fencelock::blocking::connect("memory://")?;
//! let token = locks.lock("report").with(|held| held.token())?;
//!
//! let guard = locks.lock("report").acquire()?;
//! assert!(guard.token() > token);
//! assert!(locks.try_lock("report").acquire()?.is_none());
//! guard.release()?;
//! # Ok::<(), fencelock::Error>(())
//! ```

mod closing;
mod guard;
mod locks;
mod request;
mod wait;

pub use self::guard::Guard;
pub use self::locks::{Locks, Owner};
pub use self::request::{Cooldown, FailOpen, Request};
use crate::{Error, IntoConfig};

/// Blocking [`connect`](crate::connect).
pub fn connect(config: impl IntoConfig) -> Result<Locks, Error> {
    let locks = connect_lazy(config)?;
    locks.ready()?;
    Ok(locks)
}

/// Blocking [`connect_lazy`](crate::connect_lazy).
pub fn connect_lazy(config: impl IntoConfig) -> Result<Locks, Error> {
    Locks::wrap(crate::connect_lazy(config)?)
}

//! The same locks for programs with no async runtime.
//!
//! Every call waits for its async twin, which has the details. One background thread serves all
//! clients, so renewal goes on while the caller computes. Blocking work cannot be dropped when its
//! lock is lost: check `is_held()` between steps, and fence the writes.
//!
//! ```
//! let locks = fencelock::blocking::connect("memory://")?;
//! let token = locks.lock("report").run(|held| Ok::<_, fencelock::Error>(held.token()))?;
//!
//! let guard = locks.lock("report").acquire()?;
//! assert!(guard.token() > token);
//! assert!(locks.try_lock("report").acquire()?.is_none());
//! guard.release()?;
//! # Ok::<(), fencelock::Error>(())
//! ```

mod guard;
mod locks;
mod request;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

pub use self::guard::Guard;
pub use self::locks::{Locks, Owner};
pub use self::request::{Cooldown, Request};
use crate::{Error, IntoConfig};

/// Blocking [`connect`](crate::connect).
pub fn connect(config: impl IntoConfig) -> Result<Locks, Error> {
    wait(crate::connect(config)).map(Locks::adopt)
}

/// Blocking [`connect_lazy`](crate::connect_lazy).
pub fn connect_lazy(config: impl IntoConfig) -> Result<Locks, Error> {
    wait(async { crate::connect_lazy(config) }).map(Locks::adopt)
}

/// Waits on this thread, with timers and I/O on the background thread.
///
/// Unlike tokio's `block_on` it can be nested, so work under one lock can take another.
fn wait<T, E: From<Error>>(future: impl IntoFuture<Output = Result<T, E>>) -> Result<T, E> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(1).thread_name("fencelock").enable_all().build()
    });
    let runtime = RUNTIME
        .as_ref()
        .map_err(|error| Error::Config(format!("cannot start the background thread: {error}")))?;
    let _context = runtime.enter();
    pollster::block_on(tokio::task::unconstrained(future.into_future()))
}

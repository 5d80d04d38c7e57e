//! The two background threads of a process.

use std::future::pending;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};

#[derive(Debug)]
pub(super) struct Threads {
    /// Runs every client's keeper, and every call to a store.
    pub io: Handle,
    /// Only wakes the callers' timers, so that a holder learns of a loss in time even if a
    /// backend blocks the I/O thread.
    pub timers: Handle,
}

impl Threads {
    pub(super) fn start() -> io::Result<Self> {
        Ok(Self {
            io: start("fencelock-io", Builder::new_current_thread().enable_all())?,
            timers: start("fencelock-timer", Builder::new_current_thread().enable_time())?,
        })
    }
}

fn start(name: &str, builder: &mut Builder) -> io::Result<Handle> {
    let runtime = builder.thread_name(name).build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}

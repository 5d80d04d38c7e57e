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
    let thread = thread::Builder::new().name(name.into());
    without_signals(|| thread.spawn(move || runtime.block_on(pending::<()>())))?;
    Ok(handle)
}

/// Runs `spawn` with the signals blocked that people send to a process. A new thread inherits that.
///
/// So the application's own threads get those signals. A single-threaded program can then rely on
/// its handler having run before it goes on.
#[cfg(unix)]
#[expect(unsafe_code, reason = "only the C library can block signals")]
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

    // SAFETY: Zeroes are a valid `sigset_t`, and the calls write only to these two sets.
    let before = unsafe {
        let (mut blocked, mut before) = std::mem::zeroed();
        libc::sigemptyset(&mut blocked);
        for signal in [SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
            libc::sigaddset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        before
    };
    let spawned = spawn();
    // SAFETY: The call only reads the set that was saved above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    spawned
}

#[cfg(not(unix))]
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    spawn()
}

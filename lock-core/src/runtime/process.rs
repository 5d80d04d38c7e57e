//! What fencelock must know of its process: whether it has forked, and whether it is exiting.
#![expect(unsafe_code, reason = "only the C library can report a fork or an exit")]

use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::threads::Threads;
use crate::time_limit::REQUEST_TIMEOUT;

/// The running process. It is null before first use, and again in the child after a `fork`.
///
/// It is not behind a lock, because a child would inherit one that another thread was holding.
static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

/// The state that all clients of one process share. A forked child gets a new one.
#[derive(Debug, Default)]
pub(crate) struct Process {
    threads: Mutex<Option<&'static Threads>>,
    exit_delays: AtomicUsize,
    is_exiting: AtomicBool,
}

/// While this lives, the process waits briefly before it exits.
#[derive(Debug)]
pub(crate) struct ExitDelay(&'static Process);

impl Process {
    pub(crate) fn current() -> &'static Self {
        if let Some(process) = Self::existing() {
            return process;
        }
        install_hooks();
        let new: &'static Self = Box::leak(Box::default());
        let _ = CURRENT.compare_exchange(ptr::null_mut(), new.address(), SeqCst, SeqCst);
        Self::existing().unwrap_or(new)
    }

    fn existing() -> Option<&'static Self> {
        // SAFETY: The pointer is null, or comes from a leaked box that is only ever shared.
        unsafe { CURRENT.load(SeqCst).as_ref() }
    }

    fn address(&self) -> *mut Self {
        ptr::from_ref(self).cast_mut()
    }

    /// Whether the caller is in a forked child, which has a copy of this but not its threads.
    pub(crate) fn is_inherited(&self) -> bool {
        CURRENT.load(SeqCst) != self.address()
    }

    /// The background threads, which start on first use.
    pub(super) fn threads(&self) -> std::io::Result<&'static Threads> {
        let mut threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        match *threads {
            Some(running) => Ok(running),
            None => Ok(threads.insert(Box::leak(Box::new(Threads::start()?)))),
        }
    }

    /// Gives `None` once the exit has begun, so that threads which go on working do not prolong it.
    pub(super) fn delay_exit(&'static self) -> Option<ExitDelay> {
        (!self.is_exiting.load(SeqCst)).then(|| {
            self.exit_delays.fetch_add(1, SeqCst);
            ExitDelay(self)
        })
    }
}

impl Drop for ExitDelay {
    fn drop(&mut self) {
        self.0.exit_delays.fetch_sub(1, SeqCst);
    }
}

/// Two threads may both get past the check, which is harmless. A child inherits the hooks.
fn install_hooks() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if INSTALLED.load(SeqCst) {
        return;
    }
    // SAFETY: Neither hook unwinds, and `after_fork` only stores to an atomic, as a child may.
    unsafe {
        #[cfg(unix)]
        libc::pthread_atfork(None, None, Some(after_fork));
        libc::atexit(before_exit);
    }
    INSTALLED.store(true, SeqCst);
}

#[cfg(unix)]
extern "C" fn after_fork() {
    CURRENT.store(ptr::null_mut(), SeqCst);
}

/// Lets the I/O thread finish the withdrawals that were asked for.
///
/// Guards that are still alive keep their locks, since other threads may be working under them.
extern "C" fn before_exit() {
    let Some(process) = Process::existing() else { return };
    process.is_exiting.store(true, SeqCst);
    let start = Instant::now();
    while process.exit_delays.load(SeqCst) > 0 && start.elapsed() < REQUEST_TIMEOUT {
        std::thread::sleep(Duration::from_micros(200));
    }
}

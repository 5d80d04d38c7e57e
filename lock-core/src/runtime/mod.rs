//! Where a client's background work and its callers' timers run.
//!
//! That is on fencelock's own threads. So locks are renewed while the application's runtime is
//! busy or gone, and nothing that a caller awaits needs tokio.

mod process;
mod threads;

use std::time::Instant;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::{Timeout, timeout_at};

pub(crate) use self::process::{ExitDelay, Process};
use self::threads::Threads;
use crate::clock::Moment;
use crate::error::Error;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Runtime {
    process: &'static Process,
    threads: &'static Threads,
    /// Use the caller's tokio runtime where there is one, because only that has a test's clock.
    follows_caller: bool,
}

impl Runtime {
    /// fencelock's own threads.
    pub(crate) fn background(process: &'static Process) -> Result<Self, Error> {
        let threads = process.threads().map_err(|error| {
            Error::Config(format!("cannot start fencelock's background threads: {error}"))
        })?;
        Ok(Self { process, threads, follows_caller: false })
    }

    /// Switches to the caller's runtime if a test has paused its clock.
    ///
    /// A test may also pause it later, so a store in memory stays on any runtime that can be paused.
    pub(crate) fn or_test_clock(self, is_in_memory: bool) -> Self {
        let can_be_paused = Handle::try_current()
            .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::CurrentThread);
        Self { follows_caller: can_be_paused && (is_in_memory || is_clock_paused()), ..self }
    }

    /// The same process's own threads, whatever this is.
    pub(crate) fn without_caller(self) -> Self {
        Self { follows_caller: false, ..self }
    }

    /// Whether the caller is in a forked child, where nothing of this runtime runs.
    pub(crate) fn is_inherited(self) -> bool {
        self.process.is_inherited()
    }

    /// Makes the process wait at its exit, unless the work would be on the thread that waits.
    pub(crate) fn delay_exit(self) -> Option<ExitDelay> {
        if self.follows_caller { None } else { self.process.delay_exit() }
    }

    pub(crate) fn spawn(self, task: impl Future<Output = ()> + Send + 'static) {
        self.callers_runtime().as_ref().unwrap_or(&self.threads.io).spawn(task);
    }

    /// Like tokio's function of this name, but any executor can await it.
    pub(crate) fn timeout_at<F: Future>(self, deadline: Moment, future: F) -> Timeout<F> {
        let callers_runtime = self.callers_runtime();
        let _context = callers_runtime.as_ref().unwrap_or(&self.threads.timers).enter();
        timeout_at(deadline.instant(), future)
    }

    fn callers_runtime(self) -> Option<Handle> {
        self.follows_caller.then(Handle::try_current)?.ok()
    }
}

/// tokio has no call for this, so see whether its clock moves when the system's does.
fn is_clock_paused() -> bool {
    let (before, real) = (tokio::time::Instant::now(), Instant::now());
    while Instant::now() == real {
        std::hint::spin_loop();
    }
    tokio::time::Instant::now() == before
}

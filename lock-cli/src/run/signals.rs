//! The signals that are meant for the command.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::StreamExt;
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use serde::{Deserialize, Serialize};
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook_tokio::SignalsInfo;

const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Caught {
    pub number: i32,
    /// It came from the keyboard, and so has reached the whole process group.
    pub typed: bool,
}

pub(super) fn asks_to_end(signal: i32) -> bool {
    !matches!(signal, SIGUSR1 | SIGUSR2)
}

/// The last signal that asked for the end. The handler itself sets it, so it is never late.
#[derive(Clone, Default)]
pub(super) struct Interruption(Arc<AtomicUsize>);

impl Interruption {
    pub(super) fn signal(&self) -> Option<i32> {
        i32::try_from(self.0.load(Ordering::SeqCst)).ok().filter(|&number| number != 0)
    }
}

pub(super) struct Signals {
    stream: SignalsInfo<WithRawSiginfo>,
    ctrl_c: bool,
    pub interruption: Interruption,
}

impl Signals {
    /// From now on they do not end this process.
    ///
    /// One that is ignored, as under `nohup`, stays so: the command would not inherit a handler.
    pub(super) fn catch() -> io::Result<Self> {
        let status = std::fs::read("/proc/self/status")
            .map_err(|error| io::Error::other(format!("run needs /proc: {error}")))?;
        let status = String::from_utf8_lossy(&status);
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let ignored = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
        let heeded = PASSED_ON.into_iter().filter(|n| ignored.unwrap_or(0) >> (n - 1) & 1 == 0);
        let (stream, interruption) = (SignalsInfo::new(heeded.clone())?, Interruption::default());
        for number in heeded.filter(|&number| asks_to_end(number)) {
            signal_hook::flag::register_usize(number, interruption.0.clone(), number as usize)?;
        }
        Ok(Self { stream, ctrl_c: false, interruption })
    }

    pub(super) async fn next(&mut self) -> Caught {
        let Some(info) = self.stream.next().await else { return std::future::pending().await };
        let number = info.si_signo;
        let typed = info.si_code == libc::SI_KERNEL && matches!(number, SIGINT | SIGQUIT);
        self.ctrl_c |= typed && number == SIGINT;
        Caught { number, typed }
    }

    pub(super) fn saw_ctrl_c(&self) -> bool {
        self.ctrl_c
    }
}

/// The exit status by which shells report a death from `signal`.
pub(super) fn status(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(u8::MAX)
}

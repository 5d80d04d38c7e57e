//! The process between the lock's holder and the command, which ends the work before the lock ends.
//!
//! It never talks to the store. It knows a schedule, and keeps it unless the holder sends a later one.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::Duration;

use rustix::process::{self, Pid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::link::{Link, Order, Report};
use super::schedule::now;
use super::signals::Signals;
use super::tree;
use super::work::Work;
use crate::password::without_login;

/// Its `argv[0]` and its name in `ps`. `pkill fencelock` must not match it.
pub(super) const NAME: &str = "lock-supervisor";

/// Timers stand still during a suspend, so the clock is read at least this often.
const TICK: Duration = Duration::from_millis(100);

/// The command to supervise, if this process is a supervisor.
pub(crate) fn command() -> Option<Vec<OsString>> {
    let mut args = std::env::args_os();
    (args.next()? == NAME).then(|| args.collect())
}

pub(crate) async fn supervise(command: &[OsString]) -> io::Result<()> {
    let _ = std::fs::write("/proc/self/comm", NAME);
    tree::adopt_orphans()?;
    let mut child_ended = signal(SignalKind::child())?;
    let group = tree::stat(process::getpid()).map(|stat| stat.group);
    let (link, stdin) = Link::accept()?;
    let Some(Order::Start { name, token, schedule, spare_orphans }) = link.receive().await else {
        return Ok(());
    };
    // A service manager signals every process, and this one has to be the last to go.
    let mut signals = Signals::catch()?;
    if now() >= schedule.term {
        link.send(&Report::Stopped);
        return Ok(());
    }
    let variables = [("FENCELOCK_NAME", name), ("FENCELOCK_TOKEN", token.to_string())];
    let child = match spawn(command, &variables, stdin) {
        Ok(child) => child,
        Err(error) => {
            let program = command.first().map(|program| program.to_string_lossy());
            let program = without_login(&program.unwrap_or_default());
            link.send(&Report::NotStarted(format!("cannot run {program:?}: {error}")));
            return Ok(());
        }
    };
    // The command stays in the caller's process group, with its terminal and job control. What
    // kills or stops that group must miss this process.
    let _ = process::setsid();

    let mut work = Work::new(child, schedule, spare_orphans);
    let mut has_holder = true;
    loop {
        match work.advance() {
            None => {}
            Some(Report::Lingering) => link.send(&Report::Lingering),
            Some(last) => {
                link.send(&last);
                return Ok(());
            }
        }
        tokio::select! {
            biased;
            signal = signals.next() => work.note_own_signal(signal.number),
            order = link.receive(), if has_holder => match order {
                Some(Order::Reschedule(schedule)) => work.schedule = schedule,
                Some(Order::PassOn(signal)) => work.pass_on(signal, group),
                Some(Order::Start { .. }) | None => {
                    has_holder = false;
                    work.schedule.term = now();
                }
            },
            _ = child_ended.recv() => {}
            () = sleep(work.due().saturating_sub(now()).min(TICK)) => {}
        }
    }
}

fn spawn(command: &[OsString], variables: &[(&str, String)], stdin: OwnedFd) -> io::Result<Pid> {
    let start = |words: &[&OsStr]| {
        let (program, args) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let (variables, stdin) = (variables.iter().cloned(), stdin.try_clone()?);
        let child = Command::new(program).args(args).envs(variables).stdin(stdin).spawn();
        child.map(|child| Pid::from_child(&child))
    };
    let words: Vec<&OsStr> = command.iter().map(OsString::as_os_str).collect();
    match start(&words) {
        // flock gives a script with no `#!` line to the shell.
        Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) => {
            let shell = ["/bin/sh", "-c", r#"exec "$0" "$@""#].map(OsStr::new);
            start(&[shell.as_slice(), &words].concat())
        }
        started => started,
    }
}

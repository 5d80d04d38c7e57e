//! The command, as the lock's holder sees it.

use std::cell::{Cell, OnceCell};
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use fencelock::{Error, Held, Loss};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::link::{Link, Order, Report};
use super::schedule::{self, Schedule};
use super::signals::{self, Caught, Interruption};
use super::{supervisor, tree};
use crate::args::Run;
use crate::exit::Exit;

/// How late the supervisor may be with its SIGKILL before this process sends one.
const HEAD_START: Duration = Duration::from_millis(100);

/// Allows for the time between the grant, from which `max_hold` counts, and the start.
const SLACK: Duration = Duration::from_millis(250);

const LINGERING: &str =
    "the command has ended; holding the lock for the processes that it left (see -o)";

pub(super) struct Job {
    supervisor: Child,
    link: Link,
    interruption: Interruption,
    started: Cell<bool>,
    last_report: OnceCell<Report>,
}

impl Job {
    /// Starts a supervisor, which waits for the order to start `command`.
    pub(super) fn prepare(command: &[OsString], interruption: Interruption) -> io::Result<Self> {
        // If the supervisor dies, the work falls to this process.
        tree::adopt_orphans()?;
        // An inherited SIG_IGN would have the kernel collect children unseen. A handler ends that.
        drop(signal(SignalKind::child())?);
        let (link, far_end) = Link::offer()?;
        // This path leads to the running program even if a deploy has replaced its file.
        let supervisor = Command::new("/proc/self/exe")
            .arg0(supervisor::NAME)
            .args(command)
            .stdin(far_end)
            .spawn()?;
        let (started, last_report) = (Cell::new(false), OnceCell::new());
        Ok(Self { supervisor, link, interruption, started, last_report })
    }

    pub(super) fn has_started(&self) -> bool {
        self.started.get()
    }

    /// Whether the command never ran, or died of SIGINT.
    pub(super) fn was_interrupted(&self) -> bool {
        !self.has_started() || self.last_report.get() == Some(&Report::Signalled(libc::SIGINT))
    }

    pub(super) fn pass_on(&self, signal: Caught) {
        self.link.send(&Order::PassOn(signal));
    }

    /// Runs the command. Whether this returns or is dropped, no work is left afterwards.
    pub(super) async fn run(
        &self,
        held: &Held,
        args: &Run,
        note: impl Fn(String),
    ) -> Result<(), Exit> {
        let (_running, start) = (Running { job: self, held }, Instant::now());
        let mut deadline = held.valid_until();
        self.started.set(true);
        self.link.send(&Order::Start {
            name: args.name.clone(),
            token: held.token(),
            schedule: Schedule::before(deadline),
            spare_orphans: args.close,
        });
        let mut has_lingered = false;
        let report = loop {
            // Renewals are not announced. This sees each one well before the schedule is due.
            let pause = deadline.saturating_duration_since(Instant::now()) / 32;
            match timeout(pause.max(Duration::from_millis(1)), self.link.receive()).await {
                Ok(Some(Report::Lingering)) => {
                    has_lingered = true;
                    note(LINGERING.into());
                }
                // Neither the caller nor a cooldown may take work that was cut short for success.
                // The supervisor cannot tell: a signal to the whole group reaches the work first.
                Ok(Some(done @ Report::Exited(0))) if has_lingered => {
                    break Some(self.interruption.signal().map_or(done, Report::Signalled));
                }
                Ok(report) => break report,
                Err(_) if deadline == held.valid_until() => {}
                Err(_) => {
                    deadline = held.valid_until();
                    self.link.send(&Order::Reschedule(Schedule::before(deadline)));
                }
            }
        };
        match report.map(|report| self.last_report.get_or_init(|| report)) {
            Some(Report::Exited(0)) => Ok(()),
            Some(&Report::Exited(status)) => Err(Exit::silent(status)),
            Some(&Report::Signalled(number)) => Err(Exit::silent(signals::status(number))),
            Some(Report::NotStarted(why)) => Err(Exit::cannot_start(why)),
            Some(Report::Stopped) => {
                let span = deadline.saturating_duration_since(start) + SLACK;
                let at_limit = args.max_hold.is_some_and(|limit| span >= limit);
                let cause = if at_limit { Loss::MaxHold } else { Loss::Expired };
                Err(Error::Lost { name: args.name.clone(), cause }.into())
            }
            Some(Report::Lingering) | None => {
                Err(Exit::lost("the supervisor was killed, so the command was stopped"))
            }
        }
    }
}

impl Drop for Job {
    /// By now the supervisor has nothing to watch. In a container, nobody else may collect it.
    fn drop(&mut self) {
        if matches!(self.supervisor.try_wait(), Ok(None)) {
            let _ = self.supervisor.kill();
            let _ = self.supervisor.wait();
        }
    }
}

/// Stops the work when dropped.
///
/// On a loss the library drops the work's future and then releases the lock, so this must block.
struct Running<'a> {
    job: &'a Job,
    held: &'a Held,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let Job { link, last_report, .. } = self.job;
        if last_report.get().is_some() {
            return;
        }
        let deadline = self.held.valid_until();
        let Schedule { kill, .. } = Schedule::before(deadline);
        link.send(&Order::Reschedule(Schedule { term: schedule::now(), kill }));
        // If the supervisor is frozen or dead, the last step is this process's.
        let patience = Instant::now() + kill.saturating_sub(schedule::now()) + HEAD_START;
        let mut reports = std::iter::from_fn(|| link.receive_by::<Report>(patience));
        if !reports.any(|report| report != Report::Lingering) {
            tree::kill();
        }
    }
}

//! The command and its descendants, as their supervisor sees them.

use std::time::Duration;

use rustix::process::{Pid, Signal, WaitStatus, kill_process};

use super::link::Report;
use super::schedule::{Schedule, now};
use super::signals::{Caught, asks_to_end};
use super::tree;

pub(super) struct Work {
    pub schedule: Schedule,
    child: Pid,
    spare_orphans: bool,
    /// How the child ended, once it has.
    ended: Option<Report>,
    /// Someone has asked for the end, so what the child leaves behind is not waited for.
    interrupted: bool,
    /// The schedule has come due. A later one does not undo that.
    overdue: bool,
    /// Set when SIGTERM goes out, and never moved later.
    kill_at: Option<Duration>,
}

impl Work {
    pub(super) fn new(child: Pid, schedule: Schedule, spare_orphans: bool) -> Self {
        let (ended, kill_at) = (None, None);
        Self { schedule, child, spare_orphans, ended, interrupted: false, overdue: false, kill_at }
    }

    /// When the next signal is to be sent.
    pub(super) fn due(&self) -> Duration {
        self.kill_at.unwrap_or(self.schedule.term)
    }

    /// Collects what has ended and sends the signals that are due. It returns what is news.
    pub(super) fn advance(&mut self) -> Option<Report> {
        let was_running = self.ended.is_none();
        let any_left = tree::reap(|pid, status| {
            if pid == self.child {
                self.ended.get_or_insert(report(status));
            }
        });
        let has_ended = self.ended.is_some();
        if !any_left || (has_ended && self.spare_orphans && !self.overdue) {
            return Some(self.last_report());
        }
        self.overdue |= now() >= self.schedule.term;
        if !(self.overdue || has_ended && self.interrupted) {
            return (was_running && has_ended).then_some(Report::Lingering);
        }
        if self.kill_at.is_none() {
            // A process that Ctrl-Z has stopped cannot clean up until it is continued.
            tree::signal(&[Signal::TERM, Signal::CONT]);
        }
        let kill_at = self.kill_at.unwrap_or(Duration::MAX).min(self.schedule.kill);
        self.kill_at = Some(kill_at);
        (now() >= kill_at).then(|| {
            tree::kill();
            self.last_report()
        })
    }

    /// Passes on a signal that the holder, which is in the process `group`, has caught.
    pub(super) fn pass_on(&mut self, caught: Caught, group: Option<i32>) {
        self.interrupted |= asks_to_end(caught.number);
        // To many programs a second Ctrl-C means "skip the cleanup".
        let has_it = caught.typed && tree::stat(self.child).map(|stat| stat.group) == group;
        if let Some(signal) = Signal::from_named_raw(caught.number)
            && self.ended.is_none()
            && !has_it
        {
            let _ = kill_process(self.child, signal);
        }
    }

    fn last_report(&self) -> Report {
        self.ended.clone().filter(|_| !self.overdue).unwrap_or(Report::Stopped)
    }
}

fn report(status: WaitStatus) -> Report {
    let exited = || status.exit_status().and_then(|status| u8::try_from(status).ok());
    match status.terminating_signal() {
        Some(signal) => Report::Signalled(signal),
        None => Report::Exited(exited().unwrap_or(u8::MAX)),
    }
}

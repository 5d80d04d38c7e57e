//! The command and its descendants, as their supervisor sees them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitStatus, kill_process};

use super::link::Report;
use super::schedule::{Schedule, now};
use super::signals::{Caught, asks_to_end};
use super::tree;

/// A service manager sends its signal to every process of the job, one after the other. So a signal
/// that has reached the supervisor too within this time has reached the command, and is not passed on.
const BROADCAST_SPAN: Duration = Duration::from_millis(100);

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
    /// The signals that the holder has caught, and when each is to be passed on.
    to_pass_on: VecDeque<(Duration, i32)>,
    /// When each signal last reached the supervisor itself.
    own_signals: HashMap<i32, Duration>,
    /// The signals that were taken to have reached every process. That is assumed only once for
    /// each, so that a second `kill` works even if the first has missed the command.
    broadcasts: HashSet<i32>,
}

impl Work {
    pub(super) fn new(child: Pid, schedule: Schedule, spare_orphans: bool) -> Self {
        let (ended, interrupted, overdue, kill_at, to_pass_on, own_signals, broadcasts) =
            Default::default();
        Self {
            schedule,
            child,
            spare_orphans,
            ended,
            interrupted,
            overdue,
            kill_at,
            to_pass_on,
            own_signals,
            broadcasts,
        }
    }

    /// When the next signal is to be sent.
    pub(super) fn due(&self) -> Duration {
        let passing_on = self.to_pass_on.front().map_or(Duration::MAX, |&(at, _)| at);
        self.kill_at.unwrap_or(self.schedule.term).min(passing_on)
    }

    /// Collects what has ended and sends the signals that are due. It returns what is news.
    pub(super) fn advance(&mut self) -> Option<Report> {
        let was_running = self.ended.is_none();
        let any_left = tree::reap(|pid, status| {
            if pid == self.child {
                self.ended.get_or_insert(report(status));
            }
        });
        self.pass_on_what_is_due();
        let has_ended = self.ended.is_some();
        if !any_left || (has_ended && self.spare_orphans && !self.overdue) {
            return Some(self.last_report());
        }
        self.overdue |= now() >= self.schedule.term;
        if !(self.overdue || has_ended && self.interrupted) {
            return (was_running && has_ended).then_some(Report::Lingering);
        }
        if self.kill_at.is_none() {
            let has_term = !self.overdue && self.broadcasts.contains(&libc::SIGTERM);
            // A process that Ctrl-Z has stopped cannot clean up until it is continued.
            tree::signal(if has_term { &[Signal::CONT] } else { &[Signal::TERM, Signal::CONT] });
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
        // To many programs a second Ctrl-C or SIGTERM means "skip the cleanup".
        if caught.typed && tree::stat(self.child).map(|stat| stat.group) == group {
            self.interrupted = true;
        } else {
            self.to_pass_on.push_back((now() + BROADCAST_SPAN, caught.number));
        }
    }

    pub(super) fn note_own_signal(&mut self, number: i32) {
        self.own_signals.insert(number, now());
    }

    fn pass_on_what_is_due(&mut self) {
        while let Some((due, number)) = self.to_pass_on.pop_front_if(|(at, _)| *at <= now()) {
            self.interrupted |= asks_to_end(number);
            let came_here_too =
                self.own_signals.remove(&number).is_some_and(|at| at + BROADCAST_SPAN * 2 >= due);
            let has_it = came_here_too && self.broadcasts.insert(number);
            if let Some(signal) = Signal::from_named_raw(number)
                && self.ended.is_none()
                && !has_it
            {
                let _ = kill_process(self.child, signal);
            }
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

//! Client processes, as a test sees them. The program itself is `src/bin/worker`.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::UnboundedSender;

/// The name that the jobs with one lock take.
pub const JOB: &str = "job";

/// The time on the monotonic clock, which all processes of a machine share.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().expect("a time after boot")
}

/// How a name is held. The checker has a rule of its own for it, so as not to trust the product's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Access {
    /// Alone.
    Exclusive,
    /// Beside other readers.
    Shared,
    /// As one of at most so many.
    Slots(u32),
}

/// One guard's hold on one name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grant {
    /// The worker's number.
    pub worker: usize,
    /// The lock's name.
    pub name: String,
    /// How it is held.
    pub access: Access,
    /// The fencing token.
    pub token: u64,
    /// Read before the lock was asked for.
    pub asked: Duration,
    /// Read after the guard was returned.
    pub from: Duration,
}

/// A line of a worker's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// It is in place, and waits for its cue.
    Ready,
    /// `is_held()` was true after this time had been read.
    Held(Grant, Duration),
    /// It writes to the register of the grant's name, with the grant's token.
    Write(Grant),
    /// Its wall clock shows so many seconds since 1970.
    WallClock(u64),
    /// `is_held()` turned false.
    Lost,
    /// It let go, and this is whether `release` succeeded.
    Released(bool),
    /// The worker of this number began a load or a scheduled job.
    Began(usize),
    /// It skipped a scheduled job.
    Skipped,
    /// A caller had its value at this time.
    Returned(Duration),
    /// It is about to stop itself, holding this token.
    Stopping(u64),
    /// A transfer committed, fenced first by this name and token.
    Committed(String, u64),
    /// The database refused this token.
    Refused(u64),
    /// A call failed in a way that no fault explains.
    Failed(String),
    /// It has no claim and will make none, but stays connected.
    Done,
}

impl Report {
    /// Prints the line in one write, so that a kill cannot tear it.
    pub fn send(&self) {
        let line = serde_json::to_string(self).expect("plain data") + "\n";
        std::io::stdout().write_all(line.as_bytes()).expect("a test that reads");
    }
}

/// A running worker, which is killed on drop.
pub struct Worker(Child);

impl Worker {
    /// Starts `command`, and passes its reports on until it ends.
    pub fn spawn(command: &mut Command, reports: UnboundedSender<Report>) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().expect("the worker starts");
        let mut lines = BufReader::new(child.stdout.take().expect("a pipe")).lines();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                let report = serde_json::from_str(&line).unwrap_or(Report::Failed(line));
                let _ = reports.send(report);
            }
        });
        Self(child)
    }

    /// Gives the worker its cue: to begin, or to finish, as its job has it.
    pub async fn cue(&mut self) {
        let input = self.0.stdin.as_mut().expect("a pipe");
        input.write_all(b"\n").await.expect("a worker that is alive");
    }

    /// Sends SIGKILL, and waits for the end.
    pub async fn kill(&mut self) {
        self.0.kill().await.expect("a worker to kill");
    }

    /// Sends SIGSTOP.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
    }

    /// Sends SIGCONT.
    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        let pid = self.0.id().and_then(|id| Pid::from_raw(id as i32)).expect("a live worker");
        kill_process(pid, signal).expect("a signal to a child");
    }
}

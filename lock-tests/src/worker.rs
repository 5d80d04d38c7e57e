//! Client processes, as a test sees them. The program itself is `src/bin/worker`.

use std::fmt;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc::UnboundedSender;

/// The name that the jobs with one lock take.
pub const JOB: &str = "job";

/// How long a load takes, where it does not wait for a cue.
pub const LOAD_TIME: Duration = Duration::from_millis(300);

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
    /// A caller had its answer after this long.
    Waited(Duration),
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
    /// Its process ended, and the test had not killed it. [`Worker`] adds this as the last report.
    Ended(Ending),
}

/// How a worker's process ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    /// The program and its arguments.
    pub command: String,
    /// The wait status, for [`Self::status`].
    raw_status: i32,
    /// All that it wrote to standard error.
    pub errors: String,
}

impl Ending {
    /// Its exit code, or the signal that ended it.
    pub fn status(&self) -> ExitStatus {
        ExitStatus::from_raw(self.raw_status)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, errors, .. } = self;
        write!(f, "{command} ended with {}. Its standard error:\n{errors}", self.status())
    }
}

impl Report {
    /// Prints the line in one write, so that a kill cannot tear it.
    pub fn send(&self) {
        let line = serde_json::to_string(self).expect("plain data") + "\n";
        std::io::stdout().write_all(line.as_bytes()).expect("a test that reads");
    }
}

/// A running worker, which is killed on drop, or when the thread that started it ends.
pub struct Worker {
    /// Empty once the test has killed it.
    child: Arc<Mutex<Option<Child>>>,
    input: ChildStdin,
}

impl Worker {
    /// Starts `command`, and passes its reports on until it ends.
    pub fn spawn(command: &mut Command, reports: UnboundedSender<Report>) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().expect("the worker starts");
        let input = child.stdin.take().expect("a pipe");
        let output = child.stdout.take().expect("a pipe");
        let errors = child.stderr.take().expect("a pipe");
        let child = Arc::new(Mutex::new(Some(child)));
        let (command, watched) = (format!("{:?}", command.as_std()), Arc::downgrade(&child));
        tokio::spawn(async move {
            let ((), errors) = tokio::join!(forward(output, &reports), collect(errors));
            if let Some(status) = exit_status(&watched).await {
                let ending = Ending { command, raw_status: status.into_raw(), errors };
                // The test may fail in some other way before it reads the report.
                eprintln!("{ending}");
                let _ = reports.send(Report::Ended(ending));
            }
        });
        Self { child, input }
    }

    /// Gives the worker its cue: to begin, or to finish, as its job has it.
    pub async fn cue(&mut self) {
        // The write fails only if the worker has ended, which `Report::Ended` explains better.
        let _ = self.input.write_all(b"\n").await;
    }

    /// Sends SIGKILL, and waits for the end.
    pub async fn kill(&mut self) {
        // A worker that has ended by itself stays in place, so that its end is reported.
        let is_running = |child: &mut Child| matches!(child.try_wait(), Ok(None));
        let running = self.child.lock().unwrap().take_if(is_running);
        if let Some(mut child) = running {
            child.kill().await.expect("a signal to a child");
        }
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
        let child = self.child.lock().unwrap();
        if let Some(pid) = child.as_ref().and_then(|child| Pid::from_raw(child.id()? as i32)) {
            kill_process(pid, signal).expect("a signal to a child");
        }
    }
}

async fn forward(output: ChildStdout, reports: &UnboundedSender<Report>) {
    let mut lines = BufReader::new(output).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let _ = reports.send(serde_json::from_str(&line).unwrap_or(Report::Failed(line)));
    }
}

async fn collect(mut errors: ChildStderr) -> String {
    let mut bytes = Vec::new();
    let _ = errors.read_to_end(&mut bytes).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Waits for a worker whose output has ended. It gives `None` if the test killed or dropped it.
async fn exit_status(child: &Weak<Mutex<Option<Child>>>) -> Option<ExitStatus> {
    loop {
        let status = child.upgrade()?.lock().unwrap().as_mut()?.try_wait().expect("a child");
        if status.is_some() {
            return status;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

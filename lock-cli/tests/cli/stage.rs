//! What the cases share: a prefix of their own, a client that watches it, and processes.

use std::process::Stdio;
use std::time::Duration;

use fencelock::{Locks, Queue};
use lock_tests::Harness;
use lock_tests::servers::{eventually, isolated};
use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

pub(crate) const FENCELOCK: &str = env!("CARGO_BIN_EXE_fencelock");
pub(crate) const JOB: &str = "job";
pub(crate) const LEASE: Duration = Duration::from_secs(4);

/// A command that holds its lock until it is sent a line.
pub(crate) const HOLD: &str = "echo started; read line";

pub(crate) struct Stage {
    pub url: String,
    pub locks: Locks,
}

impl Stage {
    pub(crate) async fn new(store: &dyn Harness) -> Self {
        let url = isolated(&store.url(), LEASE);
        store.prepare(&url.parse().unwrap()).await;
        Self { locks: fencelock::connect(&url).await.unwrap(), url }
    }

    pub(crate) fn start(&self, args: &[&str]) -> Process {
        Process::start(FENCELOCK, args, &self.url)
    }

    pub(crate) async fn run(&self, args: &[&str]) -> Ended {
        self.start(args).end().await
    }

    /// Starts `fencelock run` with `options`, and returns once it holds [`JOB`].
    pub(crate) async fn holder(&self, options: &[&str]) -> Process {
        let mut holder = self.start(&[&["run"], options, &[JOB, "-c", HOLD]].concat());
        holder.read_until("started\n").await;
        holder
    }

    pub(crate) async fn queue(&self) -> Queue {
        self.locks.inspect(JOB).await.unwrap()
    }

    pub(crate) async fn is_free(&self) -> bool {
        let queue = self.queue().await;
        queue.holders.is_empty() && queue.waiters.is_empty()
    }

    pub(crate) async fn until_waiting(&self, waiters: usize) {
        let probe = || async { (self.queue().await.waiters.len() == waiters).then_some(()) };
        eventually(&format!("{waiters} wait"), probe).await;
    }
}

pub(crate) struct Process {
    child: Child,
    pub pid: Pid,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Ended {
    /// `None` if a signal killed it.
    pub status: Option<i32>,
    pub output: String,
    pub errors: String,
}

impl Ended {
    pub(crate) fn quietly(status: i32, output: &str) -> Self {
        Self { status: Some(status), output: output.into(), errors: String::new() }
    }
}

impl Process {
    /// In a process group of its own, and heeding the signals that a test runner may ignore.
    pub(crate) fn start(program: &str, args: &[&str], url: &str) -> Self {
        let mut command = Command::new("env");
        command.args(["--default-signal", program]).args(args);
        command.envs([("FENCELOCK_URL", url), ("SHELL", "/bin/sh"), ("TERM", "xterm")]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.process_group(0).kill_on_drop(true).spawn().unwrap();
        Self { pid: Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), child }
    }

    /// Its output up to and with `end`.
    pub(crate) async fn read_until(&mut self, end: &str) -> String {
        let mut read = Vec::new();
        while !read.ends_with(end.as_bytes()) {
            let Ok(byte) = self.child.stdout.as_mut().unwrap().read_u8().await else {
                let mut errors = String::new();
                self.child.stderr.as_mut().unwrap().read_to_string(&mut errors).await.unwrap();
                panic!("no {end:?} in {:?}; {errors}", String::from_utf8_lossy(&read));
            };
            read.push(byte);
        }
        String::from_utf8(read).unwrap()
    }

    /// The process id on its next line of output.
    pub(crate) async fn read_pid(&mut self) -> Pid {
        Pid::from_raw(self.read_until("\n").await.trim().parse().unwrap()).unwrap()
    }

    pub(crate) async fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).await.unwrap();
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid, signal).unwrap();
    }

    pub(crate) fn signal_group(&self, signal: Signal) {
        kill_process_group(self.pid, signal).unwrap();
    }

    /// Waits for its end, and for that of all who share its output. Its input stays open.
    pub(crate) async fn end(mut self) -> Ended {
        let _input = self.child.stdin.take();
        let ended = self.child.wait_with_output().await.unwrap();
        let [output, errors] = [ended.stdout, ended.stderr].map(|b| String::from_utf8(b).unwrap());
        Ended { status: ended.status.code(), output, errors }
    }

    /// Lets a [`HOLD`] end, and checks that all went well.
    pub(crate) async fn finish(mut self) {
        self.send("\n").await;
        assert_eq!(self.end().await, Ended::quietly(0, ""));
    }
}

pub(crate) fn is_alive(pid: Pid) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

/// Waits until its parent has collected it.
pub(crate) async fn until_gone(pid: Pid) {
    eventually("the process is gone", || async { test_kill_process(pid).err() }).await;
}

//! The same few requests, made by either version.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use fencelock::{Error, Form, Guard, Locks, Mode, Request, Run};
use lock_tests::servers::{eventually, isolated};
use lock_tests::worker::JOB;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

const LEASE: Duration = Duration::from_secs(6);

/// One of the last release's programs.
pub fn released(program: &str) -> PathBuf {
    let folder = std::env::var_os("FENCELOCK_TEST_RELEASE");
    PathBuf::from(folder.expect("`scripts/test upgrade` runs this test")).join(program)
}

#[derive(Clone, Copy, Debug)]
pub enum Version {
    /// The last release's `fencelock` command.
    Old,
    /// The current library, in this process.
    New,
}

/// A prefix of a case's own, in which both versions ask for [`JOB`].
pub struct Store {
    url: String,
    locks: Locks,
}

pub struct Holder {
    pub token: u64,
    hold: Hold,
}

enum Hold {
    /// Its command ends when it reads a line.
    Old(Child),
    New(Guard),
}

impl Store {
    pub async fn new(url: &str) -> Self {
        let url = isolated(url, LEASE);
        let store = Self { locks: fencelock::connect(&url).await.unwrap(), url };
        // The old version may still be in its pause after the server's start, and this waits for it.
        assert!(store.old(&["run", "first", "true"]).status().await.unwrap().success());
        store
    }

    /// Takes the lock, which must have room.
    pub async fn take(&self, version: Version, mode: Mode) -> Holder {
        self.ask(version, mode).await.unwrap()
    }

    /// Asks for the lock, and returns once the claim waits behind all earlier ones.
    pub async fn queue_up(&self, version: Version, mode: Mode) -> JoinHandle<Holder> {
        let before = self.waiters().await;
        let waiter = self.ask(version, mode);
        let probe = || async {
            assert!(!waiter.is_finished(), "{version:?} did not wait for a lock that is busy");
            (self.waiters().await > before).then_some(())
        };
        eventually("the claim waits", probe).await;
        waiter
    }

    /// How many claims wait.
    pub async fn waiters(&self) -> usize {
        self.locks.inspect(JOB).await.unwrap().waiters.len()
    }

    /// Checks that a try of each version finds the lock busy.
    pub async fn assert_busy(&self, mode: Mode) {
        let tried = in_mode(self.locks.try_lock(JOB), mode).await.unwrap();
        assert!(tried.is_none(), "the new version took a busy lock as {mode}");
        let status = self.old(&["run", "-n", &flag(mode), JOB, "true"]).status().await.unwrap();
        assert_eq!(status.code(), Some(1), "the old version did not find the lock busy as {mode}");
    }

    /// Starts a job with a cooldown of an hour, and says whether it ran.
    pub async fn runs_with_cooldown(&self, version: Version, name: &str) -> bool {
        match version {
            Version::Old => {
                let mut command = self.old(&["run", "--cooldown=1h", name, "echo", "ran"]);
                let ended = command.output().await.unwrap();
                assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
                !ended.stdout.is_empty()
            }
            Version::New => {
                let request = self.locks.lock(name).cooldown(Duration::from_secs(3600));
                request.run(|_| async { Ok::<_, Error>(()) }).await.unwrap() == Run::Ran(())
            }
        }
    }

    /// The token of one grant to a new client with this `token_offset`, or why it was refused.
    pub async fn token_with_offset(&self, version: Version, offset: u64) -> Result<u64, String> {
        let url = format!("{}&token_offset={offset}", self.url);
        match version {
            Version::Old => {
                let mut command = self.old(&["run", JOB, "printenv", "FENCELOCK_TOKEN"]);
                let ended = command.env("FENCELOCK_URL", url).output().await.unwrap();
                let token = String::from_utf8_lossy(&ended.stdout).trim().parse();
                token.map_err(|_| String::from_utf8_lossy(&ended.stderr).into_owned())
            }
            Version::New => {
                let locks = fencelock::connect(url).await.map_err(|error| error.to_string())?;
                let token = locks.lock(JOB).await.unwrap().token();
                locks.close().await.unwrap();
                Ok(token.into())
            }
        }
    }

    fn ask(&self, version: Version, mode: Mode) -> JoinHandle<Holder> {
        match version {
            Version::Old => {
                let work = "echo $FENCELOCK_TOKEN; read line";
                let mut command = self.old(&["run", &flag(mode), JOB, "sh", "-c", work]);
                let mut child =
                    command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
                tokio::spawn(async move {
                    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
                    let token = lines.next_line().await.unwrap().expect("the old command runs");
                    Holder { token: token.parse().unwrap(), hold: Hold::Old(child) }
                })
            }
            Version::New => {
                let request = in_mode(self.locks.lock(JOB), mode);
                tokio::spawn(async move {
                    let guard = request.await.unwrap();
                    Holder { token: guard.token().into(), hold: Hold::New(guard) }
                })
            }
        }
    }

    fn old(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(released("fencelock"));
        command.args(arguments).env("FENCELOCK_URL", &self.url).kill_on_drop(true);
        command
    }
}

impl Holder {
    /// Releases the lock, and checks that it was held until then.
    pub async fn release(self) {
        match self.hold {
            Hold::Old(mut child) => {
                child.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
                assert_eq!(child.wait().await.unwrap().code(), Some(0));
            }
            Hold::New(guard) => guard.release().await.unwrap(),
        }
    }
}

fn flag(mode: Mode) -> String {
    match mode {
        Mode::Exclusive => "--exclusive".into(),
        Mode::Shared => "--shared".into(),
        Mode::Slots(slots) => format!("--slots={slots}"),
    }
}

fn in_mode<F: Form>(request: Request<F>, mode: Mode) -> Request<F> {
    match mode {
        Mode::Exclusive => request,
        Mode::Shared => request.shared(),
        Mode::Slots(slots) => request.slots(slots),
    }
}

//! One client's access to the file: reads, and transactions that take turns with other processes.

mod files;
#[cfg_attr(all(target_os = "linux", target_pointer_width = "64"), path = "linux.rs")]
#[cfg_attr(not(all(target_os = "linux", target_pointer_width = "64")), path = "other_unix.rs")]
mod host;
mod schema;
mod session;

use std::path::PathBuf;
use std::time::Duration;

use lock_core::store::StoreError;
use lock_core::{Config, Error, Finding};
use sqlx::SqliteConnection;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use self::session::Session;
use crate::failure::{Failure, Result};

/// How long a call waits for other processes. It gives up before its own time limit of 2.5 s, so
/// that its error can name the cause.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// A client that has written for this long in all leaves the write lock free for an eighth of that
/// time. Otherwise one with a backlog would take it again at once, and starve the others' renewals.
const TURN: Duration = Duration::from_millis(50);

pub(crate) struct Database {
    path: PathBuf,
    may_create: bool,
    lease: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    session: Option<Session>,
    /// How much of its `TURN` this client has used.
    turn_used: Duration,
    paused_until: Option<Instant>,
}

impl Database {
    pub(crate) fn new(config: &Config) -> Result<Self, Error> {
        let refuse = |cause: &str| Err(Error::Config(cause.into()));
        let (path, options) = (config.path(), config.backend_options(&["mode"])?);
        let mode = options.first().map_or("rwc", |&(_, mode)| mode);
        if config.scheme() != "sqlite" || path.is_empty() {
            return refuse(
                "name a file, as in sqlite://locks.db or sqlite:///var/lib/app/locks.db",
            );
        }
        if path.ends_with(":memory:") || mode == "memory" {
            return refuse(
                "a SQLite database in memory would exclude no other process; name a file, as in sqlite://locks.db, or use memory://",
            );
        }
        if !matches!(mode, "rw" | "rwc") {
            return refuse("locks need mode=rwc, which is the default, or mode=rw");
        }
        // A later change of directory must not lead to another file.
        let path = std::path::absolute(path)
            .map_err(|error| Error::Config(format!("cannot find {path:?}: {error}")))?;
        Ok(Self { path, may_create: mode == "rwc", lease: config.lease(), state: Mutex::default() })
    }

    /// Runs `work`, which only reads, and so does not wait for a writer.
    pub(crate) async fn read<T>(
        &self,
        work: impl AsyncFnOnce(&mut SqliteConnection) -> Result<T>,
    ) -> Result<T> {
        let give_up = Instant::now() + PATIENCE;
        let state = &mut *self.state.lock().await;
        let result = work(&mut self.session(state, give_up).await?.connection).await;
        self.verify(state).and(result)
    }

    /// Runs `work`, and for up to `patience` repeats it while another process has the write lock.
    ///
    /// If it begins a transaction, and then fails or is dropped, the transaction is rolled back.
    pub(crate) async fn write<T>(
        &self,
        patience: Duration,
        work: impl AsyncFnOnce(&mut SqliteConnection) -> Result<T> + Clone,
    ) -> Result<T> {
        let give_up = Instant::now() + patience;
        loop {
            // The client's other calls get the connection between two attempts.
            let state = &mut *self.state.lock().await;
            state.take_pause().await;
            let session = self.session(state, give_up).await?;
            let (started, result) = (Instant::now(), session.write(work.clone()).await);
            self.verify(state)?;
            match result {
                Err(Failure::Busy) if Instant::now() < give_up => continue,
                Ok(_) => state.count_turn(started.elapsed()),
                Err(_) => {}
            }
            return result;
        }
    }

    /// Waits until all commits so far would survive a power cut. Other processes go on meanwhile.
    pub(crate) async fn sync(&self) -> Result<()> {
        let state = self.state.lock().await;
        let log = state.session.as_ref().ok_or(Failure::Replaced)?.files.wal.clone();
        drop(state);
        // SQLite holds no lock on the log, so this is the one file that is safe to open and close.
        let sync = async { tokio::fs::File::open(&log).await?.sync_data().await };
        sync.await.map_err(|error| {
            Failure::Other(StoreError::Unavailable(format!("cannot sync {log:?}: {error}")))
        })
    }

    pub(crate) async fn file_finding(&self) -> Result<Finding> {
        Ok(self.state.lock().await.session.as_ref().ok_or(Failure::Replaced)?.finding())
    }

    pub(crate) async fn close(&self) {
        let state = &mut *self.state.lock().await;
        if let (Ok(()), Some(session)) = (self.verify(state), state.session.take()) {
            session.close().await;
        }
    }

    /// The open session, or else a new one.
    async fn session<'a>(&self, state: &'a mut State, give_up: Instant) -> Result<&'a mut Session> {
        loop {
            let session = match state.session.take() {
                Some(session) => Ok(session),
                None => Session::open(self.path.clone(), self.may_create).await,
            };
            match session {
                Err(Failure::Busy) if Instant::now() < give_up => {
                    sleep(Duration::from_millis(1)).await
                }
                session => return Ok(state.session.insert(session?)),
            }
        }
    }

    /// Fails, and gives up the session, if its files are no longer in place.
    fn verify(&self, state: &mut State) -> Result<()> {
        let Some(session) = state.session.take_if(|session| !session.verify()) else {
            return Ok(());
        };
        session.retire(self.lease);
        Err(Failure::Replaced)
    }
}

impl State {
    fn count_turn(&mut self, locked_for: Duration) {
        self.turn_used += locked_for;
        if self.turn_used >= TURN {
            self.paused_until = Some(Instant::now() + std::mem::take(&mut self.turn_used) / 8);
        }
    }

    async fn take_pause(&mut self) {
        if let Some(end) = self.paused_until.take().filter(|&end| end > Instant::now()) {
            sleep_until(end).await;
        }
    }
}

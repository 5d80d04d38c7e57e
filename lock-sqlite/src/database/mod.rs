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
use sqlx::{Connection, SqliteConnection};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use self::session::Session;
use crate::failure::{Failure, Result};

/// How long a call waits for other processes. It gives up before its own time limit of 2.5 s, so
/// that its error can name the cause.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// A client that has had the write lock for this long in all leaves it free for `PAUSE`, which is
/// longer than anyone sleeps between two attempts. So its load cannot starve another's renewals.
const TURN: Duration = Duration::from_millis(60);
const PAUSE: Duration = Duration::from_millis(6);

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

    /// Runs `work` with no transaction. Each of its statements sees all that was committed before.
    pub(crate) async fn read<T>(
        &self,
        work: impl AsyncFnOnce(&mut SqliteConnection) -> Result<T>,
    ) -> Result<T> {
        let give_up = Instant::now() + PATIENCE;
        let state = &mut *self.state.lock().await;
        let result = work(&mut self.session(state, give_up).await?.connection).await;
        self.verify(state).and(result)
    }

    /// Runs `work` in a transaction that has the file's write lock, which it waits `patience` for.
    ///
    /// If the call is dropped, the driver rolls the transaction back, and the connection stays usable.
    pub(crate) async fn write<T>(
        &self,
        patience: Duration,
        work: impl AsyncFnOnce(&mut SqliteConnection) -> Result<T>,
    ) -> Result<T> {
        let (give_up, mut work) = (Instant::now() + patience, Some(work));
        loop {
            // The client's other calls get the connection between two attempts.
            let state = &mut *self.state.lock().await;
            state.take_pause().await;
            let mut locked_at = None;
            let session = self.session(state, give_up).await?;
            let attempt = async {
                let mut transaction = session.connection.begin_with("BEGIN IMMEDIATE").await?;
                locked_at = Some(Instant::now());
                let outcome = work.take().ok_or(Failure::Busy)?(&mut transaction).await?;
                transaction.commit().await?;
                session.limit_log().await;
                Ok(outcome)
            };
            let result = attempt.await;
            self.verify(state)?;
            match locked_at {
                Some(locked_at) => state.count_turn(locked_at.elapsed()),
                None if matches!(result, Err(Failure::Busy)) && Instant::now() < give_up => {
                    continue;
                }
                None => {}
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
            (self.turn_used, self.paused_until) = (Duration::ZERO, Some(Instant::now() + PAUSE));
        }
    }

    async fn take_pause(&mut self) {
        if let Some(end) = self.paused_until.take().filter(|&end| end > Instant::now()) {
            sleep_until(end).await;
        }
    }
}

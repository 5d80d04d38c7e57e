//! An open connection, and the proof that its files are still the ones at the path.
//!
//! A connection goes on working after its files are deleted, while a new client would create others
//! and grant the same locks again. Two rules prevent that:
//!
//! 1. An answer counts only if the files are still in place afterwards.
//! 2. Nobody opens the database while a client of other files is [present](Presence). That client
//!    stays until the last lease that it got from them has run out.

use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::FutureExt;
use lock_core::Finding;
use lock_core::store::StoreError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, Executor, SqliteConnection};
use tokio::time::{Instant, sleep};

use super::files::{Files, Identity};
use super::host::Presence;
use super::schema;
use crate::failure::{Failure, Result};

/// SQLite starts its log again after 4 MB, but only at a moment when no other process is using it,
/// and never makes it shorter.
const LARGEST_LOG: u64 = 8 << 20;

/// SQLite sleeps ever longer between its attempts at the write lock, which starves whoever has waited
/// longest. So it stops after the sleep of 25 ms, and `Database` starts it again at 1 ms. With a
/// much shorter timeout, a hundred waiting processes would leave the writer no core.
const SETTINGS: &str = "PRAGMA busy_timeout = 78; PRAGMA temp_store = MEMORY";

pub(super) struct Session {
    /// It is `None` if the system has no such locks. It is dropped before the connection, because
    /// the last connection to close deletes the log, which would look like a replacement.
    presence: Option<Presence>,
    pub connection: SqliteConnection,
    pub files: Files,
    identity: Identity,
    /// When the files were last seen in place.
    verified: Instant,
    next_checkpoint: Instant,
}

impl Session {
    /// Fails with [`Failure::Busy`] if it is worth trying again at once.
    pub(super) async fn open(path: PathBuf, may_create: bool) -> Result<Self> {
        check_not_forked()?;
        let files = tokio::task::spawn_blocking(move || Files::find(path, may_create)).await;
        let files =
            files.map_err(|error| Failure::Other(StoreError::Unavailable(error.to_string())))??;
        let presence = if_supported(Presence::open(&files.directory, &files.target))?;
        let before = files.identity();
        check_no_other_files(presence.as_ref(), &files, before)?;

        let options = SqliteConnectOptions::new()
            .filename(&files.target)
            .create_if_missing(may_create)
            // A power cut can then lose the last commits, but cannot damage the file.
            .synchronous(SqliteSynchronous::Normal)
            .busy_timeout(Duration::from_millis(200))
            .disable_statement_logging();
        let mut connection = options.connect().await?;
        schema::prepare(&mut connection).await?;
        connection.execute(SETTINGS).await?;

        // Unless the database was in place all along, it may not be the one that was opened.
        let identity = files.identity();
        if identity.database != before.database || identity.wal.is_none() {
            let _ = connection.close().await;
            return Err(Failure::Busy);
        }
        let announced =
            presence.map(|presence| presence.announce(&identity.bytes()).map(|()| presence));
        let presence = if_supported(announced.transpose())?.flatten();
        check_no_other_files(presence.as_ref(), &files, identity)?;
        let now = Instant::now();
        Ok(Self { presence, connection, files, identity, verified: now, next_checkpoint: now })
    }

    /// Whether the files are still in place.
    pub(super) fn verify(&mut self) -> bool {
        let is_in_place = self.files.identity() == self.identity;
        if is_in_place {
            self.verified = Instant::now();
        }
        is_in_place
    }

    /// Runs `work`, and rolls back whatever it leaves unfinished.
    pub(super) async fn write<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut SqliteConnection) -> Result<T>,
    ) -> Result<T> {
        let mut guard = RollBackOnDrop { connection: &mut self.connection, is_done: false };
        let outcome = work(guard.connection).await?;
        guard.is_done = true;
        drop(guard);
        self.limit_log().await;
        Ok(outcome)
    }

    /// Empties a long log. That holds up other writers, so a failed attempt is not repeated at once.
    async fn limit_log(&mut self) {
        let is_long = || self.files.wal.metadata().is_ok_and(|log| log.len() > LARGEST_LOG);
        if Instant::now() >= self.next_checkpoint && is_long() {
            let _ = self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").await;
            if is_long() {
                self.next_checkpoint = Instant::now() + Duration::from_secs(1);
            }
        }
    }

    /// Ends a session whose files are no longer in place, once its leases have run out.
    pub(super) fn retire(mut self, lease: Duration) {
        self.files.remove_orphaned_log(self.identity);
        tokio::spawn(async move {
            sleep(lease.saturating_sub(self.verified.elapsed())).await;
            // If only the log was deleted, this saves its content.
            let _ = self.connection.execute("PRAGMA wal_checkpoint(FULL)").await;
            let _ = self.connection.close().await;
            drop(self.presence);
        });
    }

    pub(super) async fn close(self) {
        drop(self.presence);
        let _ = self.connection.close().await;
    }

    pub(super) fn finding(&self) -> Finding {
        let deletion = match self.presence {
            Some(_) => "if it is deleted while in use, new clients wait for the old leases",
            None => {
                "stop all clients before you delete it, since on this system new ones would not wait"
            }
        };
        Finding { topic: "file", found: format!("{:?}; {deletion}", self.files.target), fix: None }
    }
}

/// sqlx's own transactions take a round trip to its thread to begin, and another to commit. On a
/// busy host each of those waits for a core, while every other process waits for the write lock.
struct RollBackOnDrop<'a> {
    connection: &'a mut SqliteConnection,
    is_done: bool,
}

impl Drop for RollBackOnDrop<'_> {
    fn drop(&mut self) {
        if !self.is_done {
            // The first poll hands the statement to the driver's thread, which then runs it anyway.
            self.connection.execute("ROLLBACK").now_or_never();
        }
    }
}

fn check_no_other_files(presence: Option<&Presence>, files: &Files, seen: Identity) -> Result<()> {
    let sees_other = presence.map(|presence| presence.sees_other_than(&seen.bytes()));
    match if_supported(sees_other.transpose())?.flatten() {
        // The first client creates the log and the last one deletes it, so `seen` can be out of date.
        Some(true) if files.identity() != seen => Err(Failure::Busy),
        Some(true) => Err(Failure::Replaced),
        _ => Ok(()),
    }
}

/// A client does without a [`Presence`] only if it can never have one, and not after a passing fault.
fn if_supported<T>(result: io::Result<T>) -> Result<Option<T>> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match result {
        Err(error) if matches!(error.kind(), Unsupported | InvalidInput | PermissionDenied) => {
            Ok(None)
        }
        result => result.map(Some).map_err(|error| {
            Failure::Other(StoreError::Unavailable(format!(
                "cannot lock the file's directory: {error}"
            )))
        }),
    }
}

/// A forked child inherits SQLite's record of the file locks that it holds, but not the locks.
fn check_not_forked() -> Result<()> {
    static FIRST_USER: OnceLock<u32> = OnceLock::new();
    if *FIRST_USER.get_or_init(std::process::id) == std::process::id() {
        return Ok(());
    }
    Err(Failure::unfit(
        "SQLite cannot work after a fork of a process that has used it; fork before the first connection, or exec",
    ))
}

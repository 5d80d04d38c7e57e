//! Finds out whether the server is fit for locks, and whether it may have lost grants.
//!
//! `marker.rs` dates the last loss of data in the tables, and the uptime dates the last restart.
//! From these two facts lock-core decides what the prefix's epoch record in `record.rs` must say.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lock_core::Config;
use lock_core::store::{Epoch, EpochRecord, EpochTracker, Moment, ServerState, login_step};
use tokio::time::sleep;

use crate::connection::{Connection, Reply, incomplete_reply};
use crate::creation::Creation;
use crate::failure::Failure;
use crate::marker::{self, SoundTables, TableState};
use crate::record::{self, StoredRecord};
use crate::schema;
use crate::server::{self, Server, WRITABLE};

/// How long a table or a row must stay missing before the client adds it.
///
/// A dump that is being restored drops, creates and fills each table in turn. It would stop with an
/// error if a client got in between.
const RESTORE_WAIT: Duration = Duration::from_millis(500);

/// How often one check reads the store. It reads again after each repair, wait or lost race.
const MAX_READS: usize = 12;

/// What a client last found out about its store.
pub(crate) struct ServerCheck {
    pub record: EpochRecord,
    pub epoch: Epoch,
    pub tables: SoundTables,
    /// The server's `max_allowed_packet`, which limits the bytes of one request.
    pub max_packet: usize,
    /// A condition on `fencelock_marker` that is true while the server, the marker and the epoch
    /// record are those that were checked.
    pub is_current: String,
    /// When the check was sent.
    pub checked: Moment,
}

impl ServerCheck {
    pub(crate) fn age(&self) -> Duration {
        Moment::now().since(self.checked)
    }

    /// Whether a reply about the [`Creation`] of the table of claims agrees with this check.
    pub(crate) fn is_same_table(&self, reply: &Reply) -> Result<bool, Failure> {
        Ok(Creation::parse(reply)?.matches(self.tables.claims))
    }
}

/// Makes the checks of one client, and remembers what they found.
#[derive(Default)]
pub(crate) struct Checker {
    pub tracker: EpochTracker,
    latest: Mutex<Option<Arc<ServerCheck>>>,
}

/// What the database has.
#[derive(Clone, PartialEq)]
enum Contents {
    /// A table is missing. These are the names of the others.
    SomeTables(Vec<String>),
    AllTables(TableState, StoredRecord),
}

impl Contents {
    /// Whether a restore that is still running could be about to add what is missing.
    fn may_be_restoring(&self) -> bool {
        match self {
            Self::SomeTables(names) => !names.is_empty(),
            Self::AllTables(tables, _) => tables.lacks_rows(),
        }
    }
}

impl Checker {
    /// The most recent check that was made on any of the client's connections.
    pub(crate) fn latest(&self) -> Option<Arc<ServerCheck>> {
        self.lock().clone()
    }

    /// Sets up the session, creates what is missing, and records any loss of data that it finds.
    ///
    /// That takes one round trip if nothing has to be written. Any number of clients may do it at once.
    pub(crate) async fn check(
        &self,
        connection: &mut Connection,
        config: &Config,
    ) -> Result<Arc<ServerCheck>, Failure> {
        let mut last_marker = self.latest().map(|check| check.tables.marker_since);
        let mut before_wait = None;
        for _ in 0..MAX_READS {
            let checked = Moment::now();
            let (server, contents) = read(connection, config).await?;
            if contents.may_be_restoring() && before_wait.as_ref() != Some(&contents) {
                before_wait = Some(contents);
                login_step(sleep(RESTORE_WAIT)).await?;
                continue;
            }
            let (state, stored) = match contents {
                Contents::AllTables(state, stored) => (state, stored),
                Contents::SomeTables(names) => {
                    // A client that creates the tables writes the marker before it adds the others.
                    let after_loss = names.iter().any(|name| name != schema::MARKER);
                    schema::create(connection, &marker::placeholder(after_loss)).await?;
                    continue;
                }
            };
            let is_intact = |tables: &SoundTables| !stored.was_deleted(*tables);
            let Some(tables) = state.sound(last_marker).filter(is_intact) else {
                if state.repair(connection, config, last_marker.is_some()).await? {
                    last_marker = None;
                }
                continue;
            };
            let record = self.next_record(&stored, &server, tables, config);
            let Some(has_record) = stored.save(&record, tables, connection, config).await? else {
                continue;
            };
            self.tracker.accept(Default::default(), &record)?;
            return Ok(self.remember(ServerCheck {
                epoch: record.epoch(server.now).and(server.since_start),
                is_current: format!("{} AND {WRITABLE} AND {has_record}", tables.has_marker()),
                max_packet: server.max_packet,
                record,
                tables,
                checked,
            }));
        }
        Err(Failure::unavailable("its tables keep changing, as they do while a dump is restored"))
    }

    fn next_record(
        &self,
        stored: &StoredRecord,
        server: &Server,
        tables: SoundTables,
        config: &Config,
    ) -> EpochRecord {
        let state = ServerState {
            partition: Default::default(),
            id: Some(&record::server_id(tables)),
            now: server.now,
            last_possible_loss: tables.last_possible_loss.max(server.started),
        };
        self.tracker.next_record(stored.parse().as_ref(), state, config)
    }

    fn remember(&self, check: ServerCheck) -> Arc<ServerCheck> {
        let (check, mut latest) = (Arc::new(check), self.lock());
        if latest.as_ref().is_none_or(|latest| latest.checked <= check.checked) {
            *latest = Some(Arc::clone(&check));
        }
        check
    }

    fn lock(&self) -> MutexGuard<'_, Option<Arc<ServerCheck>>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn read(connection: &mut Connection, config: &Config) -> Result<(Server, Contents), Failure> {
    let about_server = server::queries(config);
    let about_tables = TableState::queries(&StoredRecord::columns(config));
    let (replies, has_all_tables) =
        match connection.login_request(&format!("{about_server}; {about_tables}")).await {
            Err(failure) if failure.is_missing_table() => {
                let sql = format!("{about_server}; {}", schema::TABLE_NAMES);
                (connection.login_request(&sql).await?, false)
            }
            other => (other?, true),
        };
    let (server, replies) = Server::parse(&replies)?;
    server.prepare(connection).await?;
    let first: &Reply = replies.first().ok_or_else(incomplete_reply)?;
    let contents = if has_all_tables {
        Contents::AllTables(TableState::parse(replies)?, StoredRecord::from_reply(first)?)
    } else {
        Contents::SomeTables(first.column(0)?)
    };
    Ok((server, contents))
}

//! Asks when a table was created and when its server started.
//!
//! A restored dump can have the same rows as the table that it replaces, and a proxy can keep a
//! connection open across a restart. These two times are then the only signs of a loss of data.
//!
//! `information_schema` shows the first to a user with any right on the table. Unlike the statistics
//! beside it, the value is never an old one from a cache.

use lock_core::store::StoreError;

use crate::connection::{Connection, Reply};
use crate::failure::Failure;
use crate::schema::CLAIMS;

/// How many of a connection's batches ask before it prepares the statement. A short-lived client
/// is spared that round trip.
const USES_BEFORE_PREPARING: u32 = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Creation {
    /// When the table was created, in seconds since 1970.
    pub time: i64,
    /// The bits of `UUID_SHORT()` that hold the server's start, which are far cheaper to ask for
    /// than the uptime. They also rise after every 16 million calls, which only costs a check.
    pub server_start: u64,
}

/// The statement whose reply [`Creation::parse`] reads.
pub(crate) fn query(table: &str) -> String {
    format!(
        "SELECT IFNULL(TIMESTAMPDIFF(SECOND, '1970-01-01', create_time), 0), UUID_SHORT() >> 24, \
           engine, table_name \
         FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = '{table}'"
    )
}

impl Creation {
    /// It fails if the table cannot keep locks.
    pub(crate) fn parse(reply: &Reply) -> Result<Self, Failure> {
        if reply.rows.is_empty() {
            return Err(Failure::unavailable("one of its tables has just been dropped"));
        }
        if reply.value::<Option<&str>>(2)?.is_some_and(|engine| engine != "InnoDB") {
            let table: &str = reply.value(3)?;
            let fix = format!("locks need transactions; run ALTER TABLE {table} ENGINE=InnoDB");
            return Err(StoreError::Unfit(fix).into());
        }
        Ok(Self { time: reply.value(0)?, server_start: reply.value(1)? })
    }

    /// Whether this is the table that was recorded, on a server that has not restarted since.
    pub(crate) fn matches(self, recorded: Self) -> bool {
        // Some versions of MariaDB give the time of a file's last change, which each open copy of the
        // table remembers for itself. So after a `chown` an earlier time can follow a later one.
        self.time <= recorded.time && self.server_start == recorded.server_start
    }

    /// The same server's table, if it had been created at `time`.
    pub(crate) fn at(self, time: i64) -> Self {
        Self { time, ..self }
    }
}

/// The [`query`] about the table of claims, for a connection that may make it very often.
///
/// MySQL spends most of the query's time on parsing it, so a busy connection prepares it.
pub(crate) async fn frequent_query(connection: &mut Connection) -> Result<String, Failure> {
    connection.creation_queries = connection.creation_queries.saturating_add(1);
    if connection.creation_queries == USES_BEFORE_PREPARING {
        let prepare = format!("PREPARE creation FROM '{}'", query(CLAIMS).replace('\'', "''"));
        match connection.login_request(&prepare).await {
            Ok(_) => connection.has_prepared_creation = true,
            // The server is at `max_prepared_stmt_count`, or a proxy forbids the statement.
            Err(failure) if failure.is_from_server() => connection.is_reusable = true,
            Err(failure) => return Err(failure),
        }
    }
    Ok(if connection.has_prepared_creation { "EXECUTE creation".into() } else { query(CLAIMS) })
}

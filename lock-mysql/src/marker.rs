//! Finds out whether the server may have lost grants.
//!
//! The server's uptime shows a restart. The marker shows a promotion: it is a row that names the
//! server and replicates with the claims, so on a promoted replica it names another server.

use std::time::Duration;

use lock_core::Config;
use lock_core::store::{Epoch, Moment};

use crate::connection::{Connection, Reply, session_settings};
use crate::failure::{Failure, READ_ONLY};
use crate::schema;
use crate::sql::NOW_MICROS;

/// Servers that replicate to each other differ in `server_id`. The rest guards against a reused id.
const SERVER: &str = "CAST(CONCAT_WS(' ', @@server_id \
    /*!80000 , @@server_uuid */ /*M! , @@hostname, @@port */) AS BINARY)";

/// Administrators can write to a read-only server, so the client cannot rely on getting an error.
const WRITABLE: &str = "CAST(@@read_only AS BINARY) IN ('0', 'OFF')";

/// What a connection found out about its server when it logged in.
#[derive(Clone, Copy)]
pub(crate) struct ServerCheck {
    /// The marker's `since`, which changes whenever a client records a loss of data.
    pub marker_since: i64,
    pub epoch: Epoch,
    /// When the check was made.
    pub checked: Moment,
}

impl ServerCheck {
    /// A condition on `fencelock_marker` that is true for as long as this check is up to date.
    pub(crate) fn is_current(self) -> String {
        format!("format = 1 AND since = {} AND {WRITABLE}", self.marker_since)
    }
}

struct Marker {
    since: i64,
    /// When it was written, on the client's clock.
    written: Moment,
    after_loss: bool,
    names_this_server: bool,
}

impl Marker {
    fn query() -> String {
        format!(
            "SELECT since, GREATEST({NOW_MICROS} - since, 0), after_loss, server = {SERVER} \
             FROM fencelock_marker WHERE format = 1"
        )
    }

    /// Parses the first of `replies`, which answers [`Self::query`].
    fn parse(replies: &[Reply]) -> Result<Option<Self>, Failure> {
        let Some(reply) = replies.first().filter(|reply| !reply.rows.is_empty()) else {
            return Ok(None);
        };
        Ok(Some(Self {
            since: reply.value(0)?,
            written: Moment::now() - Duration::from_micros(reply.value(1)?),
            after_loss: reply.value(2)?,
            names_this_server: reply.value(3)?,
        }))
    }

    /// Whether there is no loss left to record, for a client whose last marker was `last_seen`.
    ///
    /// A different marker must record a later loss. Otherwise the store has gone back in time.
    fn is_valid(&self, last_seen: Option<i64>) -> bool {
        let follows = |seen: i64| self.since == seen || (self.after_loss && self.since > seen);
        self.names_this_server && last_seen.is_none_or(follows)
    }
}

/// Sets up the session, creates any missing table, and records any loss of data that it finds.
///
/// That takes one round trip if the tables and the marker are in order.
pub(crate) async fn check_server(
    connection: &mut Connection,
    config: &Config,
    last_seen: Option<i64>,
) -> Result<ServerCheck, Failure> {
    let without_tables = format!(
        "{}; SELECT {WRITABLE}, @@log_bin AND @@binlog_format = 'STATEMENT'; \
         SHOW GLOBAL STATUS LIKE 'Uptime'",
        session_settings(config)
    );
    let with_tables = format!("{without_tables}; {}", table_queries());
    let replies = match connection.login_request(&with_tables).await {
        Err(failure) if failure.is_missing_table() => {
            connection.login_request(&without_tables).await?
        }
        other => other?,
    };
    let [_variables, _isolation, server, uptime, tables @ ..] = replies.as_slice() else {
        return Err(Failure::unavailable("the server did not answer every statement"));
    };
    let (is_writable, logs_statements): (bool, bool) = (server.value(0)?, server.value(1)?);
    if !is_writable {
        return Err(Failure::unavailable(READ_ONLY));
    }
    let mut epoch = Epoch::after_uptime(uptime.value(1)?);
    if logs_statements {
        // Such a server refuses writes under READ COMMITTED. Gap locks only cause more deadlocks.
        connection.login_request("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
    }
    let marker = match tables {
        [_, rest @ ..] if schema::parse_is_complete(rest)? => Marker::parse(tables)?,
        _ => None,
    };
    let marker = match marker.filter(|marker| marker.is_valid(last_seen)) {
        Some(marker) => marker,
        None => repair(connection, last_seen).await?,
    };
    if marker.after_loss {
        epoch = epoch.and(Epoch::after(marker.written));
    }
    Ok(ServerCheck { marker_since: marker.since, epoch, checked: Moment::now() })
}

fn table_queries() -> String {
    format!("{}; {}", Marker::query(), schema::completeness_queries())
}

/// Creates the missing tables and writes the marker. Any number of clients may do so at once.
async fn repair(connection: &mut Connection, last_seen: Option<i64>) -> Result<Marker, Failure> {
    // The marker is written last and read first. So if it is there and a table is missing, that
    // table was lost, and is not just about to be created by another client.
    let marker = match connection.login_request(&Marker::query()).await {
        Err(failure) if failure.is_missing_table() => None,
        other => Marker::parse(&other?)?,
    };
    let is_complete = marker.is_some() && schema::is_complete(connection).await?;
    let outdated = match marker {
        Some(marker) if is_complete && marker.is_valid(last_seen) => return Ok(marker),
        marker => marker,
    };
    // A replica that replays statements would evaluate `SERVER` to its own name. A variable
    // replicates as its value.
    let write = |statement: String| format!("SET @server = {SERVER}; {statement}");
    if let Some(Marker { since, .. }) = outdated {
        // Only the first of many clients matches the row, and it does so before a table is back.
        let record_loss = format!(
            "UPDATE fencelock_marker SET server = @server, since = {NOW_MICROS}, after_loss = TRUE \
             WHERE since = {since}"
        );
        connection.login_request(&write(record_loss)).await?;
    }
    if !is_complete {
        schema::create(connection).await?;
    }
    if outdated.is_none() {
        let after_loss = last_seen.is_some();
        let verb = if after_loss { "REPLACE" } else { "INSERT IGNORE" };
        let add =
            format!("{verb} INTO fencelock_marker VALUES (1, @server, {NOW_MICROS}, {after_loss})");
        connection.login_request(&write(add)).await?;
    }
    let marker = Marker::parse(&connection.login_request(&Marker::query()).await?)?;
    marker.ok_or_else(|| Failure::unavailable("the row of fencelock_marker has been deleted"))
}

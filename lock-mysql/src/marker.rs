//! Tells whether the server may have lost grants.
//!
//! Uptime shows a restart. A promotion shows in the marker, a row that names the server and
//! replicates with the claims: on a promoted replica it names another.

use std::time::Duration;

use lock_core::store::{Moment, StoreError};
use lock_core::{Config, Safety};

use crate::failure::{Failure, READ_ONLY};
use crate::schema;
use crate::session::{Reply, Session, settings};
use crate::sql::MICROS;

/// Servers that replicate to each other differ in `server_id`. The rest guards against reuse.
const SERVER: &str = "CAST(CONCAT_WS(' ', @@server_id \
    /*!80000 , @@server_uuid */ /*M! , @@hostname, @@port */) AS BINARY)";

/// Administrators can write to a read-only server, so an error is not enough to go by.
const WRITABLE: &str = "CAST(@@read_only AS BINARY) IN ('0', 'OFF')";

/// A stretch of the store's life in which it has lost nothing.
#[derive(Clone, Copy)]
pub(crate) struct Epoch {
    /// The marker's time, in microseconds.
    pub since: i64,
    /// When the pause at its start ends.
    opens: Moment,
    /// Whether replicas replay statements, where one that depends on its server must not write.
    pub logs_statements: bool,
}

impl Epoch {
    /// The error for a grant, while grants must wait.
    pub(crate) fn pause(self) -> Option<StoreError> {
        let left = self.opens.since(Moment::now());
        (!left.is_zero()).then_some(StoreError::Paused(left))
    }

    /// The condition that the row of `fencelock_marker` is still this epoch's.
    ///
    /// A connection never changes its server, and a marker that names another has another time.
    pub(crate) fn holds(self) -> String {
        format!("format = 1 AND since = {} AND {WRITABLE}", self.since)
    }
}

struct Marker {
    since: i64,
    age: Duration,
    after_loss: bool,
    is_this_servers: bool,
}

impl Marker {
    fn query() -> String {
        format!(
            "SELECT since, GREATEST({MICROS} - since, 0), after_loss, server = {SERVER} \
             FROM fencelock_marker WHERE format = 1"
        )
    }

    fn parse(reply: &Reply) -> Result<Self, Failure> {
        Ok(Self {
            since: reply.value(0)?,
            age: Duration::from_micros(reply.value(1)?),
            after_loss: reply.value(2)?,
            is_this_servers: reply.value(3)?,
        })
    }

    /// Whether it accounts for all that a client knows whose last marker was `known`.
    ///
    /// Any other marker must record a later loss, or else the store has gone back in time.
    fn follows(&self, known: Option<i64>) -> bool {
        let is_next = |known: i64| self.since == known || (self.after_loss && self.since > known);
        self.is_this_servers && known.is_none_or(is_next)
    }
}

/// Readies a new session, creates what is missing, and records any loss that it finds.
pub(crate) async fn enter(
    session: &mut Session,
    config: &Config,
    known: Option<i64>,
) -> Result<Epoch, Failure> {
    let greeting = format!(
        "{}; SELECT {WRITABLE}, @@log_bin AND @@binlog_format = 'STATEMENT'; \
         SHOW GLOBAL STATUS LIKE 'Uptime'",
        settings(config)
    );
    // Where all is well, this is the only round trip after the login.
    let everything = format!("{greeting}; {}; {}", Marker::query(), schema::survey());
    let replies = match session.request(&everything).await {
        Err(failure) if failure.is_missing_table() => session.request(&greeting).await?,
        other => other?,
    };
    let [_variables, _isolation, server, uptime, tables @ ..] = replies.as_slice() else {
        return Err(Failure::unavailable("the server did not answer every statement"));
    };
    if !server.value::<bool>(0)? {
        return Err(Failure::unavailable(READ_ONLY));
    }
    let logs_statements = server.value(1)?;
    if logs_statements {
        // Such a log refuses writes under READ COMMITTED. Gap locks only cost some repeats.
        session.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
    }
    // It is a difference of whole seconds, so it can be almost one too high.
    let uptime = Duration::from_secs(uptime.value::<u64>(1)?.saturating_sub(1));
    let booted = Moment::now() + config.max_lease().saturating_sub(uptime);

    let found = match tables {
        [marker, survey @ ..] if schema::shows_whole(survey)? => Marker::parse(marker).ok(),
        _ => None,
    };
    let marker = match found.filter(|marker| marker.follows(known)) {
        Some(marker) => marker,
        None => establish(session, known).await?,
    };
    let pause = config.max_lease().saturating_sub(marker.age);
    let opens = match config.safety() {
        Safety::Strict if marker.after_loss => booted.max(Moment::now() + pause),
        Safety::Strict => booted,
        Safety::Relaxed => Moment::now(),
    };
    Ok(Epoch { since: marker.since, opens, logs_statements })
}

async fn establish(session: &mut Session, known: Option<i64>) -> Result<Marker, Failure> {
    // The marker is written last and read first, so a table that is missing beside it was lost,
    // and is not just being created by another client.
    let marker = match session.query(Marker::query()).await {
        Ok(reply) if reply.rows.is_empty() => None,
        Ok(reply) => Some(Marker::parse(&reply)?),
        Err(failure) if failure.is_missing_table() => None,
        Err(failure) => return Err(failure),
    };
    let is_whole = marker.is_some() && schema::is_whole(session).await?;
    let seen = match marker {
        Some(marker) if is_whole && marker.follows(known) => return Ok(marker),
        marker => marker.map(|marker| marker.since),
    };
    // A replica that replays a statement would put in its own name. It is sent a variable's value.
    session.query(format!("SET @server = {SERVER}")).await?;
    let record_loss = format!(
        "UPDATE fencelock_marker SET server = @server, since = {MICROS}, after_loss = TRUE"
    );
    if let Some(seen) = seen {
        // Only the first of many clients gets through, and it does so before a table is back.
        session.query(format!("{record_loss} WHERE since = {seen}")).await?;
    }
    if !is_whole {
        schema::create(session).await?;
    }
    if seen.is_none() {
        let after_loss = known.is_some();
        let add = format!("INTO fencelock_marker VALUES (1, @server, {MICROS}, {after_loss})");
        let verb = if after_loss { "REPLACE" } else { "INSERT IGNORE" };
        session.query(format!("{verb} {add}")).await?;
    }
    Marker::parse(&session.query(Marker::query()).await?)
}

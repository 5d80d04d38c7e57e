//! Finds and records a loss of data in the tables, which concerns every prefix.
//!
//! Two rows prove that nothing was lost. The *marker* has a table of its own, and names the server
//! and the time of the last loss. The *table row* is among the claims, and names the marker's time
//! and when the tables were created. So each kind of loss shows:
//!
//! | event | evidence |
//! |---|---|
//! | a replica is promoted | the marker names another server, or is missing |
//! | the claims are truncated | the table row is missing |
//! | a dump is restored | the tables are newer than the table row says |

use lock_core::Config;
use lock_core::store::StoreError;

use crate::connection::{Connection, Reply, incomplete_reply};
use crate::creation::{self, Creation};
use crate::failure::Failure;
use crate::sql::NOW_MICROS;
use crate::{reserved_row, schema, stripes};

/// Servers that replicate to each other differ in `server_id`. The rest guards against a reused id.
const SERVER: &str = "CAST(CONCAT_WS(' ', @@server_id \
    /*!80000 , @@server_uuid */ /*M! , @@hostname, @@port */) AS BINARY)";

/// The prefix of the table row. No client has it, since a prefix is ASCII.
const TABLE_ROW: &str = "x'ff'";

/// The `since` of a marker that only stands in until the tables are complete.
const PLACEHOLDER: i64 = 0;

/// What the tables say about themselves.
#[derive(Clone, PartialEq)]
pub(crate) struct TableState {
    marker: Option<Marker>,
    table_row: Option<Vec<u8>>,
    has_all_stripes: bool,
    claims: Creation,
    stripes: Creation,
}

#[derive(Clone, Copy, PartialEq)]
struct Marker {
    /// When it was written, in microseconds since 1970.
    since: i64,
    after_loss: bool,
    names_this_server: bool,
}

/// Tables whose every loss of data is recorded.
#[derive(Clone, Copy)]
pub(crate) struct SoundTables {
    /// It changes whenever a client records a loss.
    pub marker_since: i64,
    /// In milliseconds since 1970, or 0 if there was none.
    pub last_possible_loss: u64,
    /// The table of claims, as the table row has it.
    pub claims: Creation,
}

impl SoundTables {
    /// The condition that a row of `fencelock_marker` is still this marker, on its own server.
    pub(crate) fn has_marker(self) -> String {
        format!("format = 1 AND since = {} AND server = {SERVER}", self.marker_since)
    }

    /// The end of a `SELECT` that gives one row if the table row is still there, and none otherwise.
    pub(crate) fn if_table_row(self) -> String {
        let table_row = reserved_row::find(TABLE_ROW);
        format!("{table_row} AND label LIKE '{} %'", self.marker_since)
    }
}

/// Statements that add a marker for tables that are about to be created, unless there is one.
///
/// It is written before the other tables exist. So clients that start at the same time never
/// find those without a marker, which would look like a loss.
pub(crate) fn placeholder(after_loss: bool) -> String {
    // A replica that replays statements would evaluate `SERVER` to its own name. A variable
    // replicates as its value.
    format!(
        "SET @server = {SERVER}; \
         INSERT IGNORE INTO fencelock_marker VALUES (1, @server, {PLACEHOLDER}, {after_loss})"
    )
}

impl TableState {
    /// The statements whose replies [`Self::parse`] reads. The first one begins with the caller's
    /// two columns, so that all rows are read at the same moment.
    pub(crate) fn queries(two_columns: &str) -> String {
        // For a bare `COUNT(*)` MySQL starts a parallel scan, which takes seconds on busy cores.
        format!(
            "SELECT {two_columns}, since, after_loss, server = {SERVER}, {}, \
               (SELECT IFNULL(SUM(1), 0) FROM fencelock_stripes) \
             FROM (SELECT 1) one LEFT JOIN fencelock_marker ON format = 1; {}; {}",
            reserved_row::text(TABLE_ROW),
            creation::query(schema::CLAIMS),
            creation::query(schema::STRIPES),
        )
    }

    pub(crate) fn parse(replies: &[Reply]) -> Result<Self, Failure> {
        let [rows, claims, stripes] = replies else { return Err(incomplete_reply()) };
        let marker = match rows.value(2)? {
            Some(since) => Some(Marker {
                since,
                after_loss: rows.value(3)?,
                names_this_server: rows.value(4)?,
            }),
            None => None,
        };
        let count: u32 = rows.value(6)?;
        if count > stripes::STRIPES {
            return Err(StoreError::Unfit(format!(
                "fencelock_stripes has {count} rows; delete those that are not numbered 0 to {}",
                stripes::STRIPES - 1
            ))
            .into());
        }
        Ok(Self {
            marker,
            table_row: rows.value(5)?,
            has_all_stripes: count == stripes::STRIPES,
            claims: Creation::parse(claims)?,
            stripes: Creation::parse(stripes)?,
        })
    }

    /// Whether rows are missing from tables that no client is setting up.
    pub(crate) fn lacks_rows(&self) -> bool {
        let is_complete = self.table_row.is_some() && self.has_all_stripes;
        self.marker.is_none_or(|marker| marker.since != PLACEHOLDER && !is_complete)
    }

    /// `None` if there is something to repair, for a client whose last marker was `last_seen`.
    pub(crate) fn sound(&self, last_seen: Option<i64>) -> Option<SoundTables> {
        let Marker { since, after_loss, names_this_server } = self.marker?;
        let mut numbers = str::from_utf8(self.table_row.as_ref()?).ok()?.split(' ');
        let mut number = || numbers.next()?.parse::<i64>().ok();
        let names_marker = number()? == since;
        let (claims, stripes) = (self.claims.at(number()?), self.stripes.at(number()?));
        let are_same_tables = self.claims.matches(claims) && self.stripes.matches(stripes);
        // A different marker must record a later loss. Otherwise the store has gone back in time.
        let follows = last_seen.is_none_or(|seen| since == seen || (after_loss && since > seen));
        let is_sound =
            names_this_server && names_marker && are_same_tables && follows && self.has_all_stripes;
        is_sound.then(|| SoundTables {
            marker_since: since,
            last_possible_loss: if after_loss { since.unsigned_abs().div_ceil(1000) } else { 0 },
            claims,
        })
    }

    /// Writes a new marker and table row, unless another client is first. It says whether it did.
    ///
    /// That records a loss, unless the tables are new and this client has never seen any others.
    pub(crate) async fn repair(
        &self,
        connection: &mut Connection,
        config: &Config,
        has_seen_tables: bool,
    ) -> Result<bool, Failure> {
        let Some(Marker { since, after_loss, names_this_server }) = self.marker else {
            return connection.login_request(&placeholder(true)).await.map(|_| false);
        };
        let is_first_use =
            since == PLACEHOLDER && !after_loss && names_this_server && !has_seen_tables;
        let table_row = format!("CONCAT(@since, ' {} {}')", self.claims.time, self.stripes.time);
        let mut statements = vec![
            format!("SET @server = {SERVER}, @since = {NOW_MICROS}"),
            format!(
                "UPDATE fencelock_marker SET server = @server, since = @since, after_loss = {} \
                 WHERE format = 1 AND since = {since}",
                !is_first_use
            ),
            "SET @written = ROW_COUNT()".into(),
        ];
        statements.extend((!self.has_all_stripes).then(stripes::fill));
        statements.extend(stripes::skip_lost_tokens(config));
        let row = reserved_row::values(TABLE_ROW, &table_row);
        statements.push(format!("REPLACE {row} FROM DUAL WHERE @written > 0"));
        connection.compare_and_set(&statements, config).await
    }
}

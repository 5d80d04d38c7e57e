//! One connection, and the requests that it carries.

use std::time::Duration;

use futures_util::TryStreamExt;
use lock_core::Config;
use lock_core::store::Moment;
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Connection, Decode, Either, MySql, MySqlConnection, Row};

use crate::failure::{Failure, number};

/// A deadlock, and MariaDB's "record has changed". Either undoes the whole transaction.
const UNDONE: [u16; 2] = [1213, 1020];

/// How long the server puts up with a silent client before it rolls back and hangs up.
///
/// A statement that fails leaves its transaction open. This bounds the harm if the client
/// freezes or is cut off just then.
pub(crate) fn patience(config: &Config) -> Duration {
    Duration::from_secs(config.lease().as_secs().clamp(1, 10))
}

/// Overrides each default of the server that could change what a statement does.
///
/// `READ COMMITTED` takes no gap locks, so clients of neighbouring names do not meet.
pub(crate) fn settings(config: &Config) -> String {
    let patience = patience(config).as_secs();
    format!(
        "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, \
           character_set_connection = utf8mb4, \
           completion_type = 0, sql_safe_updates = 0, sql_big_selects = 1, sql_select_limit = {}, \
           wait_timeout = {patience}, net_write_timeout = {patience}, \
           innodb_lock_wait_timeout = 2, lock_wait_timeout = 2 \
           /*M! , optimizer_switch = 'subquery_cache=off', in_predicate_conversion_threshold = 0 */; \
         SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        u64::MAX
    )
}

/// What one statement gave.
#[derive(Default)]
pub(crate) struct Reply {
    pub rows: Vec<MySqlRow>,
    /// The rows that a write matched.
    pub found: u64,
    /// What the statement gave to `LAST_INSERT_ID`.
    pub last_id: u64,
}

impl Reply {
    /// A column of the first row.
    pub(crate) fn value<'r, T: Decode<'r, MySql>>(&'r self, column: usize) -> Result<T, Failure> {
        Ok(self.rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get_unchecked(column)?)
    }
}

pub(crate) struct Session {
    connection: MySqlConnection,
    /// When the last request was sent.
    pub sent: Moment,
    /// False while a request is under way, and after one has failed.
    pub is_sound: bool,
}

impl Session {
    pub(crate) fn new(connection: MySqlConnection) -> Self {
        Self { connection, sent: Moment::now(), is_sound: true }
    }

    /// Sends statements in one round trip, and gives a reply for each.
    ///
    /// The request is sent again after a deadlock, so it must have one transaction at most.
    pub(crate) async fn request(&mut self, sql: &str) -> Result<Vec<Reply>, Failure> {
        self.is_sound = false;
        loop {
            self.sent = Moment::now();
            match self.exchange(sql).await {
                Ok(replies) => {
                    self.is_sound = true;
                    return Ok(replies);
                }
                Err(error) if number(&error).is_some_and(|number| UNDONE.contains(&number)) => {
                    tracing::debug!(%error, "repeating a transaction");
                    self.exchange("ROLLBACK").await?;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Like [`Self::request`], for the last statement's reply.
    pub(crate) async fn query(&mut self, sql: impl AsRef<str>) -> Result<Reply, Failure> {
        Ok(self.request(sql.as_ref()).await?.pop().unwrap_or_default())
    }

    async fn exchange(&mut self, sql: &str) -> Result<Vec<Reply>, sqlx::Error> {
        let mut stream = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_many(&mut self.connection);
        let (mut replies, mut rows) = (Vec::new(), Vec::new());
        while let Some(item) = stream.try_next().await? {
            match item {
                Either::Right(row) => rows.push(row),
                Either::Left(end) => {
                    replies.push(Reply {
                        rows: std::mem::take(&mut rows),
                        found: end.rows_affected(),
                        last_id: end.last_insert_id(),
                    });
                }
            }
        }
        Ok(replies)
    }

    /// Says goodbye, so that the server does not log an aborted connection.
    pub(crate) async fn close(self) {
        let _gone_anyway = self.connection.close().await;
    }
}

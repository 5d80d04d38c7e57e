//! One connection to the server, which sends several statements in each round trip.

use futures_util::TryStreamExt;
use lock_core::Config;
use lock_core::store::{Moment, login_step};
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Connection as _, Decode, Either, MySql, MySqlConnection, Row};

use crate::failure::{DEADLOCK, Failure, LOCK_WAIT_TIMEOUT, RECORD_CHANGED, number};

/// The `wait_timeout` between transactions, in seconds.
///
/// It is longer than a lease, so the server never closes the connection between two renewals.
pub(crate) fn idle_timeout(config: &Config) -> u64 {
    // A server on Windows refuses a value much above two million.
    config.lease().as_secs().min(2_000_000) + 60
}

/// The `wait_timeout` inside a transaction, in seconds.
///
/// A statement that fails leaves its transaction open. If the client freezes or is cut off just
/// then, the server rolls the transaction back after this long.
pub(crate) fn transaction_timeout(config: &Config) -> u64 {
    config.lease().as_secs().clamp(1, 10)
}

/// Two statements that override each server default that could change what a query does.
///
/// `READ COMMITTED` takes no gap locks, so clients of neighbouring names do not block each other.
pub(crate) fn session_settings(config: &Config) -> String {
    format!(
        "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, \
           time_zone = '+00:00', character_set_connection = utf8mb4, group_concat_max_len = 65536, \
           completion_type = 0, sql_safe_updates = 0, sql_big_selects = 1, sql_select_limit = {}, \
           wait_timeout = {idle}, @idle_timeout = {idle}, net_write_timeout = {}, \
           innodb_lock_wait_timeout = 2, lock_wait_timeout = 2 \
           /*M! , optimizer_switch = 'subquery_cache=off', in_predicate_conversion_threshold = 0 */; \
         SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        u64::MAX,
        transaction_timeout(config),
        idle = idle_timeout(config),
    )
}

pub(crate) fn incomplete_reply() -> Failure {
    Failure::unavailable("the server did not answer every statement")
}

/// The server's reply to one statement.
#[derive(Default)]
pub(crate) struct Reply {
    pub rows: Vec<MySqlRow>,
    /// How many rows a write matched, whether or not it changed them.
    pub matched: u64,
}

impl Reply {
    /// A column of the first row.
    pub(crate) fn value<'r, T: Decode<'r, MySql>>(&'r self, column: usize) -> Result<T, Failure> {
        Ok(self.rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get_unchecked(column)?)
    }

    /// A column of every row.
    pub(crate) fn column<'r, T: Decode<'r, MySql>>(
        &'r self,
        index: usize,
    ) -> Result<Vec<T>, Failure> {
        self.rows.iter().map(|row| Ok(row.try_get_unchecked(index)?)).collect()
    }
}

pub(crate) struct Connection {
    driver: MySqlConnection,
    /// How many batches have asked when the table of claims was created.
    pub creation_queries: u32,
    pub has_prepared_creation: bool,
    /// When the last request was sent.
    pub last_sent: Moment,
    /// False after a request has failed, and while one is running, since its call may be dropped.
    pub is_reusable: bool,
}

impl Connection {
    pub(crate) fn new(driver: MySqlConnection) -> Self {
        Self {
            driver,
            creation_queries: 0,
            has_prepared_creation: false,
            last_sent: Moment::now(),
            is_reusable: true,
        }
    }

    /// Sends statements in one round trip, and returns a reply for each.
    ///
    /// The request is sent again after a deadlock, so it must have at most one transaction.
    pub(crate) async fn request(&mut self, sql: &str) -> Result<Vec<Reply>, Failure> {
        self.is_reusable = false;
        let result = loop {
            self.last_sent = Moment::now();
            let result = self.exchange(sql).await;
            let Err(error) = &result else { break result };
            match number(error) {
                Some(DEADLOCK | RECORD_CHANGED) => {
                    tracing::debug!(%error, "repeating a transaction");
                    self.exchange("ROLLBACK").await?;
                }
                // Another client is stuck. This connection is fine, and may be the only one.
                Some(LOCK_WAIT_TIMEOUT) => {
                    self.exchange("ROLLBACK; SET wait_timeout = @idle_timeout").await?;
                    break result;
                }
                _ => return Ok(result?),
            }
        };
        self.is_reusable = true;
        Ok(result?)
    }

    /// Like [`Self::request`], but as a step of the login, which has a time limit of its own.
    pub(crate) async fn login_request(&mut self, sql: &str) -> Result<Vec<Reply>, Failure> {
        login_step(self.request(sql)).await?
    }

    /// Runs a transaction of a server check, and says whether it set `@written` to more than 0.
    pub(crate) async fn compare_and_set(
        &mut self,
        statements: &[String],
        config: &Config,
    ) -> Result<bool, Failure> {
        let sql = format!(
            "SET wait_timeout = {}; BEGIN; {}; COMMIT; SET wait_timeout = @idle_timeout; \
             SELECT @written > 0",
            transaction_timeout(config),
            statements.join(";")
        );
        self.login_request(&sql).await?.last().ok_or_else(incomplete_reply)?.value(0)
    }

    async fn exchange(&mut self, sql: &str) -> Result<Vec<Reply>, sqlx::Error> {
        let mut stream = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_many(&mut self.driver);
        let (mut replies, mut rows) = (Vec::new(), Vec::new());
        while let Some(item) = stream.try_next().await? {
            match item {
                Either::Right(row) => rows.push(row),
                Either::Left(end) => replies
                    .push(Reply { rows: std::mem::take(&mut rows), matched: end.rows_affected() }),
            }
        }
        Ok(replies)
    }
}

impl lock_sql::pool::Connection for Connection {
    fn last_sent(&self) -> Moment {
        self.last_sent
    }

    fn is_reusable(&self) -> bool {
        self.is_reusable
    }

    async fn close(self) {
        let _closed_anyway = self.driver.close().await;
    }
}

//! One connection to the server, and the pieces of its requests.
//!
//! A request has several statements, so it cannot have bound parameters. Text goes in as
//! hexadecimal digits, which mean the same under every setting.

use lock_core::store::{Moment, StoreError, restart_time_limit};
use lock_sql::encoding::Hex;
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Executor, FromRow, PgConnection};

use crate::failure::{explain, is_harmless};

/// The statements that create the tables and functions, for a program whose database user may not.
pub const DDL: &str =
    concat!(include_str!("tables.sql"), include_str!("epoch.sql"), include_str!("queue.sql"));

/// Each statement must see what was committed while the one before it waited for a lock. The pause
/// after a crash covers the commits that it loses. A wait for a table ends before the server looks
/// for deadlocks, so that a restore or a migration never fails because of a client.
const SETTINGS: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL synchronous_commit = off; SET LOCAL lock_timeout = 900; SET LOCAL array_nulls = on; \
    SET LOCAL fencelock.client = on;";

/// Makes a request commit as durably as the server's other writes, and at least to its own disk.
pub(crate) const DURABLE: &str = "SET LOCAL synchronous_commit TO DEFAULT; \
    SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off';";

pub(crate) struct Connection {
    driver: PgConnection,
    /// The statements that each request starts with.
    settings: String,
    pub last_sent: Moment,
    is_reusable: bool,
}

impl Connection {
    pub(crate) async fn open(
        login: &PgConnectOptions,
        search_path: Option<&str>,
    ) -> Result<Self, StoreError> {
        let driver = login.connect().await.map_err(explain)?;
        if let Some(major) =
            driver.server_version_num().map(|number| number / 10_000).filter(|&major| major < 14)
        {
            return Err(StoreError::Unfit(format!(
                "fencelock needs PostgreSQL 14 or later, and this is {major}"
            )));
        }
        let path = search_path.map(|path| format!("SET LOCAL search_path = {path};"));
        let settings = SETTINGS.to_owned() + &path.unwrap_or_default();
        Ok(Self { driver, settings, last_sent: Moment::now(), is_reusable: true })
    }

    /// Runs statements as one transaction, and returns the rows of them all.
    pub(crate) async fn send(&mut self, sql: &str) -> Result<Vec<PgRow>, sqlx::Error> {
        let was_reusable = std::mem::take(&mut self.is_reusable);
        self.last_sent = Moment::now();
        let request = sqlx::raw_sql(AssertSqlSafe(format!("{}{sql}", self.settings)));
        let result = self.driver.fetch_all(request).await;
        restart_time_limit();
        // After any other error, the address may lead to a better server.
        self.is_reusable = was_reusable && result.as_ref().err().is_none_or(is_harmless);
        result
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

/// A `bytea` with these bytes.
pub(crate) fn bytea(bytes: impl AsRef<[u8]>) -> String {
    format!("$$\\x{}$$::bytea", Hex(bytes))
}

/// Each row as a tuple of its columns.
pub(crate) fn decode<T: for<'r> FromRow<'r, PgRow>>(rows: &[PgRow]) -> Result<Vec<T>, StoreError> {
    rows.iter().map(T::from_row).collect::<Result<_, _>>().map_err(explain)
}

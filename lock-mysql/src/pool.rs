//! Gives each call a connection, and the check of the server that its requests rely on.

use std::sync::Arc;
use std::time::Duration;

use lock_core::Config;
use lock_core::store::{Moment, login_step, restart_time_limit};
use lock_sql::pool::Pooled;
pub(crate) use lock_sql::pool::Purpose;
use sqlx::mysql::MySqlConnectOptions;

use crate::connection::{Connection, Reply, idle_timeout};
use crate::failure::Failure;
use crate::server_check::{Checker, ServerCheck};
use crate::{creation, options, schema};

/// How often one call checks the server again because its last check was out of date.
const MAX_RECHECKS: usize = 3;

pub(crate) struct Pool {
    pub config: Config,
    pub checker: Checker,
    driver: MySqlConnectOptions,
    connections: lock_sql::pool::Pool<Connection>,
}

impl Pool {
    pub(crate) fn new(config: Config, driver: MySqlConnectOptions) -> Self {
        // The server has closed a connection that was idle for this long, or is about to.
        let max_idle = Duration::from_secs(idle_timeout(&config) - 10);
        let connections = lock_sql::pool::Pool::new(&config, max_idle);
        Self { config, checker: Checker::default(), driver, connections }
    }

    pub(crate) async fn get(&self, purpose: Purpose) -> Result<PooledConnection<'_>, Failure> {
        let pooled = self.connections.get(purpose, async { Ok(self.open().await?) }).await?;
        // A connection is checked when it is opened, so there is a check.
        let server = self.checker.latest().ok_or(sqlx::Error::PoolClosed)?;
        Ok(PooledConnection { pool: self, pooled, server, rechecks: 0 })
    }

    /// Returns a check that is at most `max_age` old. If it must make one, it uses a connection that
    /// the client has, provided that one still works.
    pub(crate) async fn check_server(
        &self,
        purpose: Purpose,
        max_age: Duration,
    ) -> Result<Arc<ServerCheck>, Failure> {
        let oldest = Moment::now() - max_age;
        let mut pooled = self.get(purpose).await?;
        if pooled.server.checked < oldest && pooled.recheck().await.is_err() {
            drop(pooled);
            pooled = self.get(purpose).await?;
            if pooled.server.checked < oldest {
                pooled.recheck().await?;
            }
        }
        Ok(Arc::clone(&pooled.server))
    }

    /// Sends a request that is safe to repeat, and returns its last reply.
    pub(crate) async fn query(&self, sql: &str) -> Result<Reply, Failure> {
        self.query_for(Purpose::Query, sql).await
    }

    pub(crate) async fn query_for(&self, purpose: Purpose, sql: &str) -> Result<Reply, Failure> {
        let mut pooled = self.get(purpose).await?;
        loop {
            let (is_current, creation) =
                (&pooled.server.is_current, creation::query(schema::CLAIMS));
            let sql =
                format!("{sql}; SELECT 1 FROM fencelock_marker WHERE {is_current}; {creation}");
            let (mut replies, _) = pooled.request(&sql).await?;
            // The call may have another query to make, as `revoke` has.
            restart_time_limit();
            if let (Some(creation), Some(marker)) = (replies.pop(), replies.pop())
                && !marker.rows.is_empty()
                && pooled.server.is_same_table(&creation)?
            {
                return Ok(replies.pop().unwrap_or_default());
            }
            pooled.recheck().await?;
        }
    }

    pub(crate) async fn close_spares(&self) {
        self.connections.close_spares().await;
    }

    pub(crate) async fn close(&self) {
        self.connections.close().await;
    }

    async fn open(&self) -> Result<Connection, Failure> {
        let driver = login_step(options::connect(&self.driver, &self.config)).await??;
        let mut connection = Connection::new(driver);
        self.checker.check(&mut connection, &self.config).await?;
        Ok(connection)
    }
}

/// A connection that a call is using.
pub(crate) struct PooledConnection<'a> {
    pool: &'a Pool,
    pooled: Pooled<'a, Connection>,
    /// The check that this call relies on. Its requests verify that it is still up to date.
    pub server: Arc<ServerCheck>,
    rechecks: usize,
}

impl PooledConnection<'_> {
    /// Returns a reply for each statement, and the moment at which the statements were sent.
    pub(crate) async fn request(&mut self, sql: &str) -> Result<(Vec<Reply>, Moment), Failure> {
        let connection = self.pooled.connection()?;
        Ok((connection.request(sql).await?, connection.last_sent))
    }

    /// The statement for [`ServerCheck::is_same_table`], in the form that is cheapest to repeat.
    pub(crate) async fn creation_query(&mut self) -> Result<String, Failure> {
        creation::frequent_query(self.pooled.connection()?).await
    }

    /// Checks the server again, on this connection.
    pub(crate) async fn recheck(&mut self) -> Result<(), Failure> {
        self.rechecks += 1;
        if self.rechecks > MAX_RECHECKS {
            return Err(Failure::unavailable("its server or its tables keep changing"));
        }
        let (pool, connection) = (self.pool, self.pooled.connection()?);
        let result = pool.checker.check(connection, &pool.config).await;
        // The address may lead to a better server by now.
        connection.is_reusable &= result.as_ref().err().is_none_or(Failure::is_lock_wait_timeout);
        self.server = result?;
        Ok(())
    }
}

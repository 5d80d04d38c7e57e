//! What a check asks of the server itself, whatever its tables hold.

use lock_core::Config;
use lock_core::store::{Epoch, StoreError};

use crate::connection::{Connection, Reply, incomplete_reply, session_settings};
use crate::failure::{Failure, INNODB_READ_ONLY, READ_ONLY};
use crate::packet::MIN_PACKET;
use crate::sql::NOW_MICROS;

/// Administrators can write to a read-only server, so the client cannot rely on getting an error.
pub(crate) const WRITABLE: &str = "CAST(@@read_only AS BINARY) IN ('0', 'OFF')";

const INNODB_WRITABLE: &str = "CAST(@@innodb_read_only AS BINARY) IN ('0', 'OFF')";

/// Every new claim needs `JSON_TABLE`. A server without it answers this with a syntax error.
const JSON_TABLE: &str = "JSON_TABLE('[1]', '$[*]' COLUMNS (n INT PATH '$')) j";

pub(crate) struct Server {
    /// Its time, in milliseconds since 1970.
    pub now: u64,
    /// The latest time at which it can have started, on the same scale.
    pub started: u64,
    pub since_start: Epoch,
    pub max_packet: usize,
    logs_statements: bool,
}

/// The statements that set up the session, and whose replies [`Server::parse`] reads.
pub(crate) fn queries(config: &Config) -> String {
    format!(
        "{}; SHOW GLOBAL STATUS LIKE 'Uptime'; \
         SELECT {WRITABLE}, {INNODB_WRITABLE}, {NOW_MICROS} DIV 1000, @@max_allowed_packet, \
           @@log_bin AND @@binlog_format = 'STATEMENT' FROM {JSON_TABLE}",
        session_settings(config)
    )
}

impl Server {
    /// Fails if the server cannot keep locks. Otherwise it also returns the replies that follow.
    pub(crate) fn parse(replies: &[Reply]) -> Result<(Self, &[Reply]), Failure> {
        let [_variables, _isolation, uptime, facts, rest @ ..] = replies else {
            return Err(incomplete_reply());
        };
        if !facts.value::<bool>(0)? {
            return Err(Failure::unavailable(READ_ONLY));
        }
        if !facts.value::<bool>(1)? {
            return Err(Failure::unavailable(INNODB_READ_ONLY));
        }
        let (uptime, now): (u64, u64) = (uptime.value(1)?, facts.value(2)?);
        let max_packet = facts.value::<u32>(3)? as usize;
        if max_packet < MIN_PACKET {
            let fix = format!("max_allowed_packet is {max_packet}; set it to {MIN_PACKET} or more");
            return Err(StoreError::Unfit(fix).into());
        }
        let server = Self {
            now,
            // The uptime is a difference of whole seconds, so it can be almost one too high.
            started: now.saturating_sub(uptime.saturating_sub(1).saturating_mul(1000)),
            since_start: Epoch::after_uptime(uptime),
            max_packet,
            logs_statements: facts.value(4)?,
        };
        Ok((server, rest))
    }

    /// Finishes setting up the session that this was read on.
    pub(crate) async fn prepare(&self, connection: &mut Connection) -> Result<(), Failure> {
        if self.logs_statements {
            // Such a server refuses writes under READ COMMITTED. Gap locks only cause more deadlocks.
            let isolation = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
            connection.login_request(isolation).await?;
        }
        Ok(())
    }
}

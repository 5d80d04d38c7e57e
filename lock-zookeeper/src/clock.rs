//! The store's clock.

use std::time::Duration;

use zookeeper_client::{Error, MultiWriteResult};

use crate::connection::Connection;
use crate::error::{Result, at, lost};
use crate::multi::Write;

/// The span between two of the server's times.
pub(crate) fn between(earlier: i64, later: i64) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).try_into().unwrap_or(0))
}

impl Connection {
    /// The leader's time in milliseconds. Only a write shows it.
    pub(crate) async fn now(&self) -> Result<i64> {
        let clock = &self.settings.layout.clock;
        for _ in 0..2 {
            let outcome =
                self.commit_one(vec![Write::Set(clock.clone(), Vec::new(), None)]).await?;
            match outcome.map(|mut results| results.pop()) {
                Ok(Some(MultiWriteResult::SetData { stat })) => return Ok(stat.mtime),
                Ok(_) | Err(Error::NoNode) => self.ensure_as_locks(clock).await?,
                Err(error) => return Err(at(clock, error)),
            }
        }
        Err(lost())
    }
}

//! The server's clock.

use std::time::Duration;

use zookeeper_client::{Error, MultiWriteResult};

use super::client::NodeClient;
use super::paths::create_with_claim_acl;
use super::request::Write;
use crate::error::{Result, connection_lost, node_error};

/// The leader's time in milliseconds. Only a write shows it, as the node's time of modification.
pub(crate) async fn server_time(nodes: &NodeClient) -> Result<i64> {
    let clock = &nodes.settings.layout.clock;
    for _ in 0..2 {
        let outcome = nodes.commit_one(vec![Write::Set(clock.clone(), Vec::new(), None)]).await?;
        match outcome.map(|mut results| results.pop()) {
            Ok(Some(MultiWriteResult::SetData { stat })) => return Ok(stat.mtime),
            Ok(_) | Err(Error::NoNode) => create_with_claim_acl(nodes, clock).await?,
            Err(error) => return Err(node_error(clock, error)),
        }
    }
    Err(connection_lost())
}

/// The span between two of the server's times.
pub(crate) fn time_between(earlier: i64, later: i64) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).try_into().unwrap_or(0))
}

//! Keeps the session alive, and notices a server that has gone silent.

use std::sync::atomic::Ordering::Relaxed;

use lock_core::store::{Moment, StoreError};
use tokio::time::sleep_until;
use zookeeper_client::Error;

use crate::error::{Result, request_error};
use crate::nodes::NodeClient;

/// Runs until it fails. Each heartbeat reads the ACL of `/locks`, so a change to it takes effect.
///
/// Heartbeats are frequent because a lease counts from the last one. The time between two of them
/// is lost to the outage that a holder can survive.
pub(super) async fn send_heartbeats(nodes: &NodeClient) -> Result<()> {
    loop {
        let sent = Moment::now();
        let answer = tokio::select! {
            biased;
            answer = nodes.read_acl(&nodes.settings.layout.locks) => answer,
            error = wait_for_silence(nodes, sent) => return Err(error),
        };
        match answer {
            Ok((acl, stat)) => {
                nodes.inherit_acl(acl);
                nodes.last_queue_change.store(stat.pzxid, Relaxed);
            }
            Err(Error::NoNode | Error::NoAuth) => {}
            Err(error) => return Err(request_error(error)),
        }
        sleep_until((sent + nodes.session_timeout() / 16).instant()).await;
    }
}

/// Returns once the server has answered nothing for a quarter of the lease. A server that is only
/// busy still answers the requests that came before the heartbeat.
async fn wait_for_silence(nodes: &NodeClient, sent: Moment) -> StoreError {
    let limit = nodes.settings.config.request_timeout().min(nodes.session_timeout() / 4);
    loop {
        // If this process was paused before it sent the heartbeat, that is not the server's fault.
        let end = nodes.lease.lock().last_answer.max(sent - limit / 4) + limit;
        if end <= Moment::now() {
            return StoreError::Unavailable(format!("{} went silent", nodes.server));
        }
        sleep_until(end.instant()).await;
    }
}

//! Finds out whether a server may have lost data, and whether it is fit for locks.
//!
//! `lua/server_check.lua` examines the server. Each batch then carries the server's identity as
//! that check found it. If the identity has changed, the batch script answers `STALE` and writes
//! nothing, and the client checks the server again.

use std::collections::HashMap;
use std::time::Duration;

use lock_core::Config;
use lock_core::store::{Epoch, Moment, StoreError};

use crate::connection::Connection;
use crate::error::{code, parse, parse_script_reply};
use crate::keys::Slot;
use crate::script::{SERVER_CHECK, SendAs, millis};
use crate::settings::{Kind, Settings};

/// Redis's default `cluster-node-timeout`.
const DEFAULT_NODE_TIMEOUT: Duration = Duration::from_secs(15);

/// What one check found.
pub(crate) struct ServerCheck {
    /// A restart or a promotion changes this id. It is empty with `safety=relaxed`.
    pub replication_id: String,
    /// The value of the marker key, which a flush deletes.
    pub marker: String,
    marker_slot: Slot,
    pub epoch: Epoch,
    /// Why the server must not be given new claims at all.
    pub unfit: Option<StoreError>,
    pub may_publish: bool,
    pub finished: Moment,
}

impl ServerCheck {
    /// Checks the server. Its marker goes in the first of `marker_slots` that is not migrating.
    pub(crate) async fn run(
        connection: &Connection,
        settings: &Settings,
        marker_slots: &[Slot],
        previous: Option<&Self>,
    ) -> Result<Self, StoreError> {
        let keys = &settings.keys;
        let mut slots = marker_slots.iter().copied();
        let mut marker_slot = slots.next().unwrap_or_default();
        // How long an old primary may go on granting after its replica is promoted. In a Cluster
        // that is the node timeout, which costs a round trip and is read only if the script asks.
        let mut overlap = (settings.kind != Kind::Cluster).then_some(Duration::ZERO);
        let reply = loop {
            let previous = previous.filter(|check| check.marker_slot == marker_slot);
            let mut command = SERVER_CHECK.command(SendAs::ALWAYS_ACCEPTED);
            command.arg(1).arg(keys.marker(marker_slot)).arg(settings.is_strict());
            command.arg(keys.lock("")).arg(keys.channel(&settings.client_id));
            command.arg(previous.map_or("", |check| &check.marker)).arg(overlap.map(millis));
            let reply = connection.request(command).await?;
            match code(&reply) {
                Some("PROMOTED") if overlap.is_none() => {
                    let timeout = node_timeout(connection, settings).await?;
                    overlap = Some(timeout.unwrap_or(DEFAULT_NODE_TIMEOUT));
                }
                Some("ASK" | "MOVED") if let Some(next) = slots.next() => marker_slot = next,
                _ => break reply,
            }
        };
        let (replication_id, marker, since_loss, eviction_policy, may_publish) =
            parse_script_reply::<(_, _, i64, Option<String>, _)>(reply, settings)?;
        let (finished, span) = (Moment::now(), Duration::from_millis(since_loss.unsigned_abs()));
        let epoch = Epoch::after(if since_loss < 0 { finished + span } else { finished - span });
        let unfit = eviction_policy.as_deref().map(evicts_locks);
        Ok(Self { replication_id, marker, marker_slot, epoch, unfit, may_publish, finished })
    }

    /// Fails if the server is unfit for locks, or is in its pause.
    pub(crate) fn takes_new_claims(&self, config: &Config) -> Result<(), StoreError> {
        self.unfit.clone().map_or_else(|| self.epoch.check_pause(config), Err)
    }
}

/// A Cluster's node timeout: the URL's, or else the server's own unless `CONFIG` is forbidden.
pub(crate) async fn node_timeout(
    connection: &Connection,
    settings: &Settings,
) -> Result<Option<Duration>, StoreError> {
    if settings.node_timeout.is_some() {
        return Ok(settings.node_timeout);
    }
    let mut command = redis::cmd("CONFIG");
    command.arg("GET").arg("cluster-node-timeout");
    let setting = parse::<HashMap<String, u64>>(connection.request(command).await?);
    Ok(setting.unwrap_or_default().into_values().next().map(Duration::from_millis))
}

fn evicts_locks(policy: &str) -> StoreError {
    StoreError::Unfit(format!(
        "with maxmemory-policy {policy}, Redis deletes held locks when its memory is full; \
         set maxmemory-policy to noeviction, or accept a second holder with safety=relaxed"
    ))
}

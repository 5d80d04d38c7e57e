//! Finds out whether a server may have lost data, and whether it is fit for locks.
//!
//! A check reads the epoch record and `INFO`, and replaces the record if lock-core says so. Each
//! batch then proves that the check still holds, in two ways. Its script compares the record, and
//! answers `STALE` if that has changed. And an `INFO` follows the script in the same pipeline, since
//! some hosted services allow none inside a script.

use std::collections::HashMap;
use std::time::Duration;

use lock_core::Config;
use lock_core::store::{Epoch, EpochRecord, EpochTracker, Moment, ServerState, StoreError};
use redis::{Cmd, Value};

use crate::connection::Connection;
use crate::error::{code, keeps_changing, parse, parse_script_reply, unexpected_reply};
use crate::info::Info;
use crate::script::{SERVER_CHECK, millis};
use crate::settings::{Kind, Settings};
use crate::slots::ClosedSlot;
use crate::topology::Primary;

/// Redis's default `cluster-node-timeout`.
const DEFAULT_NODE_TIMEOUT: Duration = Duration::from_secs(15);

/// A check reads the record, and may write it, lose a race with another client, or meet a slot that is migrating.
const MAX_ROUND_TRIPS: usize = 8;

/// What one check found.
pub(crate) struct ServerCheck {
    pub record: EpochRecord,
    /// What the batch script must find in the ledger.
    pub known_epoch: String,
    pub epoch: Epoch,
    /// A client with `safety=relaxed` does not ask.
    pub info: Option<Info>,
    /// Why the server must not be given new claims at all.
    pub unfit: Option<StoreError>,
    pub may_publish: bool,
    /// When a Cluster node last gained or lost a slot or a slot's ledger, on the server's clock.
    pub slots_changed: u64,
    /// The server's time, in milliseconds.
    pub server_time: u64,
    pub finished: Moment,
}

/// A compare-and-set of the record.
#[derive(Default)]
struct Replacement {
    found: String,
    record: String,
    /// It is skipped after this time on the server's clock, and so always if this is 0.
    deadline: u64,
}

impl ServerCheck {
    /// Checks the server. A Cluster node also takes note of the `closed` slots' ledgers.
    pub(crate) async fn run(
        primary: &Primary,
        connection: &Connection,
        settings: &Settings,
        tracker: &EpochTracker,
        closed: &[ClosedSlot],
    ) -> Result<Self, StoreError> {
        let (config, is_cluster) = (&settings.config, settings.kind == Kind::Cluster);
        let mut record_slots = primary.record_slots().into_iter();
        let (mut slot, mut replacement) = (record_slots.next(), Replacement::default());
        for _ in 0..MAX_ROUND_TRIPS {
            let mut script = SERVER_CHECK.by_text();
            script.arg(3).arg(&settings.keys.for_server_check(slot.unwrap_or_default())[..]);
            script.arg(settings.keys.channel("")).arg(&replacement.found).arg(&replacement.record);
            script.arg(replacement.deadline).arg(is_cluster.then(|| primary.slots_digest()));
            closed.iter().for_each(|closed| _ = script.arg(closed.slot).arg(closed.created()));
            let is_first = primary.node.last_check.lock().is_none();
            let (reply, info) = send(connection, settings, script, is_first).await?;
            if matches!(code(&reply), Some("ASK" | "MOVED" | "TRYAGAIN"))
                && let Some(next) = record_slots.next()
            {
                (slot, replacement) = (Some(next), Replacement::default());
                continue;
            }
            let (now, stored, may_publish, slots_changed): (u64, String, bool, u64) =
                parse_script_reply(reply, settings)?;
            let info = info.transpose()?;
            info.as_ref().map_or(Ok(()), Info::check_primary)?;

            let found = EpochRecord::parse(&stored);
            let id = info.as_ref().map(|info| info.server_id(found.as_ref()));
            let mut last_possible_loss = now;
            if is_cluster && info.as_ref().is_some_and(|it| it.may_be_promoted(found.as_ref())) {
                // The old primary may go on granting until it notices that it was cut off.
                let timeout = node_timeout(connection, settings).await?;
                last_possible_loss =
                    now.saturating_add(millis(timeout.unwrap_or(DEFAULT_NODE_TIMEOUT)));
            }
            let server = ServerState { id: id.as_deref(), now, last_possible_loss };
            let record = tracker.next_record(found.as_ref(), server, config);
            if found.as_ref() != Some(&record) {
                if let (None, Some(info)) = (found, &info) {
                    info.warn_if_evicting_ledgers(config);
                }
                let deadline = now.saturating_add(millis(config.max_lease()));
                replacement = Replacement { found: stored, record: record.to_string(), deadline };
                continue;
            }
            tracker.accept(&record)?;
            return Ok(Self {
                known_epoch: if is_cluster { record.epoch_id() } else { stored },
                epoch: record.epoch(now),
                unfit: info.as_ref().filter(|_| is_cluster).and_then(Info::unfit_for_cluster),
                record,
                info,
                may_publish,
                slots_changed,
                server_time: now,
                finished: Moment::now(),
            });
        }
        Err(keeps_changing())
    }

    /// Fails if the server is unfit for locks, or is in its pause.
    pub(crate) fn takes_new_claims(&self, config: &Config) -> Result<(), StoreError> {
        self.unfit.clone().map_or_else(|| self.epoch.check_pause(config), Err)
    }
}

/// Sends the script and `INFO`, and returns their replies. A relaxed client can do without `INFO`.
async fn send(
    connection: &Connection,
    settings: &Settings,
    script: Cmd,
    is_first: bool,
) -> Result<(Value, Option<Result<Info, StoreError>>), StoreError> {
    let mut pipeline = redis::pipe();
    pipeline.add_command(script);
    if settings.is_strict() || is_first {
        pipeline.cmd("INFO");
    }
    if is_first {
        // No script can try this command, which the batches use.
        pipeline.cmd("EVALSHA").arg("0".repeat(40)).arg(0);
    }
    let mut replies = connection.send(&pipeline).await?.into_iter();
    let (reply, info) =
        (replies.next().ok_or_else(unexpected_reply)?, replies.next().map(Info::parse));
    if let Some(refusal) = replies.next().filter(|reply| code(reply) != Some("NOSCRIPT")) {
        parse::<Value>(refusal)?;
    }
    if let Some(Ok(info)) = &info {
        info.check_product()?;
    }
    Ok((reply, info.filter(|_| settings.is_strict())))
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

//! Finds out whether a server may have lost data, and whether it is fit for locks.
//!
//! A check reads the epoch record and `INFO`, and replaces the record if lock-core says so. Each
//! batch then proves that the check still holds, in two ways. Its script compares the record, and
//! answers `STALE` if that has changed. And an `INFO` follows the script in the same pipeline, since
//! some hosted services allow none inside a script. In a Cluster a read of the record follows too,
//! since the script cannot reach its slot.

use std::collections::HashMap;
use std::time::Duration;

use lock_core::Config;
use lock_core::store::{
    Epoch, EpochRecord, EpochTracker, Moment, Partition, ServerState, StoreError,
};
use redis::{Cmd, Pipeline, Value};

use crate::connection::Connection;
use crate::error::{code, keeps_changing, parse, parse_script_reply, unexpected_reply};
use crate::info::Info;
use crate::keys::Slot;
use crate::script::{SERVER_CHECK, millis};
use crate::settings::{Kind, Settings};
use crate::slots::ClosedSlot;
use crate::topology::Primary;

/// Redis's default `cluster-node-timeout`.
const DEFAULT_NODE_TIMEOUT: Duration = Duration::from_secs(15);

/// A check reads the record, and may write it, lose a race with another client, or meet a slot that is migrating.
const MAX_ROUND_TRIPS: usize = 10;

/// What one check found.
pub(crate) struct ServerCheck {
    pub record: EpochRecord,
    /// What the batch script must find in the ledger.
    pub known_epoch: String,
    /// The key with a Cluster node's record.
    node_record: Option<String>,
    pub epoch: Epoch,
    /// A client with `safety=relaxed` does not ask.
    info: Option<Info>,
    /// Why the server must not be given new claims at all.
    pub unfit: Option<StoreError>,
    pub may_publish: bool,
    /// Until when a Cluster slot that is opened now is paused, on the server's clock.
    pub slots_paused_until: u64,
    /// The server's time, in milliseconds.
    pub server_time: u64,
    pub finished: Moment,
}

/// What the next call of the script is to write.
#[derive(Default)]
struct Writes {
    /// The record that must still be there, and the one to replace it.
    found: String,
    record: String,
    /// The record is left alone after this time on the server's clock, and so always if this is 0.
    deadline: u64,
    /// A new digest of a Cluster node's slots.
    slots: Option<String>,
    /// For how long slots pause if that digest, or a slot's ledger, is not the one that the node has listed.
    pause: Duration,
}

impl Writes {
    fn script(&self, settings: &Settings, slot: Slot, closed: &[ClosedSlot]) -> Cmd {
        let mut script = SERVER_CHECK.by_text();
        script.arg(3).arg(&settings.keys.for_server_check(slot)[..]).arg(settings.keys.channel(""));
        script.arg(&self.found).arg(&self.record).arg(self.deadline).arg(millis(self.pause));
        script.arg(self.slots.as_ref().map(|slots| ("slots", slots)));
        closed.iter().for_each(|closed| _ = script.arg(closed.slot).arg(closed.created()));
        script
    }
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
        let previous = primary.node.last_check.lock().clone();
        let longest_lease = previous.as_ref().map(|check| check.record.longest_lease());
        let pause = config.max_lease().max(longest_lease.unwrap_or_default());
        let mut record_slots = primary.record_slots().into_iter();
        let mut slot = record_slots.next().unwrap_or_default();
        let mut writes = Writes { pause, ..Writes::default() };
        for _ in 0..MAX_ROUND_TRIPS {
            let script = std::mem::replace(&mut writes, Writes { pause, ..Writes::default() })
                .script(settings, slot, closed);
            let (reply, info) = send(connection, settings, script, previous.is_none()).await?;
            if matches!(code(&reply), Some("ASK" | "MOVED" | "TRYAGAIN"))
                && let Some(next) = record_slots.next()
            {
                slot = next;
                continue;
            }
            let (now, stored, may_publish, slots, slots_paused_until): (u64, String, _, String, _) =
                parse_script_reply(reply, settings)?;
            let info = info.transpose()?;
            info.as_ref().map_or(Ok(()), Info::check_primary)?;

            let found = EpochRecord::parse(&stored);
            let id = info.as_ref().map(|info| info.server_id(found.as_ref()));
            let mut last_possible_loss = now;
            if is_cluster && info.as_ref().is_some_and(|it| it.may_be_promoted(found.as_ref())) {
                last_possible_loss =
                    now.saturating_add(millis(overlap(connection, settings).await?));
            }
            let partition = Partition(slot.into());
            let server = ServerState { partition, id: id.as_deref(), now, last_possible_loss };
            let record = tracker.next_record(found.as_ref(), server, config);

            if is_cluster && slots != primary.slots_digest() {
                writes.slots =
                    primary.current_slots_digest(connection, slot).await?.filter(|it| *it != slots);
            }
            if writes.slots.is_some() && !slots.is_empty() {
                // The slot may come from a node that was promoted a moment ago.
                writes.pause = pause
                    .max(record.longest_lease())
                    .saturating_add(overlap(connection, settings).await?);
            }
            if found.as_ref() != Some(&record) {
                info.iter().filter(|_| found.is_none()).for_each(|it| it.warn_of_eviction(config));
                (writes.found, writes.record) = (stored, record.to_string());
                writes.deadline = now.saturating_add(millis(config.max_lease()));
            } else if writes.slots.is_none() {
                tracker.accept(partition, &record)?;
                return Ok(Self {
                    known_epoch: if is_cluster { record.epoch_id() } else { stored },
                    node_record: is_cluster.then(|| settings.keys.node_record(slot)),
                    epoch: record.epoch(now),
                    unfit: info.as_ref().filter(|_| is_cluster).and_then(Info::unfit_for_cluster),
                    record,
                    info,
                    may_publish,
                    slots_paused_until,
                    server_time: now,
                    finished: Moment::now(),
                });
            }
        }
        Err(keeps_changing())
    }

    /// Adds the commands that follow a batch, and show whether this check still holds.
    pub(crate) fn add_proof(&self, pipeline: &mut Pipeline) {
        if let Some(key) = &self.node_record {
            pipeline.cmd("HGET").arg(key).arg("epoch");
        }
        if let Some(info) = &self.info {
            pipeline.add_command(info.recheck());
        }
    }

    /// Takes the replies to those commands off the end of `replies`, and says whether it does.
    pub(crate) fn is_proved_by(&self, replies: &mut Vec<Value>) -> bool {
        let mut last = || replies.pop().unwrap_or(Value::Nil);
        let is_same_server = self.info.as_ref().is_none_or(|info| info.is_unchanged(last()));
        let is_same_record = self.node_record.is_none()
            || parse::<String>(last()).is_ok_and(|text| text == self.record.to_string());
        is_same_server && is_same_record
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

/// For how long a Cluster's old primary may go on granting, until it notices that it is cut off.
async fn overlap(connection: &Connection, settings: &Settings) -> Result<Duration, StoreError> {
    Ok(node_timeout(connection, settings).await?.unwrap_or(DEFAULT_NODE_TIMEOUT))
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

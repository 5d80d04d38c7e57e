//! Runs scripts on the servers that have their keys.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use lock_core::store::{EpochTracker, Moment, StoreError, Wake};
use redis::{Cmd, FromRedisValue, Value};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;

use crate::connection::Connection;
use crate::error::{
    code, keeps_changing, more_specific, no_answer, parse_script_reply, unexpected_reply,
};
use crate::keys::Slot;
use crate::script::Script;
use crate::server_check::ServerCheck;
use crate::settings::Settings;
use crate::slots::ClosedSlot;
use crate::topology::{Primary, Topology};

/// A server that has restarted refuses a call twice, with `NOSCRIPT` and `STALE`. Other clients that
/// change the epoch record at the same time can add to that.
const MAX_SENDS: usize = 5;

pub(crate) struct Client {
    pub settings: Arc<Settings>,
    pub topology: Topology,
    pub epochs: EpochTracker,
    pub started: Moment,
}

/// How to call a script for each of some items of type `T`.
pub(crate) struct Calls<'a, T> {
    pub script: &'a Script,
    /// A server whose last check is older than this is checked again first.
    pub recheck_if_before: Option<Moment>,
    /// Whether the replies count only if the server has not changed since its last check.
    pub is_batch: bool,
    /// Adds the keys and arguments of one item's call.
    pub arguments: &'a (dyn Fn(&mut Cmd, Slot, &T, &ServerCheck) + Sync),
}

/// A script's reply, and what was known of the server that gave it.
pub(crate) struct Reply {
    pub value: Value,
    pub check: Arc<ServerCheck>,
    /// See [`Primary::confirmed`].
    pub confirmed: Option<Moment>,
    /// Whether the client gets wake-ups from this server.
    pub is_subscribed: bool,
}

impl Client {
    pub(crate) fn new(settings: Settings, wakes: UnboundedSender<Wake>) -> Self {
        let settings = Arc::new(settings);
        let topology = Topology::new(settings.clone(), wakes);
        Self { settings, topology, epochs: EpochTracker::default(), started: Moment::now() }
    }

    /// Calls a script once, on keys in `slot`.
    pub(crate) async fn call<T: FromRedisValue>(
        &self,
        script: &Script,
        slot: Slot,
        arguments: impl Fn(&mut Cmd) -> &mut Cmd + Sync,
    ) -> Result<T, StoreError> {
        let calls = Calls {
            script,
            recheck_if_before: None,
            is_batch: false,
            arguments: &|call, _, (), _| _ = arguments(call),
        };
        let (_, reply) =
            self.call_each(&[(slot, ())], &calls).await.pop().ok_or_else(unexpected_reply)?;
        parse_script_reply(reply?.value, &self.settings)
    }

    /// Calls a script for each item, in one round trip to each server. The results come in any order.
    pub(crate) async fn call_each<'a, T: Sync>(
        &self,
        items: &'a [(Slot, T)],
        calls: &Calls<'_, T>,
    ) -> Vec<(&'a T, Result<Reply, StoreError>)> {
        let fail = |(_, item): &'a (Slot, T), error: &StoreError| (item, Err(error.clone()));
        let routes = match self.topology.route(items).await {
            Ok(routes) => routes,
            Err(error) => return items.iter().map(|item| fail(item, &error)).collect(),
        };
        let results = routes.into_iter().map(|(primary, mut pending)| async move {
            let mut results = Vec::with_capacity(pending.len());
            if let Err(error) = self.send(&primary, calls, &mut pending, &mut results).await {
                results.extend(pending.into_iter().map(|item| fail(item, &error)));
            }
            results
        });
        join_all(results).await.into_iter().flatten().collect()
    }

    /// Moves each item from `pending` to `results` when the server has run its call.
    ///
    /// A call is sent again only if the server refused it before it changed any claim.
    async fn send<'a, T: Sync>(
        &self,
        primary: &Primary,
        calls: &Calls<'_, T>,
        pending: &mut Vec<&'a (Slot, T)>,
        results: &mut Vec<(&'a T, Result<Reply, StoreError>)>,
    ) -> Result<(), StoreError> {
        let connection = primary.node.connection().await?;
        let mut valid_check = primary.node.last_check.lock().clone().filter(|check| {
            // An offset that was adopted from another Cluster node must be recorded on this one too.
            Some(check.finished) >= calls.recheck_if_before
                && check.record.token_offset() == self.epochs.token_offset()
        });
        let (mut is_cached, mut closed) = (true, Vec::new());
        for _ in 0..MAX_SENDS {
            let check = match valid_check {
                Some(check) => check,
                None => self.check_server(primary, &connection, &closed).await?,
            };
            let mut pipeline = redis::Pipeline::with_capacity(closed.len() + pending.len() + 1);
            for slot in closed.drain(..) {
                pipeline.add_command(slot.open(&self.settings.keys, &check));
            }
            let first_call = pipeline.len();
            for (slot, item) in pending.iter() {
                // The first call caches the script for the rest.
                let mut command = match std::mem::replace(&mut is_cached, true) {
                    true => calls.script.by_hash(),
                    false => calls.script.by_text(),
                };
                (calls.arguments)(&mut command, *slot, item, &check);
                pipeline.add_command(command);
            }
            if calls.is_batch {
                check.add_proof(&mut pipeline);
            }

            let mut values = connection.send(&pipeline).await?;
            if calls.is_batch && !check.is_proved_by(&mut values) {
                // A replica that attaches changes the replication id too, and loses nothing.
                let new = self.check_server(primary, &connection, &[]).await?;
                if new.record.epoch_id() != check.record.epoch_id() {
                    return Err(StoreError::Unavailable(
                        "its epoch record has just changed".into(),
                    ));
                }
                valid_check = Some(new);
            } else {
                valid_check = Some(check.clone());
            }
            let (confirmed, is_subscribed) = (primary.confirmed, connection.status().is_subscribed);
            for (item, value) in
                std::mem::take(pending).into_iter().zip(values.into_iter().skip(first_call))
            {
                match code(&value) {
                    Some("NOSCRIPT") => is_cached = false,
                    Some("STALE") => valid_check = None,
                    Some("CLOSED") => {
                        closed.push(ClosedSlot::new(item.0, &value));
                        valid_check = None;
                    }
                    _ => {
                        let reply = Reply { value, check: check.clone(), confirmed, is_subscribed };
                        results.push((&item.1, Ok(reply)));
                        continue;
                    }
                }
                pending.push(item);
            }
            if pending.is_empty() {
                return Ok(());
            }
        }
        Err(keeps_changing())
    }

    /// Checks a server now, and keeps the result for later calls.
    pub(crate) async fn check_server(
        &self,
        primary: &Primary,
        connection: &Connection,
        closed: &[ClosedSlot],
    ) -> Result<Arc<ServerCheck>, StoreError> {
        let check =
            ServerCheck::run(primary, connection, &self.settings, &self.epochs, closed).await?;
        Ok(primary.node.last_check.lock().insert(Arc::new(check)).clone())
    }

    /// Checks every primary. Those that are down are left out, unless all of them are.
    pub(crate) async fn check_reachable_primaries(
        &self,
    ) -> Result<Vec<Arc<ServerCheck>>, StoreError> {
        let primaries = self.topology.primaries().await?;
        let check = async |primary: &Primary| {
            self.check_server(primary, &primary.node.connection().await?, &[]).await
        };
        let mut running: FuturesUnordered<_> = primaries.iter().map(check).collect();
        let (mut checks, mut failure) = (Vec::new(), None);
        loop {
            // Once one shard has answered, a shard that hangs is not worth a long wait.
            let next = if checks.is_empty() {
                running.next().await
            } else {
                let limit = self.settings.config.request_timeout() / 2;
                timeout(limit, running.next()).await.ok().flatten()
            };
            match next {
                Some(Ok(check)) => checks.push(check),
                Some(Err(error @ (StoreError::Unavailable(_) | StoreError::Overloaded(_)))) => {
                    failure = Some(more_specific(failure, error));
                }
                Some(Err(error)) => return Err(error),
                None if checks.is_empty() => return Err(failure.unwrap_or_else(no_answer)),
                None => return Ok(checks),
            }
        }
    }
}

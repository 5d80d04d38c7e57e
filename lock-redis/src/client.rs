//! Runs scripts on the servers that have their keys.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use lock_core::store::{Moment, StoreError, Wake};
use redis::{Cmd, FromRedisValue, Value};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;

use crate::connection::Connection;
use crate::error::{code, more_specific, no_answer, parse_script_reply, unexpected_reply};
use crate::keys::Slot;
use crate::script::{Script, SendAs};
use crate::server_check::ServerCheck;
use crate::settings::Settings;
use crate::topology::{Primary, Topology};

/// A server that has restarted with its memory full refuses a call four times: `NOSCRIPT`, `OOM`,
/// `NOSCRIPT` for the script's other version, and `STALE`.
const MAX_SENDS: usize = 5;

pub(crate) struct Client {
    pub settings: Arc<Settings>,
    pub topology: Topology,
}

/// How to call a script for each of some items of type `T`.
pub(crate) struct Calls<'a, T> {
    pub script: &'a Script,
    /// A server whose last check is older than this is checked again first.
    pub checked_since: Option<Moment>,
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
        Self { topology: Topology::new(settings.clone(), wakes), settings }
    }

    /// Calls a script once, on keys in `slot`.
    pub(crate) async fn call<T: FromRedisValue>(
        &self,
        script: &Script,
        slot: Slot,
        arguments: impl Fn(&mut Cmd) -> &mut Cmd + Sync,
    ) -> Result<T, StoreError> {
        let calls =
            Calls { script, checked_since: None, arguments: &|call, _, (), _| _ = arguments(call) };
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
    /// A call is sent again only if the server refused it before it wrote anything.
    async fn send<'a, T: Sync>(
        &self,
        primary: &Primary,
        calls: &Calls<'_, T>,
        pending: &mut Vec<&'a (Slot, T)>,
        results: &mut Vec<(&'a T, Result<Reply, StoreError>)>,
    ) -> Result<(), StoreError> {
        let connection = primary.node.connection().await?;
        let last_check = primary.node.last_check.lock().clone();
        let mut valid_check =
            last_check.filter(|check| Some(check.finished) >= calls.checked_since);
        let mut send_as = SendAs::default();
        for _ in 0..MAX_SENDS {
            let check = match valid_check {
                Some(check) => check,
                None => self.check_server(primary, &connection).await?,
            };
            valid_check = Some(check.clone());
            let mut pipeline = redis::Pipeline::with_capacity(pending.len());
            for (slot, item) in pending.iter() {
                let mut command = calls.script.command(send_as);
                (calls.arguments)(&mut command, *slot, item, &check);
                pipeline.add_command(command);
                // The first call caches the script for the rest.
                send_as.text = false;
            }
            let values = connection.send(&pipeline).await?;
            let (confirmed, is_subscribed) = (primary.confirmed, connection.status().is_subscribed);
            for (item, value) in std::mem::take(pending).into_iter().zip(values) {
                match code(&value) {
                    Some("NOSCRIPT") => send_as.text = true,
                    Some("OOM") => send_as.memory_full = true,
                    Some("STALE") => valid_check = None,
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
        Err(StoreError::Unavailable(
            "it keeps changing; does its address lead to several servers?".into(),
        ))
    }

    /// Checks a server now, and keeps the result for later calls.
    pub(crate) async fn check_server(
        &self,
        primary: &Primary,
        connection: &Connection,
    ) -> Result<Arc<ServerCheck>, StoreError> {
        let (slots, previous) = (primary.marker_slots(), primary.node.last_check.lock().clone());
        let check =
            ServerCheck::run(connection, &self.settings, &slots, previous.as_deref()).await?;
        Ok(primary.node.last_check.lock().insert(Arc::new(check)).clone())
    }

    /// Checks every primary. Those that are down are left out, unless all of them are.
    pub(crate) async fn check_reachable_primaries(
        &self,
    ) -> Result<Vec<Arc<ServerCheck>>, StoreError> {
        let primaries = self.topology.primaries().await?;
        let check = async |primary: &Primary| {
            self.check_server(primary, &primary.node.connection().await?).await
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

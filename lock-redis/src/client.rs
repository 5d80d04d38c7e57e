//! Gets script calls to the servers that own their keys.

use std::sync::Arc;

use futures_util::future::join_all;
use lock_core::store::{ClaimId, Moment, StoreError};
use redis::{Cmd, FromRedisValue, Value};
use tokio::time::{Instant, timeout_at};

use crate::error::{code, garbled, parse, silent};
use crate::keys::{Keys, Slot};
use crate::node::Lane;
use crate::recovery::Verdict;
use crate::script::{Delivery, Script};
use crate::settings::{Kind, Settings};
use crate::topology::{Route, Topology};

/// Enough for a server that has restarted and is full, which refuses a call in four ways in turn.
const MAX_SENDS: usize = 5;

pub(crate) struct Client {
    /// Names this client's channel.
    pub id: String,
    pub settings: Arc<Settings>,
    pub keys: Keys,
    pub topology: Topology,
}

/// Adds the keys and arguments of the call that `T` describes.
type Arguments<'a, T> = &'a (dyn Fn(&mut Cmd, Slot, &T, &Verdict) + Sync);

pub(crate) struct Reply {
    pub value: Value,
    /// The verdict that the call carried.
    pub verdict: Arc<Verdict>,
    /// See [`Route::confirmed`].
    pub confirmed: Option<Moment>,
}

impl Client {
    pub(crate) fn new(settings: Settings) -> Self {
        let settings = Arc::new(settings);
        Self {
            id: ClaimId::random().to_string(),
            keys: Keys::new(settings.config.prefix(), settings.kind == Kind::Cluster),
            topology: Topology::new(settings.clone()),
            settings,
        }
    }

    /// Makes `calls` in one round trip to each server, and returns each with its result.
    pub(crate) async fn run<'a, T: Sync>(
        &self,
        script: &Script,
        lane: Lane,
        calls: &'a [(Slot, T)],
        arguments: Arguments<'_, T>,
    ) -> Vec<(&'a T, Result<Reply, StoreError>)> {
        let deadline = self.deadline();
        let routes = match self.topology.routes(calls).await {
            Ok(routes) => routes,
            Err(error) => {
                return calls.iter().map(|(_, call)| (call, Err(error.clone()))).collect();
            }
        };
        let alone = routes.len() == 1;
        let replies = join_all(routes.iter().map(|route| async move {
            let sending = self.run_on(route, script, lane, arguments);
            if alone {
                return sending.await;
            }
            timeout_at(deadline, sending).await.map_err(|_| silent())?
        }));
        let mut results = Vec::with_capacity(calls.len());
        for (route, replies) in routes.iter().zip(replies.await) {
            match replies {
                Ok(replies) => {
                    results.extend(replies.into_iter().map(|(call, reply)| (call, Ok(reply))))
                }
                Err(error) => {
                    results.extend(route.calls.iter().map(|(_, call)| (call, Err(error.clone()))))
                }
            }
        }
        results
    }

    /// When to give up on one shard, so that the others' answers still come in time.
    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.settings.config.request_timeout() * 4 / 5
    }

    /// Makes one call.
    pub(crate) async fn call<T: FromRedisValue>(
        &self,
        script: &Script,
        slot: Slot,
        arguments: impl Fn(&mut Cmd) -> &mut Cmd + Sync,
    ) -> Result<T, StoreError> {
        let calls = [(slot, ())];
        let results =
            self.run(script, Lane::Work, &calls, &|call, _, (), _| _ = arguments(call)).await;
        self.read(results.into_iter().next().ok_or_else(garbled)?.1?.value)
    }

    /// Reads a script's reply.
    pub(crate) fn read<T: FromRedisValue>(&self, reply: Value) -> Result<T, StoreError> {
        if code(&reply) == Some("MOVED") && self.settings.kind == Kind::Cluster {
            return Err(StoreError::Unavailable("the lock's slot has moved".into()));
        }
        parse(reply).map_err(|error| match error {
            StoreError::Denied(cause) if cause.contains("key") => {
                StoreError::Denied(format!("{cause}; the user needs {}", self.keys.acl()))
            }
            error => error,
        })
    }

    /// Sends a call again only if the server refused it before it wrote anything.
    async fn run_on<'a, T: Sync>(
        &self,
        route: &Route<'a, T>,
        script: &Script,
        lane: Lane,
        arguments: Arguments<'_, T>,
    ) -> Result<Vec<(&'a T, Reply)>, StoreError> {
        let Route { node, calls, confirmed } = route;
        let mut verdict = self.verdict(node, lane).await?;
        let (mut pending, mut replies, mut delivery) =
            (calls.clone(), Vec::new(), Delivery::default());
        for _ in 0..MAX_SENDS {
            let mut pipeline = redis::Pipeline::with_capacity(pending.len());
            for (slot, call) in &pending {
                let mut command = script.command(delivery);
                arguments(&mut command, *slot, call, &verdict);
                pipeline.add_command(command);
                // The first call caches the script for the rest.
                delivery.text = false;
            }
            let (values, mut stale) = (node.send(lane, &pipeline).await?, false);
            for (call, value) in std::mem::take(&mut pending).into_iter().zip(values) {
                match code(&value) {
                    Some("NOSCRIPT") => delivery.text = true,
                    Some("OOM") => delivery.memory_full = true,
                    Some("STALE") => stale = true,
                    _ => {
                        let reply =
                            Reply { value, verdict: verdict.clone(), confirmed: *confirmed };
                        replies.push((&call.1, reply));
                        continue;
                    }
                }
                pending.push(call);
            }
            if pending.is_empty() {
                return Ok(replies);
            }
            if stale {
                verdict = Box::pin(self.examine(node, lane)).await?;
            }
        }
        Err(StoreError::Unavailable(
            "it keeps changing; does its address lead to several servers?".into(),
        ))
    }
}

//! Gets script calls to the servers that own their keys.

use std::sync::Arc;

use futures_util::future::join_all;
use lock_core::store::{ClaimId, Moment, StoreError};
use redis::{Cmd, FromRedisValue, Value};
use tokio::time::{Instant, timeout_at};

use crate::error::{code, garbled, parse, silent};
use crate::keys::{Keys, Slot};
use crate::node::{Lane, Node};
use crate::recovery::Verdict;
use crate::script::{Form, Script};
use crate::settings::{Kind, Settings};
use crate::topology::Topology;

/// Enough for a server that has restarted and is full, which refuses a call in four ways in turn.
const MAX_SENDS: usize = 5;

pub(crate) struct Client {
    /// Names this client's channel.
    pub id: String,
    pub settings: Arc<Settings>,
    pub keys: Keys,
    pub topology: Topology,
}

/// Calls of one script, one for each of `slots`.
pub(crate) struct Calls<'a> {
    pub script: &'a Script,
    pub lane: Lane,
    pub slots: &'a [Slot],
    /// Adds the keys and arguments of the call at a position in `slots`.
    pub arguments: &'a (dyn Fn(usize, &Verdict, &mut Cmd) + Sync),
}

pub(crate) struct Reply {
    pub value: Value,
    pub verdict: Arc<Verdict>,
    /// Under Sentinel, a moment at which the server was still the primary.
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

    /// Makes the calls, in one round trip to each server, with one result each.
    pub(crate) async fn run(&self, calls: Calls<'_>) -> Vec<Result<Reply, StoreError>> {
        let deadline = self.deadline();
        let routes = match self.topology.routes(calls.slots).await {
            Ok(routes) => routes,
            Err(error) => return calls.slots.iter().map(|_| Err(error.clone())).collect(),
        };
        let (calls, alone) = (&calls, routes.len() == 1);
        let replies = join_all(routes.iter().map(|route| async move {
            let sending = self.run_on(&route.node, calls, &route.calls);
            if alone { Ok(sending.await) } else { timeout_at(deadline, sending).await }
        }));
        let unserved = || Err(StoreError::Unavailable("no node serves the lock's slot".into()));
        let mut results: Vec<_> = calls.slots.iter().map(|_| None).collect();
        for (route, replies) in routes.iter().zip(replies.await) {
            let mut replies = replies.unwrap_or_else(|_| Err(silent())).map(Vec::into_iter);
            for &call in &route.calls {
                let reply = replies.as_mut().map_err(|error| error.clone());
                let reply = reply.and_then(|replies| replies.next().ok_or_else(garbled));
                if let Some(result) = results.get_mut(call) {
                    let confirmed = route.confirmed;
                    *result =
                        Some(reply.map(|(value, verdict)| Reply { value, verdict, confirmed }));
                }
            }
        }
        results.into_iter().map(|result| result.unwrap_or_else(unserved)).collect()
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
        let arguments = &|_: usize, _: &Verdict, command: &mut Cmd| _ = arguments(command);
        let mut results =
            self.run(Calls { script, lane: Lane::Work, slots: &[slot], arguments }).await;
        self.read(results.pop().ok_or_else(garbled)??.value)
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
    async fn run_on(
        &self,
        node: &Node,
        calls: &Calls<'_>,
        positions: &[usize],
    ) -> Result<Vec<(Value, Arc<Verdict>)>, StoreError> {
        let mut verdict = self.verdict(node, calls.lane).await?;
        let mut replies: Vec<_> = positions.iter().map(|_| (Value::Nil, verdict.clone())).collect();
        let mut pending: Vec<_> = positions.iter().zip(&mut replies).collect();
        let mut form = Form::default();
        for _ in 0..MAX_SENDS {
            let mut pipeline = redis::Pipeline::with_capacity(pending.len());
            for (position, _) in &pending {
                let mut command = calls.script.command(form);
                (calls.arguments)(**position, &verdict, &mut command);
                pipeline.add_command(command);
                // The first call caches the script for the rest.
                form.text = false;
            }
            let values = node.send(calls.lane, &pipeline).await?;
            for ((_, reply), value) in pending.iter_mut().zip(values) {
                **reply = (value, verdict.clone());
            }
            pending
                .retain(|(_, reply)| matches!(code(&reply.0), Some("NOSCRIPT" | "OOM" | "STALE")));
            let any =
                |wanted: &str| pending.iter().any(|(_, reply)| code(&reply.0) == Some(wanted));
            if pending.is_empty() {
                break;
            }
            form = Form { text: any("NOSCRIPT"), memory_full: form.memory_full || any("OOM") };
            if any("STALE") {
                verdict = Box::pin(self.examine(node, calls.lane)).await?;
            }
        }
        Ok(replies)
    }
}

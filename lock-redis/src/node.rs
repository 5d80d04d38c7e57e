//! The connections to one server.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lock_core::store::StoreError;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Cmd, FromRedisValue, Pipeline, Value};
use tokio::sync::Mutex;

use crate::error::{code, explain, garbled, parse};
use crate::recovery::Verdicts;
use crate::settings::{Address, Kind, Settings};

/// Each lane is a connection of its own, opened on first use, so that none waits behind another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    Work,
    Renewal,
    /// Asks where the primaries are.
    Topology,
}

pub(crate) struct Node {
    pub address: Address,
    pub verdicts: Verdicts,
    settings: Arc<Settings>,
    lanes: [Mutex<Option<Link>>; 3],
    /// Set when a request fails in a way that may mean that the primary is elsewhere now.
    misrouted: Arc<AtomicBool>,
}

#[derive(Clone)]
struct Link {
    connection: MultiplexedConnection,
    broken: Arc<AtomicBool>,
}

/// Sets a flag unless it is disarmed, so also when the request is dropped half way.
struct Tripwire<'a>(Option<&'a AtomicBool>);

impl Drop for Tripwire<'_> {
    fn drop(&mut self) {
        self.0.inspect(|flag| flag.store(true, Relaxed));
    }
}

impl Node {
    pub(crate) fn new(
        address: Address,
        settings: Arc<Settings>,
        misrouted: Arc<AtomicBool>,
    ) -> Self {
        Self { address, settings, misrouted, lanes: Default::default(), verdicts: <_>::default() }
    }

    /// One round trip, with a reply for each command. Nothing is ever sent twice.
    pub(crate) async fn send(
        &self,
        lane: Lane,
        pipeline: &Pipeline,
    ) -> Result<Vec<Value>, StoreError> {
        let mut misrouted = Tripwire((lane != Lane::Topology).then_some(&*self.misrouted));
        let Link { mut connection, broken } = self.link(lane).await?;
        let mut broken = Tripwire(Some(&broken));
        let replies = connection.req_packed_commands(pipeline, 0, pipeline.len()).await;
        let replies = replies.map_err(explain)?;
        let any = |codes: &[&str]| replies.iter().filter_map(code).any(|c| codes.contains(&c));
        // On a new connection the address may lead to the new primary, or the password be right.
        if !any(&["READONLY", "MASTERDOWN", "NOAUTH"]) {
            broken.0 = None;
            misrouted.0.take_if(|_| !any(&["MOVED", "CLUSTERDOWN"]));
        }
        Ok(replies)
    }

    pub(crate) async fn request(&self, lane: Lane, command: Cmd) -> Result<Value, StoreError> {
        self.send(lane, redis::pipe().add_command(command)).await?.pop().ok_or_else(garbled)
    }

    pub(crate) async fn query<T: FromRedisValue>(
        &self,
        lane: Lane,
        command: &Cmd,
    ) -> Result<T, StoreError> {
        parse(self.request(lane, command.clone()).await?)
    }

    async fn link(&self, lane: Lane) -> Result<Link, StoreError> {
        let mut slot = self.lanes.get(lane as usize).ok_or_else(garbled)?.lock().await;
        if slot.take_if(|link| link.broken.load(Relaxed)).is_some() {
            tracing::info!(server = %self.address, "reconnecting");
        }
        if let Some(link) = &*slot {
            return Ok(link.clone());
        }
        // Boxed, as dialling would make the future of every request several times as large.
        let connection = if lane == Lane::Topology && self.settings.kind == Kind::Sentinel {
            Box::pin(self.settings.dial_sentinel(&self.address)).await?
        } else {
            Box::pin(self.settings.dial(&self.address)).await?
        };
        Ok(slot.insert(Link { connection, broken: Arc::default() }).clone())
    }
}

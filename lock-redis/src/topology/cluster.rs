//! Finds the primaries of a Cluster.
//!
//! The driver's own Cluster client would resend a request whose reply was lost, and lets one shard
//! that hangs hold up a whole pipeline.

use std::collections::HashMap;
use std::time::Duration;

use lock_core::store::{Moment, StoreError};
use redis::Value;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{Map, Topology, worse};
use crate::error::{garbled, parse, silent};
use crate::keys::{SLOTS, Slot};
use crate::node::{Lane, Node};
use crate::settings::{Address, Kind};

/// Redis's default `cluster-node-timeout`.
const NODE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long one node has to answer before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(25);

impl Topology {
    pub(super) async fn ask_cluster(&self, mut known: Vec<Address>) -> Result<Map, StoreError> {
        let asked = Moment::now();
        let mut question = redis::pipe();
        question.cmd("CLUSTER").arg("SLOTS");
        // A node that is cut off has an old map, so it must not be the one that is always asked.
        fastrand::shuffle(&mut known);
        let (sender, mut answers) = mpsc::unbounded_channel();
        let (mut unasked, mut failure) = (known.iter(), None);
        for _ in &known {
            let (node, replies) = loop {
                unasked.next().inspect(|node| self.ask(node, &question, &sender));
                if let Ok(answer) = timeout(HEAD_START, answers.recv()).await {
                    break answer.ok_or_else(silent)?;
                }
            };
            match replies.and_then(|replies| map(&node, replies, asked)) {
                Ok(map) => return Ok(map),
                Err(error) => failure = worse(failure, error),
            }
        }
        Err(failure.unwrap_or_else(silent))
    }

    /// The slots in which the node's marker may live, best first.
    ///
    /// All clients must pick the same. Slots migrate in runs, so the order is scattered, and
    /// resharding seldom changes the choice.
    pub(crate) fn homes(&self, node: &Node) -> Vec<Slot> {
        const STRIDE: Slot = 10_125;
        let map = self.map.lock().clone().filter(|_| self.settings.kind == Kind::Cluster);
        let Some(map) = map else { return Vec::new() };
        let scattered = (0..SLOTS).map(|step| step.wrapping_mul(STRIDE) % SLOTS);
        scattered.filter(|&slot| map.owner(slot) == Some(&node.address)).take(3).collect()
    }

    /// How long an old primary may go on granting after its replica is promoted. In a Cluster it
    /// stops once it has been cut off for the node timeout.
    pub(crate) async fn overlap(&self, node: &Node, lane: Lane) -> Result<Duration, StoreError> {
        if self.settings.kind != Kind::Cluster || !self.settings.is_strict() {
            return Ok(Duration::ZERO);
        }
        Ok(self.node_timeout(node, lane).await?.unwrap_or(NODE_TIMEOUT))
    }

    /// The URL's node timeout, or the node's own unless `CONFIG` is forbidden.
    pub(crate) async fn node_timeout(
        &self,
        node: &Node,
        lane: Lane,
    ) -> Result<Option<Duration>, StoreError> {
        if self.settings.node_timeout.is_some() {
            return Ok(self.settings.node_timeout);
        }
        let mut command = redis::cmd("CONFIG");
        command.arg("GET").arg("cluster-node-timeout");
        let setting = parse::<HashMap<String, u64>>(node.request(lane, command).await?);
        Ok(setting.unwrap_or_default().into_values().next().map(Duration::from_millis))
    }
}

/// Reads `CLUSTER SLOTS`: for each range its ends, its primary and its replicas.
fn map(from: &Address, mut replies: Vec<Value>, asked: Moment) -> Result<Map, StoreError> {
    let address = |node: Value| {
        let mut fields = parse::<Vec<Value>>(node)?.into_iter();
        let host = parse::<Option<String>>(fields.next().ok_or_else(garbled)?)?;
        let port = parse(fields.next().ok_or_else(garbled)?)?;
        Ok(from.beside(&host.unwrap_or_default(), port))
    };
    let mut map = Map { ranges: Default::default(), peers: Vec::new(), asked };
    for range in parse::<Vec<Vec<Value>>>(replies.pop().ok_or_else(garbled)?)? {
        let mut fields = range.into_iter();
        let mut slot = || parse::<Slot>(fields.next().ok_or_else(garbled)?);
        let (first, last) = (slot()?, slot()?);
        let nodes = fields.map(address).collect::<Result<Vec<_>, _>>()?;
        map.ranges.insert(last, (first, nodes.first().ok_or_else(garbled)?.clone()));
        map.peers.extend(nodes);
    }
    map.peers.sort();
    map.peers.dedup();
    if map.ranges.is_empty() {
        return Err(StoreError::Unavailable("the Cluster has no slots assigned".into()));
    }
    Ok(map)
}

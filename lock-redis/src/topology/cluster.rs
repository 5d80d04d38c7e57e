//! Finds the primaries of a Cluster.
//!
//! The Cluster client of redis-rs 1.8 cannot do this for us, for three reasons:
//!
//! - While it refreshes its slot map, as it does after any `MOVED`, it sends no new request to any
//!   node. A refresh waits for every node, so one that hangs delays the healthy shards' renewals.
//! - If one command of a pipeline is redirected, it resends the whole pipeline, or with retries
//!   turned off drops the other commands' replies. One migrating slot would fail a shard's batch.
//! - It connects to every node, replicas included, even for a client that takes one lock.

use lock_core::store::{Moment, StoreError};
use redis::{Pipeline, Value};
use tokio::sync::mpsc;

use super::nodes::Nodes;
use super::slot_map::SlotMap;
use crate::connection::Role;
use crate::error::{more_specific, no_answer, parse, unexpected_reply};
use crate::keys::Slot;
use crate::settings::Address;

/// How many nodes are asked at once, so that a shard that hangs does not delay the answer.
const ASKED_AT_ONCE: usize = 3;

/// Takes the map of the first of `known` that gives one.
pub(super) async fn find_primaries(
    nodes: &Nodes,
    role: &Role,
    known: &[Address],
) -> Result<SlotMap, StoreError> {
    let (asked, question) = (Moment::now(), question());
    let (sender, mut answers) = mpsc::unbounded_channel();
    let mut failure = None;
    for group in known.chunks(ASKED_AT_ONCE) {
        group.iter().for_each(|address| nodes.ask(address, role, &question, &sender));
        for _ in group {
            let (address, replies) = answers.recv().await.ok_or_else(no_answer)?;
            match replies.and_then(|replies| read_map(&address, replies, asked)) {
                Ok(map) => return Ok(map),
                Err(error) => failure = Some(more_specific(failure, error)),
            }
        }
    }
    Err(failure.unwrap_or_else(no_answer))
}

pub(super) fn question() -> Pipeline {
    let mut question = redis::pipe();
    question.cmd("CLUSTER").arg("SLOTS");
    question
}

/// Reads `CLUSTER SLOTS`, which lists for each range its two ends, its primary and its replicas.
pub(super) fn read_map(
    from: &Address,
    mut replies: Vec<Value>,
    asked: Moment,
) -> Result<SlotMap, StoreError> {
    let address = |node: Value| {
        let mut fields = parse::<Vec<Value>>(node)?.into_iter();
        let host = parse::<Option<String>>(fields.next().ok_or_else(unexpected_reply)?)?;
        let port = parse(fields.next().ok_or_else(unexpected_reply)?)?;
        Ok(from.peer(&host.unwrap_or_default(), port))
    };
    let (mut ranges, mut peers) = (Vec::new(), Vec::new());
    for range in parse::<Vec<Vec<Value>>>(replies.pop().ok_or_else(unexpected_reply)?)? {
        let mut fields = range.into_iter();
        let mut slot = || parse::<Slot>(fields.next().ok_or_else(unexpected_reply)?);
        let (first, last) = (slot()?, slot()?);
        let nodes = fields.map(address).collect::<Result<Vec<_>, _>>()?;
        ranges.push((first, last, nodes.first().ok_or_else(unexpected_reply)?.clone()));
        peers.extend(nodes);
    }
    if ranges.is_empty() {
        return Err(StoreError::Unavailable("the Cluster has no slots assigned".into()));
    }
    Ok(SlotMap::new(ranges, peers, asked))
}

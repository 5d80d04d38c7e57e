//! Finds the primary that a majority of the sentinels name.
//!
//! An old primary may go on taking writes after a failover. So a lease counts from when the client
//! last asked the sentinels and a majority named that primary.
//!
//! This is safe because a new primary's pause starts only after a majority has named it to some
//! client, and any two majorities share a sentinel. A question that a majority answered with the
//! old primary was therefore sent before the pause began, and the lease ends before the pause does.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use lock_core::store::{Moment, StoreError};
use redis::Value;
use tokio::sync::mpsc;

use super::nodes::Nodes;
use super::slot_map::SlotMap;
use crate::connection::Role;
use crate::error::{more_specific, parse};
use crate::settings::{Address, Settings};

/// What one sentinel says.
struct Vote {
    /// The sentinel's id, so that it counts once even if the client knows it by two addresses.
    voter: String,
    primary: Address,
    peers: Vec<Address>,
}

/// Asks all the `known` sentinels, and those that they know.
///
/// `last_count` is how many sentinels there were last time. A sentinel that was reset knows no
/// peers and would be a majority by itself, so only a majority of `last_count` can lower it.
pub(super) async fn find_primary(
    nodes: &Nodes,
    settings: &Settings,
    mut known: Vec<Address>,
    last_count: &AtomicUsize,
) -> Result<SlotMap, StoreError> {
    let (asked, service) = (Moment::now(), &settings.service);
    let mut question = redis::pipe();
    question.cmd("SENTINEL").arg("MYID");
    question.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(service);
    question.cmd("SENTINEL").arg("SENTINELS").arg(service);
    let (sender, mut answers) = mpsc::unbounded_channel();
    let ask = |sentinel: &Address| nodes.ask(sentinel, &Role::Sentinel, &question, &sender);
    known.iter().for_each(ask);

    let (listed, remembered) = (settings.addresses.len(), last_count.load(Relaxed));
    let (mut count, mut answered, mut failure) = (listed, 0, None);
    let (mut members, mut votes) = (Vec::new(), HashMap::<String, Address>::new());
    while answered < known.len()
        && let Some((address, replies)) = answers.recv().await
    {
        answered += 1;
        let Vote { voter, primary, peers } = match replies.and_then(|it| read_vote(it, service)) {
            Ok(vote) => vote,
            Err(error) => {
                failure = Some(more_specific(failure, with_login_hint(error)));
                continue;
            }
        };
        votes.insert(voter, primary.clone());
        count = count.max(peers.len() + 1).max(votes.len());
        // The addresses that sentinels announce are used only if the URL leaves some out.
        let peers = if count > listed { peers } else { Vec::new() };
        for peer in &peers {
            if !known.contains(peer) {
                ask(peer);
                known.push(peer.clone());
            }
        }
        members.extend(peers.into_iter().chain([address]));
        let agreeing = votes.values().filter(|named| **named == primary).count();
        if agreeing > count.max(remembered) / 2 || !settings.is_strict() {
            last_count.store(count, Relaxed);
            return Ok(SlotMap::with_one_primary(primary, members, asked));
        }
    }
    Err(match failure {
        Some(error) if votes.is_empty() => error,
        failure => StoreError::Unavailable(format!(
            "no majority of the {} sentinels names one primary ({}); if some are gone for good, \
             run SENTINEL RESET on each of the others, and then restart the clients",
            count.max(remembered),
            failure.map_or("they disagree".into(), |error| error.to_string())
        )),
    })
}

fn with_login_hint(error: StoreError) -> StoreError {
    let StoreError::Denied(cause) = error else { return error };
    StoreError::Denied(format!(
        "a sentinel refused; sentinel_user and sentinel_password_file set its login ({cause})"
    ))
}

fn read_vote(replies: Vec<Value>, service: &str) -> Result<Vote, StoreError> {
    let mut replies = replies.into_iter();
    let mut next = || replies.next().unwrap_or(Value::Nil);
    let voter = parse(next())?;
    let (host, port) = parse::<Option<(String, u16)>>(next())?.ok_or_else(|| {
        StoreError::Unfit(format!(
            "the sentinels have no service {service:?}; check the URL's path"
        ))
    })?;
    let peer = |mut fields: HashMap<String, String>| {
        Some(Address::Tcp(fields.remove("ip")?, fields.get("port")?.parse().ok()?))
    };
    let peers = parse::<Vec<_>>(next())?.into_iter().filter_map(peer).collect();
    Ok(Vote { voter, primary: Address::Tcp(host, port), peers })
}

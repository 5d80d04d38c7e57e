//! Finds the primary that a majority of the sentinels name.
//!
//! A client first examines a new primary, and so starts its pause, once a majority names it. Any
//! two majorities share a sentinel. So a question that a majority answered with the old primary
//! was sent before that pause began, and a lease counted from then ends before the pause does.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use lock_core::store::{Moment, StoreError};
use redis::Value;
use tokio::sync::mpsc;

use super::{Map, Topology, worse};
use crate::error::parse;
use crate::settings::Address;

/// What one sentinel says.
struct Vote {
    /// It counts once, by however many addresses it is known.
    voter: String,
    primary: Address,
    peers: Vec<Address>,
}

impl Topology {
    pub(super) async fn ask_sentinels(&self, mut known: Vec<Address>) -> Result<Map, StoreError> {
        let (asked, service) = (Moment::now(), &self.settings.service);
        let mut question = redis::pipe();
        question.cmd("SENTINEL").arg("MYID");
        question.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(service);
        question.cmd("SENTINEL").arg("SENTINELS").arg(service);
        let (sender, mut answers) = mpsc::unbounded_channel();
        known.iter().for_each(|sentinel| self.ask(sentinel, &question, &sender));

        let listed = self.settings.addresses.len();
        // A sentinel that was reset knows no peers, and must not become a majority by that.
        let remembered = self.electorate.load(Relaxed);
        let (mut reported, mut answered, mut failure) = (listed, 0, None);
        let mut members = Vec::new();
        let mut votes = HashMap::<String, Address>::new();
        while answered < known.len()
            && let Some((address, replies)) = answers.recv().await
        {
            answered += 1;
            let Vote { voter, primary, peers } = match replies.and_then(|r| vote(r, service)) {
                Ok(vote) => vote,
                Err(error) => {
                    failure = worse(failure, error);
                    continue;
                }
            };
            votes.insert(voter, primary.clone());
            reported = reported.max(peers.len() + 1).max(votes.len());
            // The URL lists only some of them.
            let peers = if reported > listed { peers } else { Vec::new() };
            for peer in &peers {
                if !known.contains(peer) {
                    self.ask(peer, &question, &sender);
                    known.push(peer.clone());
                }
            }
            members.extend(peers.into_iter().chain([address]));
            let agreeing = votes.values().filter(|named| **named == primary).count();
            if agreeing > reported.max(remembered) / 2 || !self.needs_confirming() {
                self.electorate.store(reported, Relaxed);
                return Ok(Map::whole(primary, members, asked));
            }
        }
        let electorate = reported.max(remembered);
        Err(match failure {
            Some(error) if votes.is_empty() => error,
            failure => StoreError::Unavailable(format!(
                "no majority of the {electorate} sentinels names one primary ({})",
                failure.map_or("they disagree".into(), |error| error.to_string())
            )),
        })
    }
}

fn vote(replies: Vec<Value>, service: &str) -> Result<Vote, StoreError> {
    let mut replies = replies.into_iter();
    let mut next = || replies.next().unwrap_or(Value::Nil);
    let voter = parse(next()).map_err(|error| match error {
        StoreError::Denied(cause) => StoreError::Denied(format!(
            "a sentinel refused; sentinel_user and sentinel_password_file set its login ({cause})"
        )),
        error => error,
    })?;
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

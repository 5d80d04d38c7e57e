//! Which server is the primary for each slot.

mod cluster;
mod sentinel;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use lock_core::store::{Moment, StoreError};
use parking_lot::Mutex;
use redis::{Pipeline, Value};
use tokio::sync::mpsc;

use crate::error::silent;
use crate::keys::{SLOTS, Slot};
use crate::node::{Lane, Node};
use crate::settings::{Address, Kind, Settings};

/// A map is kept at least this long, so that an outage does not flood those who are asked.
const MIN_AGE: Duration = Duration::from_millis(50);

pub(crate) struct Topology {
    settings: Arc<Settings>,
    nodes: Mutex<HashMap<Address, Arc<Node>>>,
    map: Mutex<Option<Arc<Map>>>,
    /// Held while a new map is fetched, so that concurrent calls share it.
    fetching: tokio::sync::Mutex<()>,
    misrouted: Arc<AtomicBool>,
    /// How many sentinels there are. Only a majority of that many can lower it.
    electorate: AtomicUsize,
}

struct Map {
    /// The first slot and the primary of each range, by its last slot.
    ranges: BTreeMap<Slot, (Slot, Address)>,
    /// Whom to ask next time, besides the URL's hosts.
    peers: Vec<Address>,
    /// When the question was sent.
    asked: Moment,
}

/// The calls that go to one server.
pub(crate) struct Route<'a, T> {
    pub node: Arc<Node>,
    pub calls: Vec<&'a (Slot, T)>,
    /// Under Sentinel, a moment at which the server was still the primary.
    pub confirmed: Option<Moment>,
}

impl Map {
    fn whole(primary: Address, peers: Vec<Address>, asked: Moment) -> Self {
        Self { ranges: [(SLOTS - 1, (0, primary))].into(), peers, asked }
    }

    fn owner(&self, slot: Slot) -> Option<&Address> {
        let (_, (first, owner)) = self.ranges.range(slot..).next()?;
        (*first <= slot).then_some(owner)
    }

    fn owners(&self) -> impl Iterator<Item = &Address> {
        self.ranges.values().map(|(_, owner)| owner)
    }
}

impl Topology {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        let (nodes, map, fetching, misrouted, electorate) = Default::default();
        Self { settings, nodes, map, fetching, misrouted, electorate }
    }

    /// Groups calls by the server that has their slot.
    pub(crate) async fn routes<'a, T>(
        &self,
        all: &'a [(Slot, T)],
    ) -> Result<Vec<Route<'a, T>>, StoreError> {
        let map = self.map().await?;
        let mut calls = BTreeMap::<&Address, Vec<_>>::new();
        for call in all {
            // Any node can say what is wrong with a slot that has no owner.
            let owner = map.owner(call.0).or_else(|| map.owners().next()).ok_or_else(silent)?;
            calls.entry(owner).or_default().push(call);
        }
        let confirmed = self.needs_confirming().then_some(map.asked);
        let route = |(owner, calls)| Route { node: self.node(owner), calls, confirmed };
        Ok(calls.into_iter().map(route).collect())
    }

    /// Every primary, in an order that stays the same.
    pub(crate) async fn primaries(&self) -> Result<Vec<Arc<Node>>, StoreError> {
        let map = self.map().await?;
        let owners: BTreeSet<&Address> = map.owners().collect();
        Ok(owners.into_iter().map(|owner| self.node(owner)).collect())
    }

    /// Whether it was a primary when last heard of.
    pub(crate) fn is_primary(&self, address: &Address) -> bool {
        self.map.lock().as_ref().is_some_and(|map| map.owners().any(|owner| owner == address))
    }

    pub(crate) fn close(&self) {
        self.nodes.lock().clear();
    }

    pub(crate) fn node(&self, address: &Address) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        nodes.get(address).cloned().unwrap_or_else(|| {
            let node = Node::new(address.clone(), self.settings.clone(), self.misrouted.clone());
            nodes.entry(address.clone()).or_insert(Arc::new(node)).clone()
        })
    }

    /// Under Sentinel an old primary does not know that it was replaced, so its word is not enough.
    fn needs_confirming(&self) -> bool {
        self.settings.kind == Kind::Sentinel && self.settings.is_strict()
    }

    fn current(&self) -> Option<Arc<Map>> {
        let map = self.map.lock().clone()?;
        let max_age = match self.settings.kind {
            Kind::Single | Kind::Unix => return Some(map),
            _ if self.misrouted.load(Relaxed) => MIN_AGE,
            Kind::Sentinel => Duration::from_secs(1),
            Kind::Cluster => Duration::from_secs(60),
        };
        // Under Sentinel the map's age is taken off each lease.
        let share = self.settings.config.lease() / 10;
        let max_age = if self.needs_confirming() { max_age.min(share) } else { max_age };
        (Moment::now() < map.asked + max_age).then_some(map)
    }

    async fn map(&self) -> Result<Arc<Map>, StoreError> {
        match self.current() {
            Some(map) => Ok(map),
            None => Box::pin(self.fetch()).await,
        }
    }

    async fn fetch(&self) -> Result<Arc<Map>, StoreError> {
        let _fetching = self.fetching.lock().await;
        if let Some(map) = self.current() {
            return Ok(map);
        }
        let listed = &self.settings.addresses;
        let mut known = listed.clone();
        known.extend(self.map.lock().iter().flat_map(|map| map.peers.clone()));
        known.sort();
        known.dedup();
        let map = match self.settings.kind {
            Kind::Sentinel => self.ask_sentinels(known).await?,
            Kind::Cluster => self.ask_cluster(known).await?,
            Kind::Single | Kind::Unix => {
                Map::whole(known.pop().ok_or_else(silent)?, Vec::new(), Moment::now())
            }
        };
        self.misrouted.store(false, Relaxed);
        self.nodes.lock().retain(|address, _| {
            map.owners().chain(&map.peers).chain(listed).any(|kept| kept == address)
        });
        Ok(self.map.lock().insert(Arc::new(map)).clone())
    }

    /// Puts a question to a server. It runs on when the caller has heard enough from others, as
    /// dropping it would cost the slowest server its connection every time.
    fn ask(&self, whom: &Address, question: &Pipeline, answers: &mpsc::UnboundedSender<Answer>) {
        let (node, question, answers) = (self.node(whom), question.clone(), answers.clone());
        let patience = self.settings.config.request_timeout();
        tokio::spawn(async move {
            let replies =
                tokio::time::timeout(patience, node.send(Lane::Topology, &question)).await;
            let _ = answers.send((node.address.clone(), replies.unwrap_or_else(|_| Err(silent()))));
        });
    }
}

type Answer = (Address, Result<Vec<Value>, StoreError>);

/// Of two failures, the one that says more. A refusal says more than an outage.
fn worse(first: Option<StoreError>, second: StoreError) -> Option<StoreError> {
    first.filter(|first| !matches!(first, StoreError::Unavailable(_))).or(Some(second))
}

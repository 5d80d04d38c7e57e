//! Knows which server is the primary for each slot, and asks again when that may have changed.

mod cluster;
mod nodes;
mod sentinel;
mod slot_map;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use lock_core::store::{Moment, StoreError, Wake};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use self::nodes::Nodes;
use self::slot_map::SlotMap;
use crate::connection::{Connection, Role};
use crate::error::no_answer;
use crate::keys::Slot;
use crate::node::Node;
use crate::settings::{Address, Kind, Settings};
use crate::shared_attempt::SharedAttempt;

/// A map is kept at least this long, so that an outage does not flood the nodes with questions.
const MIN_MAP_AGE: Duration = Duration::from_millis(50);

pub(crate) struct Topology {
    settings: Arc<Settings>,
    server_role: Role,
    nodes: Nodes,
    map: Mutex<Option<Arc<SlotMap>>>,
    search: SharedAttempt<Arc<SlotMap>>,
    /// How many sentinels there were at the last search.
    sentinel_count: AtomicUsize,
}

/// The primary of one shard.
pub(crate) struct Primary {
    pub node: Arc<Node>,
    /// Under Sentinel, a moment at which this server was still the primary.
    pub confirmed: Option<Moment>,
    map: Arc<SlotMap>,
    shard: usize,
}

impl Primary {
    pub(crate) fn record_slots(&self) -> Vec<Slot> {
        self.map.record_slots(self.shard)
    }

    pub(crate) fn slots_digest(&self) -> String {
        self.map.digest(self.shard)
    }

    /// The digest of the slots that the node with `slot` says that it has, asked on its `connection`.
    pub(crate) async fn current_slots_digest(
        &self,
        connection: &Connection,
        slot: Slot,
    ) -> Result<Option<String>, StoreError> {
        let replies = connection.send(&cluster::question()).await?;
        let map = cluster::read_map(&self.node.address, replies, Moment::now())?;
        let digest = map.shard(slot).map(|shard| map.digest(shard));
        if digest != Some(self.slots_digest()) {
            connection.note_outdated_map();
        }
        Ok(digest)
    }

    pub(crate) fn is_only_shard(&self) -> bool {
        self.map.primaries.len() == 1
    }
}

impl Topology {
    pub(crate) fn new(settings: Arc<Settings>, wakes: UnboundedSender<Wake>) -> Self {
        let only_server = settings
            .addresses
            .first()
            .filter(|_| matches!(settings.kind, Kind::Single | Kind::Unix));
        let map =
            only_server.map(|it| SlotMap::with_one_primary(it.clone(), Vec::new(), Moment::now()));
        Self {
            server_role: Role::Server(wakes),
            nodes: Nodes::new(settings.clone()),
            map: Mutex::new(map.map(Arc::new)),
            search: SharedAttempt::new(&settings.config),
            sentinel_count: AtomicUsize::new(0),
            settings,
        }
    }

    /// The shard that has `name` on the latest map, or 0 if that is not known.
    pub(crate) fn known_shard(&self, name: &str) -> usize {
        if self.settings.kind != Kind::Cluster {
            return 0;
        }
        let slot = self.settings.keys.slot(name);
        self.map.lock().as_ref().and_then(|map| map.shard(slot)).unwrap_or(0)
    }

    /// Groups items by the primary that has their slot.
    pub(crate) async fn route<'a, T>(
        &self,
        items: &'a [(Slot, T)],
    ) -> Result<Vec<(Primary, Vec<&'a (Slot, T)>)>, StoreError> {
        self.route_by(|map| {
            let mut shards = BTreeMap::<usize, Vec<_>>::new();
            for item in items {
                // If a slot has no owner, any node can say what is wrong.
                shards.entry(map.shard(item.0).unwrap_or(0)).or_default().push(item);
            }
            shards
        })
        .await
    }

    /// Every primary, in the order of their slots.
    pub(crate) async fn primaries(&self) -> Result<Vec<Primary>, StoreError> {
        let all = self.route_by(|map| (0..map.primaries.len()).map(|shard| (shard, ())).collect());
        Ok(all.await?.into_iter().map(|(primary, ())| primary).collect())
    }

    pub(crate) fn server(&self, address: &Address) -> Arc<Node> {
        self.nodes.get(address, &self.server_role)
    }

    pub(crate) fn close(&self) {
        self.nodes.close();
    }

    /// The primaries of the shards that `choose` picks from the map.
    ///
    /// Only trouble with one of these makes the call wait for a new map. So a shard that is down
    /// delays no call to another.
    async fn route_by<T>(
        &self,
        choose: impl Fn(&SlotMap) -> BTreeMap<usize, T>,
    ) -> Result<Vec<(Primary, T)>, StoreError> {
        let routes = |map: Arc<SlotMap>| -> Result<Vec<_>, StoreError> {
            let route = |(shard, chosen)| Ok((self.primary(&map, shard)?, chosen));
            choose(&map).into_iter().map(route).collect()
        };
        let known = self.map.lock().clone().map(routes).transpose()?;
        match known.filter(|known| known.iter().all(|(primary, _)| self.is_current(primary))) {
            Some(known) => Ok(known),
            None => routes(self.search.run(self.find_primaries()).await?),
        }
    }

    fn primary(&self, map: &Arc<SlotMap>, shard: usize) -> Result<Primary, StoreError> {
        let node = self.server(map.primaries.get(shard).ok_or_else(no_answer)?);
        // Under Sentinel an old primary does not know that it was replaced, so only the sentinels
        // can confirm it.
        let needs_confirming = self.settings.kind == Kind::Sentinel && self.settings.is_strict();
        Ok(Primary {
            node,
            confirmed: needs_confirming.then_some(map.asked),
            map: map.clone(),
            shard,
        })
    }

    /// Whether the client may use this primary without asking for a new map.
    fn is_current(&self, Primary { node, confirmed, map, .. }: &Primary) -> bool {
        let mut max_age = match self.settings.kind {
            Kind::Single | Kind::Unix => return true,
            _ if node.may_have_been_replaced(map.asked) => MIN_MAP_AGE,
            Kind::Sentinel => Duration::from_secs(1),
            Kind::Cluster => Duration::from_secs(60),
        };
        if confirmed.is_some() {
            // The map's age is taken off each lease, so it must stay a small part of one.
            max_age = max_age.min(self.settings.config.lease() / 10);
        }
        Moment::now() < map.asked + max_age
    }

    async fn find_primaries(&self) -> Result<Arc<SlotMap>, StoreError> {
        let (settings, previous) = (&*self.settings, self.map.lock().clone());
        let mut known = settings.addresses.clone();
        known.extend(previous.iter().flat_map(|map| map.peers.clone()));
        known.sort();
        known.dedup();
        let map = if settings.kind == Kind::Sentinel {
            sentinel::find_primary(&self.nodes, settings, known, &self.sentinel_count).await?
        } else {
            // A node that is cut off has an old map, so the order must vary. The primaries come
            // first, since the client is likely to be connected to them.
            fastrand::shuffle(&mut known);
            known.sort_by_key(|node| !previous.iter().any(|map| map.primaries.contains(node)));
            cluster::find_primaries(&self.nodes, &self.server_role, &known).await?
        };
        let in_use = [&map.primaries, &map.peers, &settings.addresses];
        self.nodes.retain(|address| in_use.iter().any(|list| list.contains(address)));
        Ok(self.map.lock().insert(Arc::new(map)).clone())
    }
}

//! Which primary has each slot. Outside a Cluster, one primary has them all.

use std::collections::BTreeMap;

use lock_core::store::Moment;

use crate::keys::{SLOTS, Slot};
use crate::settings::Address;

pub(super) struct SlotMap {
    /// The primaries, in the order of their first slots. A shard is a position in this list.
    pub primaries: Vec<Address>,
    /// The first slot and the shard of each range of slots, by the range's last slot.
    ranges: BTreeMap<Slot, (Slot, usize)>,
    /// The sentinels or Cluster nodes to ask for the next map, besides the URL's hosts.
    pub peers: Vec<Address>,
    /// When the client asked for this map.
    pub asked: Moment,
}

impl SlotMap {
    /// Each range is its first slot, its last slot and its primary.
    pub(super) fn new(
        mut ranges: Vec<(Slot, Slot, Address)>,
        peers: Vec<Address>,
        asked: Moment,
    ) -> Self {
        let mut map = Self { primaries: Vec::new(), ranges: BTreeMap::new(), peers, asked };
        ranges.sort();
        for (first, last, primary) in ranges {
            let shard = map.primaries.iter().position(|known| *known == primary);
            map.ranges.insert(last, (first, shard.unwrap_or(map.primaries.len())));
            map.primaries.extend(shard.is_none().then_some(primary));
        }
        map
    }

    pub(super) fn with_one_primary(primary: Address, peers: Vec<Address>, asked: Moment) -> Self {
        Self::new(vec![(0, SLOTS - 1, primary)], peers, asked)
    }

    pub(super) fn shard(&self, slot: Slot) -> Option<usize> {
        let (_, &(first, shard)) = self.ranges.range(slot..).next()?;
        (first <= slot).then_some(shard)
    }

    /// The slots that may hold a shard's epoch record, best first. Outside a Cluster that is slot 0.
    ///
    /// All clients must choose the same slots. Resharding moves runs of neighbouring slots, so the
    /// candidates are far apart, and it seldom changes the choice.
    pub(super) fn record_slots(&self, shard: usize) -> Vec<Slot> {
        const STRIDE: Slot = 10_125;
        let scattered = (0..SLOTS).map(|step| step.wrapping_mul(STRIDE) % SLOTS);
        scattered.filter(|&slot| self.shard(slot) == Some(shard)).take(3).collect()
    }

    /// A short text that changes whenever the shard gains or loses a slot.
    pub(super) fn digest(&self, shard: usize) -> String {
        let own = self.ranges.iter().filter(|(_, (_, owner))| *owner == shard);
        let ranges: String = own.map(|(last, (first, _))| format!("{first}-{last},")).collect();
        sha1_smol::Sha1::from(ranges).digest().to_string()
    }
}

//! The names of keys and channels, and their slots in Cluster.
//!
//! Everything but the lock key starts with `fencelock:`, so no lock's name can collide with it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

/// A Cluster hash slot. Outside Cluster every key counts as being in slot 0.
pub(crate) type Slot = u16;

pub(crate) const SLOTS: Slot = 16384;

pub(crate) struct Keys {
    /// What lock keys start with.
    locks: String,
    /// What all other keys, and the channels, start with.
    internal: String,
    cluster: bool,
}

impl Keys {
    pub(crate) fn new(prefix: &str, cluster: bool) -> Self {
        let colon = if prefix.is_empty() { "" } else { ":" };
        let (locks, internal) =
            (format!("{prefix}{colon}lock:"), format!("{prefix}{colon}fencelock:"));
        Self { locks, internal, cluster }
    }

    pub(crate) fn lock(&self, name: &str) -> String {
        [self.locks.as_str(), name].concat()
    }

    /// `slot` is that of the name's lock key.
    pub(crate) fn queue(&self, slot: Slot, name: &str) -> String {
        [&self.internal, self.tag(slot), "queue:", name].concat()
    }

    pub(crate) fn stamp(&self, slot: Slot, name: &str) -> String {
        [&self.internal, self.tag(slot), "stamp:", name].concat()
    }

    pub(crate) fn last_token(&self, slot: Slot) -> String {
        [&self.internal, self.tag(slot), "ticket"].concat()
    }

    /// The hash that `lua/common.lua` describes.
    pub(crate) fn ledger(&self, slot: Slot) -> String {
        [&self.internal, self.tag(slot), "ledger"].concat()
    }

    /// The hash with a Cluster node's epoch record.
    pub(crate) fn node_record(&self, slot: Slot) -> String {
        [&self.internal, self.tag(slot), "node"].concat()
    }

    /// The keys of `lua/server_check.lua`.
    pub(crate) fn for_server_check(&self, slot: Slot) -> [String; 3] {
        let record = if self.cluster { self.node_record(slot) } else { self.ledger(slot) };
        [record, [&self.internal, self.tag(slot), "probe"].concat(), self.lock(self.tag(slot))]
    }

    pub(crate) fn channel(&self, client: &str) -> String {
        [self.internal.as_str(), "wake:", client].concat()
    }

    /// The name that a lock key stands for.
    pub(crate) fn name<'a>(&self, key: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(key).ok()?.strip_prefix(&self.locks).filter(|name| !name.is_empty())
    }

    /// The `SCAN` pattern for the lock keys of the names that start with `prefix`.
    pub(crate) fn pattern(&self, prefix: &str) -> String {
        format!("{}{}*", self.locks, escape_pattern(prefix))
    }

    /// The name that a stamp's key stands for.
    pub(crate) fn stamp_name<'a>(&self, key: &'a [u8]) -> Option<&'a str> {
        let rest = str::from_utf8(key).ok()?.strip_prefix(&self.internal)?;
        let untagged = if self.cluster { rest.split_once("}:")?.1 } else { rest };
        untagged.strip_prefix("stamp:")
    }

    /// A `SCAN` pattern for the stamps of the names that start with `prefix`. In a Cluster it can
    /// match other keys too.
    pub(crate) fn stamp_pattern(&self, prefix: &str) -> String {
        let any_tag = if self.cluster { "{*}:" } else { "" };
        format!("{}{any_tag}stamp:{}*", self.internal, escape_pattern(prefix))
    }

    /// The ACL rules that cover every key and channel.
    pub(crate) fn acl(&self) -> String {
        format!("~{0}* ~{1}* &{1}*", self.locks, self.internal)
    }

    pub(crate) fn slot(&self, name: &str) -> Slot {
        if self.cluster { slot(&self.lock(name)) } else { 0 }
    }

    /// Groups items by the slot of their name, and keeps their order within each group.
    pub(crate) fn by_slot<'a, T>(
        &self,
        items: impl IntoIterator<Item = (&'a str, T)>,
    ) -> Vec<(Slot, Vec<T>)> {
        if !self.cluster {
            return vec![(0, items.into_iter().map(|(_, item)| item).collect())];
        }
        let mut groups = BTreeMap::<Slot, Vec<T>>::new();
        for (name, item) in items {
            groups.entry(self.slot(name)).or_default().push(item);
        }
        groups.into_iter().collect()
    }

    /// A hash tag, such as `{42}:`, that puts a key in `slot`.
    ///
    /// A script can only use keys of one slot. The lock key itself cannot be the tag, because a
    /// name may contain `}`.
    fn tag(&self, slot: Slot) -> &'static str {
        static TAGS: LazyLock<Vec<String>> = LazyLock::new(smallest_tags);
        if self.cluster { TAGS.get(usize::from(slot)).map_or("", String::as_str) } else { "" }
    }
}

fn escape_pattern(text: &str) -> String {
    text.chars().flat_map(|c| r"\*?[]".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// For each slot, the smallest number that hashes to it.
fn smallest_tags() -> Vec<String> {
    const LARGEST: u32 = 109_757;
    let mut tags = vec![String::new(); SLOTS.into()];
    for number in (0..=LARGEST).map(|number| number.to_string()) {
        if let Some(tag) = tags.get_mut(usize::from(hash(&number))).filter(|tag| tag.is_empty()) {
            *tag = format!("{{{number}}}:");
        }
    }
    tags
}

fn slot(key: &str) -> Slot {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    hash(tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty()).unwrap_or(key))
}

fn hash(text: &str) -> Slot {
    crc16::State::<crc16::XMODEM>::calculate(text.as_bytes()) % SLOTS
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use redis::cluster_routing::Slot as DriverSlot;

    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        let keys = Keys::new("", true);
        assert!((0..SLOTS).all(|wanted| slot(&keys.last_token(wanted)) == wanted));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_queue_shares_the_slot_of_its_lock(prefix in "[a-c]{0,2}", name in "[{}a:é]{1,8}") {
            let keys = Keys::new(&prefix, true);
            let queue = keys.queue(keys.slot(&name), &name);
            let lock = keys.lock(&name);
            prop_assert_eq!(DriverSlot::for_key(queue), DriverSlot::for_key(lock));
        }
    }
}

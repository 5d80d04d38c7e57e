//! A map through which the tasks of one process share a value for as long as they use it.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// A map whose values last only while someone uses them.
pub(crate) struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K, V> fmt::Debug for WeakMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakMap").finish_non_exhaustive()
    }
}

impl<K: Hash + Eq, V> WeakMap<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<Arc<V>> {
        self.map().get(key)?.upgrade()
    }

    pub(crate) fn insert(&self, key: K, value: &Arc<V>) {
        self.map().insert(key, Arc::downgrade(value));
    }

    /// The key's value, or a new one if there is none that is `usable`.
    pub(crate) fn get_or_insert(&self, key: K, usable: impl FnOnce(&V) -> bool) -> Arc<V>
    where
        V: Default,
    {
        let mut map = self.map();
        let slot = map.entry(key).or_default();
        let value = slot.upgrade().filter(|value| usable(value)).unwrap_or_default();
        *slot = Arc::downgrade(&value);
        value
    }

    /// Locks the map. Dead entries are removed whenever it is full, so its size stays within a few
    /// times the most entries that were ever in use at once.
    fn map(&self) -> MutexGuard<'_, HashMap<K, Weak<V>>> {
        let mut map = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if map.len() == map.capacity() {
            map.retain(|_, value| value.strong_count() > 0);
            let live = map.len();
            map.reserve(live + 1);
        }
        map
    }
}

//! Lets the tasks of one process meet on a name.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// A map whose values last only while someone uses them.
pub(crate) struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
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
    pub(crate) fn join(&self, key: K, usable: impl FnOnce(&V) -> bool) -> Arc<V>
    where
        V: Default,
    {
        let mut map = self.map();
        let slot = map.entry(key).or_default();
        let value = slot.upgrade().filter(|value| usable(value)).unwrap_or_default();
        *slot = Arc::downgrade(&value);
        value
    }

    /// Dead entries go whenever the map is full, so it stays within a few times its most in use.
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

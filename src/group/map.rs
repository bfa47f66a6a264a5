//! The map for keys that clients choose.

use std::borrow::Borrow;
use std::hash::Hash;

/// Its hash is keyed, and it iterates in insertion order, so outputs depend on inputs alone.
pub type Map<K, V> = hashlink::LinkedHashMap<K, V>;

/// What an entry costs beside its key and value: links, table slots and allocator slack.
pub const ENTRY_BYTES: usize = 64;

/// Removes an entry. A sparse map is shrunk, because its spare nodes are charged to nobody.
pub fn take<K, Q, V>(map: &mut Map<K, V>, key: &Q) -> Option<V>
where
    K: Borrow<Q> + Eq + Hash,
    Q: Eq + Hash + ?Sized,
{
    let value = map.remove(key)?;
    if map.capacity() > 4 * map.len() {
        map.shrink_to_fit();
    }
    Some(value)
}

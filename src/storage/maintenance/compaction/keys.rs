//! The newest offset of each key, in a fixed amount of memory however long the keys are.

use rustc_hash::{FxBuildHasher, FxHashMap};
use siphasher::sip128::SipHasher13;

use crate::record::{Offset, Record};

/// A hash, an offset and the table's control byte.
const ENTRY_BYTES: usize = 25;

/// What Kafka's cleaner calls the offset map.
pub struct KeyMap {
    /// Keyed by a secret, so that no client can make two keys collide and lose one.
    hasher: SipHasher13,
    offsets: FxHashMap<(u64, u64), Offset>,
    capacity: usize,
    end: Offset,
}

impl KeyMap {
    /// An empty map for at most so many records below `end`.
    pub fn new(end: Offset, records: usize, limit_bytes: usize, salt: (u64, u64)) -> Self {
        let buckets = 1 << (limit_bytes / ENTRY_BYTES).max(8).ilog2();
        let capacity = records.min(buckets / 8 * 7);
        let offsets = FxHashMap::with_capacity_and_hasher(capacity, FxBuildHasher);
        Self { hasher: SipHasher13::new_with_keys(salt.0, salt.1), offsets, capacity, end }
    }

    /// The map covers the dirty records below this offset.
    pub fn end(&self) -> Offset {
        self.end
    }

    /// False if the map is full, which makes this record its end.
    pub fn insert(&mut self, record: &Record<'_>) -> bool {
        let Some(key) = record.key else { return true };
        let hash = self.hasher.hash(key).as_u64();
        if let Some(offset) = self.offsets.get_mut(&hash) {
            *offset = record.offset;
        } else if self.offsets.len() < self.capacity {
            self.offsets.insert(hash, record.offset);
        } else {
            self.end = record.offset;
            return false;
        }
        true
    }

    /// Whether a later record has the same key. As in Kafka, a record with no key, from before
    /// the topic was compacted, counts as superseded.
    pub fn supersedes(&self, record: &Record<'_>) -> bool {
        let Some(key) = record.key else { return true };
        self.offsets
            .get(&self.hasher.hash(key).as_u64())
            .is_some_and(|newest| *newest > record.offset)
    }
}

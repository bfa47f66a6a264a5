//! The chunks that have come from the object store, within a bound.
//!
//! A chunk is safe from eviction for a moment after it arrives or is read in part. Otherwise many
//! partitions could evict each other's chunks unread, and none would get anywhere.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use hashlink::LinkedHashSet;
use rustc_hash::FxBuildHasher;

use crate::io::sync::{Budget, Permit};
use crate::partition::Aborted;
use crate::storage::LogId;

const GRACE: Duration = Duration::from_secs(1);

/// A partition, how often its remote log has been emptied, and an offset.
pub type Place = (LogId, u32, i64);

/// A chunk's verified batches.
pub struct Loaded {
    pub bytes: Bytes,
    pub aborted: Vec<Aborted>,
}

struct Entry {
    start: i64,
    /// `None` while it is on its way.
    loaded: Option<Rc<Loaded>>,
    safe_until: Duration,
    was_read: bool,
    _memory: Permit,
}

/// What the cache has at an offset.
pub enum Lookup {
    Absent,
    Loading,
    Ready { end: i64, loaded: Rc<Loaded>, is_first_read: bool },
}

/// Chunks by their ends.
pub struct ChunkCache {
    memory: Rc<Budget>,
    limit_bytes: usize,
    entries: BTreeMap<Place, Entry>,
    /// Those that have arrived, the next to be evicted first.
    order: LinkedHashSet<Place, FxBuildHasher>,
}

impl ChunkCache {
    pub fn new(memory: Rc<Budget>, limit_bytes: usize) -> Self {
        Self { memory, limit_bytes, entries: BTreeMap::new(), order: LinkedHashSet::default() }
    }

    /// The end of the chunk that has an offset, whether or not it has arrived.
    pub fn end_at(&self, (log, resets, offset): Place) -> Option<i64> {
        let (key, entry) =
            self.entries.range((log, resets, offset + 1)..=(log, resets, i64::MAX)).next()?;
        (entry.start <= offset).then_some(key.2)
    }

    pub fn read(&mut self, place: Place, now: Duration) -> Lookup {
        let Some(end) = self.end_at(place) else { return Lookup::Absent };
        let entry = self.entries.get_mut(&(place.0, place.1, end)).expect("it was just found");
        let Some(loaded) = entry.loaded.clone() else { return Lookup::Loading };
        let is_first_read = !std::mem::replace(&mut entry.was_read, true);
        entry.safe_until = now + GRACE;
        self.order.to_back(&(place.0, place.1, end));
        Lookup::Ready { end, loaded, is_first_read }
    }

    /// A reader has got to the end of the chunk that ends here, so that goes first.
    pub fn release(&mut self, end: Place) {
        self.entries.get_mut(&end).into_iter().for_each(|entry| entry.safe_until = Duration::ZERO);
        self.order.to_front(&end);
    }

    /// Makes room for a chunk that is to be read, unless all that is here is still wanted. One that is
    /// larger than the cache gets it alone.
    pub fn admit(
        &mut self,
        (log, resets, _): Place,
        offsets: &Range<i64>,
        bytes: usize,
        now: Duration,
    ) -> bool {
        while self.memory.used() + bytes > self.limit_bytes && !self.entries.is_empty() {
            match self.order.front().filter(|key| self.entries[key].safe_until <= now) {
                Some(&key) => self.remove(key),
                None => return false,
            }
        }
        let (start, _memory) = (offsets.start, self.memory.take(bytes));
        let entry = Entry { start, loaded: None, safe_until: now, was_read: false, _memory };
        self.entries.insert((log, resets, offsets.end), entry);
        true
    }

    pub fn fill(&mut self, end: Place, loaded: Loaded, now: Duration) {
        if let Some(entry) = self.entries.get_mut(&end) {
            (entry.loaded, entry.safe_until) = (Some(Rc::new(loaded)), now + GRACE);
            self.order.insert(end);
        }
    }

    pub fn remove(&mut self, end: Place) {
        self.entries.remove(&end);
        self.order.remove(&end);
    }
}

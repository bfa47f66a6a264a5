//! Bloom filters of the ids in the newest files.
//!
//! Each core hands out ids from a block of its own, so a new id may be within a recent file's range.
//! Filters are in memory alone: a file without one is searched.

use hashlink::LinkedHashMap;
use rustc_hash::FxBuildHasher;
use twox_hash::XxHash32;

/// With these, one id in about 300 that a file lacks passes its filter.
const BITS_PER_ID: usize = 12;
const PROBES: u64 = 7;
/// What a filter takes beyond its bits.
const OVERHEAD_BYTES: usize = 80;

/// Says of most ids that one file does not have them.
pub struct Filter(Box<[u8]>);

impl Filter {
    fn probes(&self, id: i64) -> impl Iterator<Item = (usize, u8)> + use<> {
        let [first, step] =
            [0, 1].map(|seed| u64::from(XxHash32::oneshot(seed, &id.to_le_bytes())));
        let bits = self.0.len() as u64 * 8;
        let bit = move |probe| (first + probe * step) % bits;
        (0..PROBES).map(bit).map(|bit| (bit as usize / 8, 1 << (bit % 8)))
    }

    /// Adds an id that the file has.
    pub fn insert(&mut self, id: i64) {
        self.probes(id).for_each(|(byte, mask)| self.0[byte] |= mask);
    }

    fn bytes(&self) -> usize {
        self.0.len() + OVERHEAD_BYTES
    }
}

/// By the number of their file. The oldest make way.
pub struct Filters {
    filters: LinkedHashMap<i64, Filter, FxBuildHasher>,
    bytes: usize,
    limit_bytes: usize,
}

impl Filters {
    /// It keeps at most `limit_bytes` of filters.
    pub fn new(limit_bytes: usize) -> Self {
        Self { filters: LinkedHashMap::default(), bytes: 0, limit_bytes }
    }

    /// An empty filter, unless one for so many ids would crowd out the others.
    pub fn make(&self, ids: usize) -> Option<Filter> {
        let bytes = (ids * BITS_PER_ID).div_ceil(8).max(8);
        (bytes <= self.limit_bytes / 2).then(|| Filter(vec![0; bytes].into()))
    }

    /// Keeps the filter of a file, and drops the oldest if they pass the limit.
    pub fn insert(&mut self, number: i64, filter: Filter) {
        self.bytes += filter.bytes();
        self.filters.insert(number, filter);
        while self.bytes > self.limit_bytes
            && let Some((_, oldest)) = self.filters.pop_front()
        {
            self.bytes -= oldest.bytes();
        }
    }

    /// Forgets the filter of a file.
    pub fn remove(&mut self, number: i64) {
        self.bytes -= self.filters.remove(&number).map_or(0, |filter| filter.bytes());
    }

    /// False only if the file is sure not to have the id.
    pub fn may_have(&self, number: i64, id: i64) -> bool {
        let passes = |it: &Filter| it.probes(id).all(|(byte, mask)| it.0[byte] & mask != 0);
        self.filters.get(&number).is_none_or(passes)
    }
}

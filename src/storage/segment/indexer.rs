//! Chooses the entries of a segment's two indexes as its batches go by.

use bytes::BufMut;

use crate::record::{BatchHeader, Offset};
use crate::storage::log::{Peak, Segment};

/// An offset entry is a batch's last offset, less the segment's base, and its position.
pub const OFFSET_ENTRY_BYTES: usize = 8;
/// A time entry is a timestamp that no earlier batch reaches, and its batch's last offset.
pub const TIME_ENTRY_BYTES: usize = 12;

/// The index entries of one segment that have been chosen and not yet written.
pub struct Indexer {
    /// The position of the newest entry, and of the newest that went to a file.
    indexed: u32,
    flushed: u32,
    peak: Peak,
    peak_indexed: bool,
    /// Entries that are not in the files yet, as they will be written.
    offsets: Vec<u8>,
    times: Vec<u8>,
}

impl Indexer {
    /// Goes on with a segment that has some batches, or starts a new one.
    pub fn resume(segment: Option<&Segment>) -> Self {
        let peak = segment.map_or(Peak::NONE, |segment| segment.peak);
        let (offsets, times) = (Vec::new(), Vec::new());
        Self { indexed: 0, flushed: 0, peak, peak_indexed: true, offsets, times }
    }

    /// Notes the batch at `position`, and gives it entries if the last are far enough behind.
    pub fn observe(
        &mut self,
        base: Offset,
        position: u32,
        batch: &BatchHeader,
        interval_bytes: u64,
    ) {
        self.peak_indexed &= batch.max_timestamp <= self.peak.timestamp;
        self.peak.observe(batch);
        if u64::from(position.saturating_sub(self.indexed)) > interval_bytes {
            self.indexed = position;
            self.offsets.put_u32((batch.last_offset() - base) as u32);
            self.offsets.put_u32(position);
            if !std::mem::replace(&mut self.peak_indexed, true) {
                self.put_time(base, self.peak);
            }
        }
    }

    fn put_time(&mut self, base: Offset, peak: Peak) {
        self.times.put_i64(peak.timestamp);
        self.times.put_u32((peak.offset - base) as u32);
    }

    /// Kafka takes a closed segment's largest timestamp from its last time entry.
    pub fn close(&mut self, segment: &Segment) {
        if segment.peak.timestamp >= 0
            && !self.times.ends_with(&((segment.peak.offset - segment.base) as u32).to_be_bytes())
        {
            self.put_time(segment.base, segment.peak);
        }
    }

    /// How many bytes of the segment have gone by since entries last went to a file.
    pub fn unflushed_bytes(&self) -> u32 {
        self.indexed - self.flushed
    }

    /// The entries that are not in the files yet, offsets first.
    pub fn waiting(&self) -> [&[u8]; 2] {
        [&self.offsets, &self.times]
    }

    /// The entries for the files, offsets first.
    pub fn take(&mut self) -> [Vec<u8>; 2] {
        self.flushed = self.indexed;
        [std::mem::take(&mut self.offsets), std::mem::take(&mut self.times)]
    }

    /// Forgets the waiting entries, which leaves the indexes sparser and no less true.
    pub fn discard(&mut self) {
        (self.offsets, self.times) = (Vec::new(), Vec::new());
    }
}

//! What a log's state says of each of its segments.

use crate::record::{BatchHeader, Offset};

/// The largest timestamp of some batches, and the last offset of the first batch that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peak {
    /// The timestamp.
    pub timestamp: i64,
    /// The offset.
    pub offset: Offset,
}

impl Peak {
    /// That of no batches.
    pub const NONE: Self = Self { timestamp: -1, offset: Offset(-1) };

    /// Takes one more batch into account.
    pub fn observe(&mut self, batch: &BatchHeader) {
        if batch.max_timestamp > self.timestamp {
            *self = Self { timestamp: batch.max_timestamp, offset: batch.last_offset() };
        }
    }
}

/// One segment, whether or not its batches have reached its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Its first offset, which names its files.
    pub base: Offset,
    /// Its length once every batch is in the file. The file itself may be longer.
    pub size: u32,
    /// How much of it is in the file.
    pub written: u32,
    /// Its largest timestamp.
    pub peak: Peak,
    /// The time of its first batch, or of that batch's arrival if it has none.
    pub first_ms: i64,
    /// When its last batch arrived.
    pub appended_ms: i64,
    /// When compaction can next drop a tombstone from it.
    pub tombstones_due_ms: Option<i64>,
    /// Where rot was found. Nothing from there on is served.
    pub damaged_from: Option<u32>,
}

impl Segment {
    /// A segment that has no batch yet.
    pub fn empty(base: Offset, first_ms: i64) -> Self {
        Self {
            base,
            size: 0,
            written: 0,
            peak: Peak::NONE,
            first_ms,
            appended_ms: first_ms,
            tombstones_due_ms: None,
            damaged_from: None,
        }
    }

    /// The time by which it expires.
    pub fn newest_ms(&self) -> i64 {
        if self.peak.timestamp >= 0 { self.peak.timestamp } else { self.appended_ms }
    }
}

/// What a segment's `.txnindex` must start with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortFile {
    /// The first offset of the segment.
    pub base: Offset,
    /// How many aborted transactions it lists.
    pub entries: u32,
    /// `None` if a cut has made the file wrong.
    pub crc: Option<u32>,
    /// The entries follow from the batches of `first..=last`, and the last is a marker.
    pub first: Offset,
    /// The offset of that marker.
    pub last: Offset,
}

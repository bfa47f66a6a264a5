//! A log's producers as of an offset, for a replica or a remote segment that lacks what is before it.

use bytes::{Bytes, BytesMut};

use crate::partition::{Producer, Producers};
use crate::record::Offset;
use crate::storage::format::stored::Stored;

/// A retry comes within minutes, so only those that wrote last matter.
pub const SNAPSHOT_PRODUCERS_MAX: usize = 4096;

/// Of `all`, those whose recent batches are before `end`, as a checkpoint has them.
pub fn encode(mut all: Vec<Producer>, end: Offset) -> Bytes {
    all.retain_mut(|producer| {
        producer.cut(end);
        !producer.batches.is_empty()
    });
    all.sort_by_key(|producer| std::cmp::Reverse(producer.active_ms));
    all.truncate(SNAPSHOT_PRODUCERS_MAX);
    all.sort_by_key(|producer| producer.id);
    let mut bytes = BytesMut::new();
    Producers::new(all, Vec::new()).put(&mut bytes);
    bytes.freeze()
}

/// `None` if it has none, or is malformed.
pub fn decode(mut bytes: &[u8]) -> Option<Producers> {
    <Producers as Stored>::get(&mut bytes).filter(|it| {
        !it.entries().is_empty()
            && it.files().is_empty()
            && it.entries().is_sorted_by(|a, b| a.id < b.id)
    })
}

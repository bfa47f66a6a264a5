//! Which producers leave memory, and which files are merged.

use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::partition::{Epochs, Producer, ProducerFile};
use crate::record::Offset;
use crate::storage::log::LogState;

/// The most producers that go from memory into one file.
pub const EVICTED_MAX: usize = 8192;
const FILES_PER_MERGE: usize = 4;
/// With more files than this, some are merged however uneven they are.
const FILES_MAX: usize = 24;
const MERGED_ENTRIES_MAX: u64 = 1 << 21;

/// The `count` longest silent that have no transaction open and no batch from `below` on, by id.
pub fn victims(state: &LogState, count: usize, below: Offset) -> Vec<Producer> {
    let open: FxHashSet<_> = state.transactions.open.iter().map(|it| it.producer_id).collect();
    let may_go = |producer: &&Producer| {
        !open.contains(&producer.id)
            && producer.batches.last().is_none_or(|it| it.base_offset < below)
    };
    let mut victims: Vec<_> = state.producers.entries().iter().filter(may_go).collect();
    let count = count.min(EVICTED_MAX);
    if count < victims.len() {
        victims.select_nth_unstable_by_key(count, |it| (it.active_ms, it.id));
        victims.truncate(count);
        victims.sort_unstable_by_key(|it| it.id);
    }
    victims.into_iter().cloned().collect()
}

/// The smallest run of neighbours that is worth merging. As a rule the result is at least twice
/// as large as any of them, so that an entry is rewritten only a few times.
pub fn next_merge(files: &[ProducerFile]) -> Option<Range<usize>> {
    let runs = files.windows(FILES_PER_MERGE).enumerate().filter_map(|(first, run)| {
        let sizes = run.iter().map(|file| u64::from(file.entries));
        let (total, largest) = (sizes.clone().sum::<u64>(), sizes.max()?);
        let is_due = 2 * largest <= total || files.len() > FILES_MAX;
        (is_due && total <= MERGED_ENTRIES_MAX).then_some((total, first))
    });
    runs.min().map(|(_, first)| first..first + FILES_PER_MERGE)
}

/// One entry for all of a producer's, which come newest first, unless it has expired.
pub fn join(
    entries: impl Iterator<Item = Producer>,
    epochs: &Epochs,
    expired_ms: i64,
) -> Option<Producer> {
    let joined = entries.reduce(|mut later, earlier| {
        later.inherit(&earlier, epochs);
        later
    });
    joined.filter(|producer| producer.active_ms >= expired_ms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_merged_when_they_are_alike_or_too_many() {
        let file = |&entries: &u32| ProducerFile {
            number: 0,
            pages: 0,
            entries,
            first_id: 0,
            last_id: 0,
            active_ms: 0,
            start: Offset(0),
            end: Offset(0),
            cut: None,
        };
        for (sizes, expected) in [
            (vec![5, 5, 5], None),
            (vec![20, 5, 5, 5], None),
            (vec![20, 5, 5, 5, 5], Some(1..5)),
            (vec![1 << 20; 30], None),
            ([9, 1, 1, 1].repeat(6), None),
            ([9, 1, 1, 1].repeat(7), Some(0..4)),
        ] {
            assert_eq!(next_merge(&Vec::from_iter(sizes.iter().map(file))), expected, "{sizes:?}");
        }
    }
}

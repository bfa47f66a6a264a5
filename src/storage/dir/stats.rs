//! What a store has done since it started, and what it holds now.

use std::time::Duration;

use crate::io::sync::Budget;

/// The counters of one store.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// Batches that were made durable in the journal.
    pub journal_batches: u64,
    /// Batches that were made durable in their segments.
    pub direct_batches: u64,
    /// Reads of one partition that were served from memory.
    pub memory_reads: u64,
    /// Those served from the journal.
    pub journal_reads: u64,
    /// Those served from a segment.
    pub segment_reads: u64,
    /// Checkpoints that have become durable.
    pub checkpoints: u64,
    /// Syncs of a file, a directory or the file system.
    pub syncs: u64,
    /// How often the journal has gone back to a file that it had used before.
    pub journal_wraps: u64,
    /// The size of all batches that were appended.
    pub appended_bytes: u64,
    /// Bytes given to the disk for the journal, padding included.
    pub journal_bytes: u64,
    /// Likewise for segments.
    pub segment_bytes: u64,
    /// Likewise for compaction's output.
    pub compaction_bytes: u64,
    /// Likewise for checkpoints.
    pub checkpoint_bytes: u64,
    /// What the scrub has read.
    pub scrubbed_bytes: u64,
    /// How often a log, a segment or a file of producers was found damaged.
    pub damage_found: u64,
    /// Producers that have left memory.
    pub producers_evicted: u64,
    /// Searches of the files of producers.
    pub producer_searches: u64,
    /// The size of each commit, on either route.
    pub commit_bytes: Distribution,
    /// The time from each commit's write to the end of its sync.
    pub commit_micros: Distribution,
}

impl Stats {
    /// Counts a commit that has become durable.
    pub(in crate::storage) fn observe_commit(&mut self, bytes: usize, took: Duration) {
        self.commit_bytes.record(bytes as u64);
        self.commit_micros.record(took.as_micros() as u64);
    }
}

/// Values counted by powers of two. Its sum is exact, and recording never allocates.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// Entry `n` counts the values above `2^(n-1)` and up to `2^n`. The last has no upper bound.
    pub counts: [u64; 32],
    /// The sum of all values.
    pub sum: u64,
}

impl Distribution {
    /// Counts one value.
    pub fn record(&mut self, value: u64) {
        let power = u64::BITS - value.saturating_sub(1).leading_zeros();
        self.counts[(power as usize).min(self.counts.len() - 1)] += 1;
        self.sum = self.sum.wrapping_add(value);
    }

    /// How many values it has counted.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Counts another's values too.
    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

/// What has gone into and out of a log since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The size of its new batches.
    pub appended_bytes: u64,
    /// The records in them.
    pub appended_records: u64,
    /// What consumers have been given.
    pub fetched_bytes: u64,
}

/// One part of the memory budget.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// Its label in the metrics.
    pub name: &'static str,
    /// What is in use.
    pub used_bytes: usize,
    /// What may be.
    pub limit_bytes: usize,
}

impl Share {
    /// The state of a budget.
    pub fn of(name: &'static str, budget: &Budget) -> Self {
        Self { name, used_bytes: budget.used(), limit_bytes: budget.limit() }
    }
}

/// What a store holds at one moment.
#[derive(Clone, Debug)]
pub struct Levels {
    /// The size of the journal's files.
    pub journal_file_bytes: u64,
    /// The most that they may take.
    pub journal_limit_bytes: u64,
    /// Appended, and not in a segment yet.
    pub undrained_bytes: u64,
    /// How many logs are on the direct route.
    pub direct_logs: usize,
    /// The cache, the write buffers and the last blocks.
    pub memory: [Share; 3],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_power_of_two_is_the_inclusive_top_of_its_bucket() {
        for (value, bucket) in [(0, 0), (1, 0), (2, 1), (3, 2), (4, 2), (5, 3), (u64::MAX, 31)] {
            let mut distribution = Distribution::default();
            distribution.record(value);
            assert_eq!((distribution.counts[bucket], distribution.sum), (1, value));
        }
    }
}

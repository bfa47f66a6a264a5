//! What a store has done since it started, and what it holds now.

use std::time::Duration;

use super::Store;
use crate::io::sync::Budget;

#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// Batches that were made durable by each route.
    pub journal_batches: u64,
    pub direct_batches: u64,
    /// Reads of one partition, by where they were served from.
    pub memory_reads: u64,
    pub journal_reads: u64,
    pub segment_reads: u64,
    pub checkpoints: u64,
    pub syncs: u64,
    /// How often the journal has gone back to a file that it had used before.
    pub journal_wraps: u64,
    pub appended_bytes: u64,
    /// Bytes given to the disk, padding included.
    pub journal_bytes: u64,
    pub segment_bytes: u64,
    pub compaction_bytes: u64,
    pub checkpoint_bytes: u64,
    pub scrubbed_bytes: u64,
    pub damage_found: u64,
    /// Producers that have left memory, and searches of their files.
    pub producers_evicted: u64,
    pub producer_searches: u64,
    /// Of each commit on either route: its bytes, and the time from its write to its sync's end.
    pub commit_bytes: Distribution,
    pub commit_micros: Distribution,
}

impl Stats {
    pub(super) fn observe_commit(&mut self, bytes: usize, took: Duration) {
        self.commit_bytes.record(bytes as u64);
        self.commit_micros.record(took.as_micros() as u64);
    }
}

/// Values counted by powers of two. Its sum is exact, and recording never allocates.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// Entry `n` counts the values above `2^(n-1)` and up to `2^n`. The last has no upper bound.
    pub counts: [u64; 32],
    pub sum: u64,
}

impl Distribution {
    pub fn record(&mut self, value: u64) {
        let power = u64::BITS - value.saturating_sub(1).leading_zeros();
        self.counts[(power as usize).min(self.counts.len() - 1)] += 1;
        self.sum = self.sum.wrapping_add(value);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

/// What has gone into and out of a log since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub appended_bytes: u64,
    pub appended_records: u64,
    pub fetched_bytes: u64,
}

/// One part of the memory budget.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub name: &'static str,
    pub used_bytes: usize,
    pub limit_bytes: usize,
}

impl Share {
    pub fn of(name: &'static str, budget: &Budget) -> Self {
        Self { name, used_bytes: budget.used(), limit_bytes: budget.limit() }
    }
}

/// What a store holds at one moment.
#[derive(Clone, Debug)]
pub struct Levels {
    pub journal_file_bytes: u64,
    pub journal_limit_bytes: u64,
    /// Appended, and not in a segment yet.
    pub undrained_bytes: u64,
    pub direct_logs: usize,
    pub memory: [Share; 3],
}

impl Store {
    pub fn levels(&self) -> Levels {
        let (used_bytes, limit_bytes) = (self.cache.borrow().bytes(), self.limits.cache_bytes);
        Levels {
            journal_file_bytes: self.journal_file_bytes(),
            journal_limit_bytes: self.limits.journal_bytes,
            undrained_bytes: self.totals.get().unwritten_bytes,
            direct_logs: self.direct_logs.get(),
            memory: [
                Share { name: "cache", used_bytes, limit_bytes },
                Share::of("write_buffers", &self.write_buffers),
                Share::of("tail_blocks", &self.tail_blocks),
            ],
        }
    }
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

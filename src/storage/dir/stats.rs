//! What a store has done since it started, and what it holds now.

use std::time::Duration;

use crate::io::Distribution;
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
    /// Writes that began while an earlier one to their file was not durable yet.
    pub pipelined_writes: u64,
    /// Reads of a segment that went past the page cache, ahead of their fetch.
    pub reads_ahead: u64,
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
    /// The cache, the write buffers, the last blocks and what has been read ahead.
    pub memory: [Share; 4],
}

//! What a store has done since it started.

use std::time::Duration;

use hdrhistogram::Histogram;

#[derive(Clone, Debug)]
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
    pub appended_bytes: u64,
    /// Bytes given to the disk, padding included.
    pub journal_bytes: u64,
    pub segment_bytes: u64,
    pub compaction_bytes: u64,
    pub checkpoint_bytes: u64,
    pub scrubbed_bytes: u64,
    pub damage_found: u64,
    /// Of each commit on either route: its bytes, and the time from its write to its sync's end.
    pub commit_bytes: Histogram<u64>,
    pub commit_micros: Histogram<u64>,
}

impl Default for Stats {
    fn default() -> Self {
        let histogram = || Histogram::new_with_max(1 << 32, 1).expect("the bounds are valid");
        Self {
            journal_batches: 0,
            direct_batches: 0,
            memory_reads: 0,
            journal_reads: 0,
            segment_reads: 0,
            checkpoints: 0,
            syncs: 0,
            appended_bytes: 0,
            journal_bytes: 0,
            segment_bytes: 0,
            compaction_bytes: 0,
            checkpoint_bytes: 0,
            scrubbed_bytes: 0,
            damage_found: 0,
            commit_bytes: histogram(),
            commit_micros: histogram(),
        }
    }
}

impl Stats {
    pub(super) fn observe_commit(&mut self, bytes: usize, took: Duration) {
        self.commit_bytes.saturating_record(bytes as u64);
        self.commit_micros.saturating_record(took.as_micros() as u64);
    }
}

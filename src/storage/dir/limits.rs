//! The bounds that one store keeps to.

use std::cell::Cell;
use std::time::Duration;

use crate::config::Settings;
use crate::io::Space;
use crate::storage::format::manifest::FIRST_FILE_BYTES;

/// What an extent and a producer cost in memory, with their collections' slack.
const EXTENT_BYTES: usize = 64;
const PRODUCER_BYTES: usize = 256;

/// One store's share of the drive, of memory and of descriptors.
#[derive(Clone, Debug)]
pub struct Limits {
    /// The most journal that is kept. Producers are slowed before it is passed.
    pub journal_bytes: u64,
    /// The size that journal files grow to.
    pub journal_file_bytes: usize,
    /// The bytes a commit at which a log leaves the journal for its own files.
    pub direct_bytes: usize,
    /// The longest that an appended batch waits for a round.
    pub checkpoint_interval: Duration,
    /// The most that the tail cache holds.
    pub cache_bytes: usize,
    /// What it keeps for consumers, even when that has been flushed.
    pub tail_bytes: usize,
    /// For buffers of segment writes and journal reads.
    pub write_buffer_bytes: usize,
    /// For copies of the partial blocks at the ends of segments.
    pub tail_block_bytes: usize,
    /// For what is read ahead of consumers that are behind.
    pub read_ahead_bytes: usize,
    /// A consumer with less than this left in a segment that is not cached gets no reading ahead.
    pub read_ahead_min_bytes: usize,
    /// Appended bytes that are not on disk yet.
    pub unsynced_bytes: usize,
    /// For the map of keys that compaction builds.
    pub key_map_bytes: usize,
    /// How many recent batches the logs may have addresses for.
    pub extents: usize,
    /// How many producers are in memory, at most.
    pub producers: usize,
    /// How many producers of one log stay in memory before some are filed.
    pub producers_per_log: usize,
    /// For the filters of the files of producers.
    pub producer_filter_bytes: usize,
    /// How long a silent producer is remembered.
    pub producer_expiry_ms: Cell<i64>,
    /// The most that a stored batch may expand to.
    pub decompressed_bytes: Cell<usize>,
    /// How many descriptors are kept open.
    pub cached_files: usize,
    /// How many logs are written at once.
    pub concurrent_writes: usize,
    /// Free space below which writes are refused.
    pub reserve_bytes: u64,
}

impl Limits {
    /// Takes the settings that change while the broker runs.
    pub fn follow(&self, settings: &Settings) {
        self.producer_expiry_ms.set(settings.producer_id_expiration.as_millis() as i64);
        self.decompressed_bytes.set(settings.max_decompressed_bytes);
    }

    /// A producer that has been silent since before this is forgotten.
    pub fn producers_expired_ms(&self, now_ms: i64) -> i64 {
        now_ms.saturating_sub(self.producer_expiry_ms.get())
    }

    /// The limits of one of `cores` stores on a drive, given its share of memory and descriptors.
    pub fn new(
        settings: &Settings,
        space: Space,
        cores: usize,
        memory: usize,
        files: usize,
    ) -> Self {
        let percent = |share: usize| memory / 100 * share;
        let automatic = (space.total / 8).min(space.available / 4).min((16 << 30) * cores as u64);
        let journal_bytes = settings.journal_max_bytes.unwrap_or(automatic) / cores as u64;
        let journal_bytes = journal_bytes.max(4 * FIRST_FILE_BYTES as u64);
        let direct_bytes = settings.journal_direct_bytes as usize;
        let file_bytes = (journal_bytes as usize / 8).min(percent(10));
        Self {
            journal_bytes,
            journal_file_bytes: 1 << file_bytes.clamp(FIRST_FILE_BYTES, 32 << 20).ilog2(),
            // Little memory means little in flight, so no log's commits would ever be that large.
            direct_bytes: (memory / 800).clamp(direct_bytes.div_ceil(4), direct_bytes),
            checkpoint_interval: settings.checkpoint_interval,
            cache_bytes: percent(50),
            tail_bytes: (settings.tail_cache_bytes as usize / settings.data_dirs.len().max(1))
                .min(percent(25)),
            write_buffer_bytes: percent(6),
            tail_block_bytes: percent(5),
            read_ahead_bytes: percent(2),
            read_ahead_min_bytes: (percent(2) / 8).min(256 << 10),
            unsynced_bytes: percent(5),
            key_map_bytes: percent(6),
            extents: percent(14) / EXTENT_BYTES,
            producers: (percent(10) / PRODUCER_BYTES).max(20_000),
            producer_filter_bytes: percent(2),
            producers_per_log: settings.max_producers_per_partition,
            producer_expiry_ms: Cell::new(settings.producer_id_expiration.as_millis() as i64),
            decompressed_bytes: Cell::new(settings.max_decompressed_bytes),
            cached_files: (files / 2).max(2),
            concurrent_writes: (files / 4).clamp(1, 96),
            reserve_bytes: settings
                .disk_reserve_bytes
                .unwrap_or((space.total / 16).clamp(1 << 20, 1 << 30)),
        }
    }
}

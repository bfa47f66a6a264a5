//! When to flush, and how fast. It is a function from numbers to decisions.
//!
//! A round starts when the journal has grown by a window since the last one began, and is paced
//! to end before it has grown by another. The window grows with the number of busy logs, so that
//! each log's flush stays one sizeable write however many there are.

use std::time::Duration;

use crate::storage::dir::Limits;

/// The window for each busy log: what is plenty, what is worth a read back from the journal, and
/// what is still better than that if it fits in memory.
const AMPLE_FLUSH_BYTES: u64 = 256 << 10;
const READ_BACK_FLUSH_BYTES: u64 = 128 << 10;
const IN_MEMORY_FLUSH_BYTES: u64 = 16 << 10;
/// When the window is far larger than memory, more cache than this would save few reads.
const READ_BACK_CACHE_BYTES: usize = 256 << 20;
const WINDOW_MIN_BYTES: u64 = 64 << 20;
/// How much is appended between checkpoints at most, which bounds the time that recovery takes.
const REPLAY_BYTES: u64 = 1 << 30;
/// The most of one log that a wave reads back ahead.
pub const READ_AHEAD_BYTES: u64 = 2 << 20;
/// A wave is a group of logs that are flushed together.
pub const WAVES_IN_FLIGHT: usize = 3;
/// A round that is ahead of the journal writes this many logs or bytes, then rests.
const GENTLE_WAVE: (usize, u64) = (8, 1 << 20);
/// How long it rests.
pub const GENTLE_REST: Duration = Duration::from_millis(2);
/// With more files than this, one sync of the whole file system is cheaper than one of each.
const SYNC_EACH_MAX: usize = 128;

/// How far the segments are behind the journal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lag {
    /// The logs of the last round, or those listed for the next if they are more.
    pub busy_logs: u64,
    /// The journal's growth since the latest round began, and since the latest complete one did.
    pub grown_bytes: u64,
    pub held_bytes: u64,
    /// Room that the round under way gives to producers only as it advances.
    pub withheld_bytes: u64,
    /// Journal files that no round can free, because they hold logs that are being deleted.
    pub pinned_bytes: u64,
    /// The batches that logs keep an address for.
    pub extents: usize,
}

/// How far a round has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The window when it began.
    pub window_bytes: u64,
    pub started_logs: u64,
    pub logs: u64,
    /// Whether its last wave was hurried.
    pub has_hurried: bool,
}

/// The limits that the decisions are made within.
#[derive(Clone, Copy)]
pub struct FlushPolicy {
    journal_bytes: u64,
    journal_file_bytes: u64,
    cache_bytes: u64,
    write_buffer_bytes: usize,
    extents: usize,
    concurrent_writes: usize,
}

impl FlushPolicy {
    /// The policy of a store with these limits.
    pub fn new(limits: &Limits) -> Self {
        Self {
            journal_bytes: limits.journal_bytes,
            journal_file_bytes: limits.journal_file_bytes as u64,
            cache_bytes: limits.cache_bytes as u64,
            write_buffer_bytes: limits.write_buffer_bytes,
            extents: limits.extents,
            concurrent_writes: limits.concurrent_writes,
        }
    }

    /// The largest window that memory holds, if that is large enough for the busy logs.
    fn window_in_memory(&self, busy_logs: u64) -> Option<u64> {
        let in_memory = self.cache_bytes * 3 / 4;
        (busy_logs * IN_MEMORY_FLUSH_BYTES <= in_memory).then_some(in_memory)
    }

    /// How much of the tail cache is worth keeping for flushes.
    pub fn useful_cache_bytes(&self, busy_logs: u64) -> usize {
        self.window_in_memory(busy_logs).map_or(READ_BACK_CACHE_BYTES, |_| usize::MAX)
    }

    /// How much journal one round covers.
    pub fn window_bytes(&self, busy_logs: u64) -> u64 {
        let window = match self.window_in_memory(busy_logs) {
            Some(most) => (busy_logs * AMPLE_FLUSH_BYTES).max(WINDOW_MIN_BYTES).min(most),
            None => busy_logs * READ_BACK_FLUSH_BYTES,
        };
        // Besides two windows, the journal holds the files at either end and the next one.
        window.min((self.journal_bytes / 2).saturating_sub(self.journal_file_bytes))
    }

    /// How much of the freed journal files to keep for another use.
    pub fn spare_journal_bytes(&self, busy_logs: u64) -> u64 {
        self.window_bytes(busy_logs) * 3 / 2
    }

    fn held_max_bytes(&self) -> u64 {
        self.journal_bytes - 2 * self.journal_file_bytes
    }

    fn is_behind(&self, lag: &Lag) -> bool {
        let most = self.held_max_bytes().min(3 * self.window_bytes(lag.busy_logs));
        lag.held_bytes + lag.withheld_bytes > most || lag.extents > self.extents
    }

    /// Whether the journal has reached its limit.
    pub fn is_journal_full(&self, lag: &Lag) -> bool {
        lag.held_bytes + lag.pinned_bytes > self.held_max_bytes()
    }

    /// Whether producers must wait for their acknowledgements.
    pub fn holds_producers(&self, lag: &Lag) -> bool {
        self.is_behind(lag) || self.is_journal_full(lag)
    }

    /// Whether to start a round.
    pub fn is_round_due(&self, lag: &Lag) -> bool {
        lag.grown_bytes >= self.window_bytes(lag.busy_logs)
            || self.is_behind(lag)
            || lag.extents > self.extents * 2 / 3
    }

    /// Whether to take a checkpoint without a round, as direct logs need, given what has been
    /// appended since the last and that one's size.
    pub fn is_checkpoint_due(&self, appended_bytes: u64, checkpoint_bytes: u64) -> bool {
        appended_bytes > REPLAY_BYTES.max(32 * checkpoint_bytes)
    }

    /// A round frees nothing until it ends, so producers that outran it would stop dead for the
    /// rest of it. They get their room by degrees. The last quarter of a window is for the checkpoint.
    pub fn withheld_bytes(&self, round: &Progress) -> u64 {
        let ahead = round.window_bytes * 5 / 8 * (round.logs - round.started_logs) / round.logs;
        round.window_bytes / 4 + ahead
    }

    /// Whether a round must go at full speed to end in time. One that is still hurrying once it is
    /// well under way goes on so: the drive is the limit then, and each rest would leave it idle.
    pub fn must_hurry(&self, round: &Progress, lag: &Lag) -> bool {
        (round.has_hurried && round.started_logs * 16 >= round.logs)
            || lag.grown_bytes * round.logs > round.started_logs * (round.window_bytes * 3 / 4)
            || lag.extents > self.extents * 3 / 4
            || self.is_behind(lag)
    }

    /// How many logs go in the next wave, given the unwritten bytes of each that is left.
    pub fn wave_len(&self, unwritten_bytes: impl Iterator<Item = u64>, hurry: bool) -> usize {
        let full = (usize::MAX, (self.write_buffer_bytes / (2 * WAVES_IN_FLIGHT)) as u64);
        let (most, mut room) = if hurry { full } else { GENTLE_WAVE };
        let most = most.min(self.concurrent_writes.div_ceil(WAVES_IN_FLIGHT));
        let fitting = unwritten_bytes.take(most).take_while(|bytes| {
            room = room.saturating_sub(*bytes.min(&READ_AHEAD_BYTES));
            room > 0
        });
        fitting.count().max(1)
    }

    /// Whether a checkpoint forgets the addresses of written batches that are still in memory.
    pub fn sheds_extents(&self, extents: usize) -> bool {
        extents > self.extents / 3
    }

    /// Whether a checkpoint syncs the whole file system, and not each of so many files.
    pub fn syncs_file_system(&self, files: usize) -> bool {
        files > SYNC_EACH_MAX
    }

    /// If it syncs each, how many at once.
    pub fn concurrent_syncs(&self, files: usize) -> usize {
        self.concurrent_writes.min(files / 32).max(4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const M: u64 = 1 << 20;
    const POLICY: FlushPolicy = FlushPolicy {
        journal_bytes: 16_384 * M,
        journal_file_bytes: 32 * M,
        cache_bytes: 1024 * M,
        write_buffer_bytes: 120 << 20,
        extents: 1200,
        concurrent_writes: 96,
    };

    #[test]
    fn the_window_grows_with_the_busy_logs_and_fits_the_journal_twice() {
        for (busy_logs, window, is_in_memory) in [
            (0, 64 * M, true),
            (1024, 256 * M, true),
            (10_000, 768 * M, true),
            (49_152, 768 * M, true),
            (49_160, 6145 * M, false),
            (1_000_000, 8160 * M, false),
        ] {
            assert_eq!(POLICY.window_bytes(busy_logs), window, "{busy_logs} logs");
            assert_eq!(POLICY.useful_cache_bytes(busy_logs) == usize::MAX, is_in_memory);
        }
    }

    #[test]
    fn a_round_starts_well_before_producers_are_held() {
        let grown = |bytes| Lag { grown_bytes: bytes, held_bytes: bytes, ..Lag::default() };
        for (lag, is_due, holds) in [
            (grown(63 * M), false, false),
            (grown(64 * M), true, false),
            (grown(192 * M), true, false),
            (grown(193 * M), true, true),
            (Lag { withheld_bytes: 140 * M, ..grown(60 * M) }, true, true),
            (Lag { pinned_bytes: 16_320 * M, ..grown(M) }, false, true),
            (Lag { extents: 800, ..grown(M) }, false, false),
            (Lag { extents: 801, ..grown(M) }, true, false),
            (Lag { extents: 1201, ..grown(M) }, true, true),
        ] {
            let decided = (POLICY.is_round_due(&lag), POLICY.holds_producers(&lag));
            assert_eq!(decided, (is_due, holds), "{lag:?}");
        }
    }

    #[test]
    fn a_round_hurries_when_the_journal_outruns_it_and_gives_room_as_it_goes() {
        for (started_logs, grown_bytes, hurry, withheld) in [
            (0, 0, false, 56 * M),
            (0, 1, true, 56 * M),
            (50, 24 * M, false, 36 * M),
            (50, 25 * M, true, 36 * M),
            (100, 48 * M, false, 16 * M),
        ] {
            let round =
                Progress { window_bytes: 64 * M, started_logs, logs: 100, has_hurried: false };
            let lag = Lag { grown_bytes, ..Lag::default() };
            let decided = (POLICY.must_hurry(&round, &lag), POLICY.withheld_bytes(&round));
            assert_eq!(decided, (hurry, withheld), "{round:?}, {lag:?}");
        }
    }

    #[test]
    fn a_round_that_has_had_to_hurry_beyond_its_first_logs_does_not_rest_again() {
        for (started_logs, has_hurried, hurry) in
            [(9, true, false), (10, true, true), (99, false, false)]
        {
            let round = Progress { window_bytes: 64 * M, started_logs, logs: 160, has_hurried };
            assert_eq!(POLICY.must_hurry(&round, &Lag::default()), hurry, "{round:?}");
        }
    }

    #[test]
    fn a_wave_is_bounded_by_logs_and_by_bytes() {
        for (bytes_each, hurry, len) in [
            (1000, false, 8),
            (1000, true, 32),
            (M / 4, false, 3),
            (9 * M, false, 1),
            (9 * M, true, 9),
        ] {
            assert_eq!(POLICY.wave_len(std::iter::repeat(bytes_each), hurry), len, "{bytes_each}");
        }
    }

    #[test]
    fn checkpoints_stay_a_small_share_of_what_is_written() {
        for (appended, size, is_due) in [
            (1024 * M, 0, false),
            (1025 * M, 0, true),
            (1025 * M, 64 * M, false),
            (2049 * M, 64 * M, true),
        ] {
            assert_eq!(POLICY.is_checkpoint_due(appended, size), is_due, "{appended}, {size}");
        }
    }
}

//! Which route a log takes: the journal, or straight to its segments. It is a function from numbers
//! to decisions.

use std::time::Duration;

use crate::storage::dir::Limits;
use crate::storage::flush::Urgency;

/// Every direct log has syncs of its own. Past this many, one journal sync is cheaper.
const DIRECT_LOGS_MAX: usize = 32;
/// How many writes one direct log has in flight.
const DIRECT_WRITES_MAX: usize = 3;
/// This much keeps any drive busy. Beyond it a log has one write in flight, which makes its writes
/// larger and its syncs fewer.
pub const DIRECT_IN_FLIGHT_BYTES: usize = 4 << 20;
/// A direct log that is silent for this long goes back to the journal.
pub const DIRECT_IDLE_MAX: Duration = Duration::from_secs(1);
/// A log with this much in the journal alone is flushed without waiting for a round.
const EARLY_FLUSH_BYTES: u64 = 1 << 20;

/// How things stand when a journal commit has taken some of a log.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    /// A moving average of the log's share of a commit.
    pub commit_bytes: usize,
    /// What the log has in the journal alone. A first direct write must take all of it along.
    pub unwritten_bytes: u64,
    /// How many of the store's logs are direct.
    pub direct_logs: usize,
    pub is_disk_full: bool,
}

/// What becomes of a log that is on the journal route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Journal,
    /// It stays, and is flushed now.
    FlushEarly(Urgency),
    Direct,
}

/// The limits that the route is chosen within.
#[derive(Clone, Copy)]
pub struct RoutePolicy {
    direct_bytes: usize,
    direct_logs_max: usize,
}

impl RoutePolicy {
    /// The policy of a store with these limits.
    pub fn new(limits: &Limits) -> Self {
        let direct_logs_max = DIRECT_LOGS_MAX.min(limits.concurrent_writes);
        Self { direct_bytes: limits.direct_bytes, direct_logs_max }
    }

    /// For a log on the journal route, after each of its commits.
    pub fn choose(&self, log: &Activity) -> Choice {
        let is_busy = log.commit_bytes >= self.direct_bytes;
        let is_nearly_flushed =
            log.unwritten_bytes <= 4 * EARLY_FLUSH_BYTES + 2 * log.commit_bytes as u64;
        let has_place = log.direct_logs < self.direct_logs_max && !log.is_disk_full;
        if is_busy && is_nearly_flushed && has_place {
            Choice::Direct
        } else if log.unwritten_bytes >= EARLY_FLUSH_BYTES {
            let is_pressed = is_busy || log.unwritten_bytes >= 2 * EARLY_FLUSH_BYTES;
            Choice::FlushEarly(if is_pressed { Urgency::Hurried } else { Urgency::Gentle })
        } else {
            Choice::Journal
        }
    }

    /// For a direct log, before each write. The bar is lower than for entering, so that a log near
    /// it does not go back and forth.
    pub fn stays_direct(&self, commit_bytes: usize) -> bool {
        commit_bytes >= self.direct_bytes / 4
    }

    /// Whether a direct log with so many writes in flight starts another for what is waiting.
    pub fn adds_write(&self, in_flight: usize, waiting_bytes: usize) -> bool {
        in_flight < DIRECT_WRITES_MAX && waiting_bytes >= self.direct_bytes.saturating_mul(2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const K: usize = 1 << 10;
    const POLICY: RoutePolicy = RoutePolicy { direct_bytes: 256 * K, direct_logs_max: 32 };

    #[test]
    fn a_log_goes_direct_when_it_is_busy_and_nearly_flushed_and_there_is_a_place() {
        for (commit_bytes, unwritten_bytes, direct_logs, is_disk_full, expected) in [
            (255 * K, 1023 * K, 0, false, Choice::Journal),
            (255 * K, 1024 * K, 0, false, Choice::FlushEarly(Urgency::Gentle)),
            (255 * K, 2048 * K, 0, false, Choice::FlushEarly(Urgency::Hurried)),
            (256 * K, 256 * K, 0, false, Choice::Direct),
            (256 * K, 4608 * K, 31, false, Choice::Direct),
            (256 * K, 4609 * K, 0, false, Choice::FlushEarly(Urgency::Hurried)),
            (256 * K, 256 * K, 32, false, Choice::Journal),
            (256 * K, 256 * K, 0, true, Choice::Journal),
        ] {
            let unwritten_bytes = unwritten_bytes as u64;
            let log = Activity { commit_bytes, unwritten_bytes, direct_logs, is_disk_full };
            assert_eq!(POLICY.choose(&log), expected, "{log:?}");
        }
    }

    #[test]
    fn only_a_large_write_joins_others_in_flight() {
        for (in_flight, waiting_bytes, adds) in
            [(1, 512 * K, true), (1, 511 * K, false), (DIRECT_WRITES_MAX, 9999 * K, false)]
        {
            assert_eq!(POLICY.adds_write(in_flight, waiting_bytes), adds);
        }
    }

    #[test]
    fn it_goes_back_only_when_its_commits_have_shrunk_to_a_quarter() {
        assert!(POLICY.stays_direct(64 * K) && !POLICY.stays_direct(64 * K - 1));
    }
}

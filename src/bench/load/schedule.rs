//! When a producer's records are due. At a fixed rate the times are set in advance, so a stall
//! delays records and does not excuse them.

use std::ops::Range;

/// Record `n` of a producer is due at `(n * producers + turn) / rate`.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    first_ns: f64,
    interval_ns: f64,
}

impl Schedule {
    pub fn new(rate: f64, turn: usize, producers: usize) -> Self {
        let gap_ns = 1e9 / rate;
        Self { first_ns: gap_ns * turn as f64, interval_ns: gap_ns * producers as f64 }
    }

    #[inline]
    pub fn time_ns(self, record: u64) -> u64 {
        (self.first_ns + self.interval_ns * record as f64) as u64
    }

    /// How many records are due before a time.
    #[inline]
    pub fn count_before(self, time_ns: u64) -> u64 {
        // Division can be off by one either way, and a timer set by `time_ns` must find its record.
        let mut count = ((time_ns as f64 - self.first_ns) / self.interval_ns) as u64;
        while self.time_ns(count) < time_ns {
            count += 1;
        }
        count
    }

    /// When `waiting` records should leave: as a request fills, or when the first has lingered.
    pub fn departure_ns(self, waiting: &Range<u64>, full: usize, linger_ns: u64) -> u64 {
        let last = (waiting.start + full as u64).min(waiting.end) - 1;
        self.time_ns(last).min(self.time_ns(waiting.start) + linger_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producers_together_keep_the_rate_exactly() {
        let due = |turn| Schedule::new(20_000.0, turn, 7).count_before(3_000_000_000);
        assert_eq!((0..7).map(due).sum::<u64>(), 60_000);
    }

    #[test]
    fn a_record_is_due_from_its_own_time_on() {
        let schedule = Schedule::new(30_001.0, 2, 3);
        for record in (0..1_000_000_000).step_by(999_983) {
            assert_eq!(schedule.count_before(schedule.time_ns(record)), record);
            assert_eq!(schedule.count_before(schedule.time_ns(record) + 1), record + 1);
        }
    }

    #[test]
    fn a_full_request_does_not_linger() {
        let schedule = Schedule::new(1000.0, 0, 1);
        assert_eq!(schedule.departure_ns(&(10..100), 50, 5_000_000), 15_000_000);
        assert_eq!(schedule.departure_ns(&(10..100), 3, 5_000_000), 12_000_000);
    }
}

//! A rate of bytes that all the cores of a broker keep to together.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How much unused time may be made up for, so that late timers and round trips cost nothing.
const CREDIT: Duration = Duration::from_millis(200);

/// Its user waits, sends, and then pays.
#[derive(Default)]
pub struct SharedRate {
    /// In bytes a second.
    setting: AtomicU64,
    /// By when all that has been sent is paid for, in nanoseconds.
    paid_at: AtomicU64,
}

impl SharedRate {
    /// Takes the setting as it stands, and gives the rate unless there is no limit. A debt does not
    /// outlast a change.
    pub fn follow(&self, setting: u64, now: Duration) -> Option<u64> {
        if self.setting.load(Relaxed) != setting {
            self.setting.store(setting, Relaxed);
            self.paid_at.store(now.as_nanos() as u64, Relaxed);
        }
        (setting < i64::MAX as u64).then_some(setting.max(1))
    }

    /// How long until more may be sent.
    pub fn wait(&self, now: Duration) -> Duration {
        Duration::from_nanos(self.paid_at.load(Relaxed)).saturating_sub(now)
    }

    /// At the rate that [`SharedRate::follow`] has given.
    pub fn pay(&self, bytes: usize, rate: u64, now: Duration) {
        // The setting may have changed while they were being read.
        if self.setting.load(Relaxed).max(1) != rate {
            return;
        }
        let cost = (bytes as u64).saturating_mul(1_000_000_000) / rate;
        self.paid_at.fetch_max(now.saturating_sub(CREDIT).as_nanos() as u64, Relaxed);
        self.paid_at.fetch_add(cost, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_debt_ends_with_its_throttle() {
        let (shared, now) = (SharedRate::default(), Duration::from_secs(1));
        shared.pay(50, shared.follow(10, now).unwrap(), now);
        assert_eq!(shared.wait(now), Duration::from_secs(5));
        assert_eq!([shared.follow(i64::MAX as u64, now), shared.follow(10, now)], [None, Some(10)]);
        assert_eq!(shared.wait(now), Duration::ZERO);
    }
}

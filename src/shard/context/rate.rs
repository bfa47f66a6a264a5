//! A rate of bytes that all the cores of a broker keep to together.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How much unused time may be made up for, so that late timers and round trips cost nothing.
const CREDIT: Duration = Duration::from_millis(200);

/// Its user waits, sends, and then pays.
#[derive(Default)]
pub struct SharedRate {
    /// In bytes a second.
    rate: AtomicU64,
    /// By when all that has been sent is paid for, in nanoseconds.
    paid_at: AtomicU64,
}

impl SharedRate {
    /// How long until more may be sent. A debt does not outlast a change of the rate.
    pub fn wait(&self, rate: u64, now: Duration) -> Duration {
        if self.rate.swap(rate, Relaxed) != rate {
            self.paid_at.store(now.as_nanos() as u64, Relaxed);
        }
        Duration::from_nanos(self.paid_at.load(Relaxed)).saturating_sub(now)
    }

    /// The rate must not be 0.
    pub fn pay(&self, bytes: usize, rate: u64, now: Duration) {
        self.wait(rate, now);
        let cost = (bytes as u64).saturating_mul(1_000_000_000) / rate;
        self.paid_at.fetch_max(now.saturating_sub(CREDIT).as_nanos() as u64, Relaxed);
        self.paid_at.fetch_add(cost, Relaxed);
    }
}

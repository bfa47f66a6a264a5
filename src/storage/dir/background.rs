//! How much I/O that no producer waits for may be in flight on a drive.
//!
//! A commit waits in the drive's queue behind all of it. So background work starts with one small
//! operation at a time, gets more for as long as commits stay quick, and starts again after a slow
//! one on any core. It always gets what the commits themselves take, so that a reader can catch up.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::status::Status;
use crate::io::Runtime;
use crate::io::sync::{Budget, Permit};

const WINDOW_MIN_BYTES: usize = 256 << 10;
const WINDOW_MAX_BYTES: usize = 16 << 20;
/// The window doubles after each such time without a slow commit.
const DOUBLING_TIME: Duration = Duration::from_millis(25);
/// Commits are counted over this time, and the window is at least a tenth of them. Background work
/// that has paused for so long starts again.
const PERIOD: Duration = Duration::from_millis(100);
/// A commit is slow if it takes this many times the usual.
const SLOW_FACTOR: u32 = 3;

/// A drive counts as idle when no producer has waited for it for this long.
const IDLE_AFTER: Duration = Duration::from_secs(2);
/// A replica that is being moved gets one window in this time.
const COPY_INTERVAL: Duration = Duration::from_millis(25);

/// The bytes that may be in flight, after `calm` without a slow commit.
fn window_bytes(calm: Duration, committed_bytes: usize) -> usize {
    let doublings = (calm.as_micros() / DOUBLING_TIME.as_micros()).min(10);
    (WINDOW_MIN_BYTES << doublings).max(committed_bytes / 10).min(WINDOW_MAX_BYTES)
}

/// One store's share of its drive for flushes, compaction and reading ahead.
pub struct BackgroundBudget {
    runtime: Rc<dyn Runtime>,
    status: Rc<Status>,
    /// An operation takes as large a part of this as it is of the window.
    in_flight: Rc<Budget>,
    /// About the time that the quickest fifth of the commits take.
    usual: Cell<Duration>,
    /// When the current period began, and the bytes committed in it and in the one before.
    committed: Cell<(Duration, usize, usize)>,
    slow_commits: Cell<u64>,
    calm_since: Cell<Duration>,
    asked_at: Cell<Duration>,
    /// Whether a producer waits for anything that has been appended since the last commit.
    is_awaited: Cell<bool>,
}

/// The right to have one operation in flight, until it is dropped.
pub struct Admitted {
    bytes: usize,
    _permit: Permit,
}

impl Admitted {
    /// The size that the operation may have.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl BackgroundBudget {
    /// It has seen no commit yet.
    pub fn new(runtime: &Rc<dyn Runtime>, status: &Rc<Status>) -> Self {
        let (usual, committed, slow_commits, calm_since, asked_at) = Default::default();
        let (runtime, status, in_flight) =
            (runtime.clone(), status.clone(), Budget::new(WINDOW_MAX_BYTES));
        let is_awaited = Cell::new(false);
        Self {
            runtime,
            status,
            in_flight,
            usual,
            committed,
            slow_commits,
            calm_since,
            asked_at,
            is_awaited,
        }
    }

    /// Says that a producer waits for what has just been appended.
    pub fn note_awaited(&self) {
        self.is_awaited.set(true);
    }

    /// The bytes a second that producers leave for a replica that is being moved, if there are any.
    pub fn copy_rate(&self) -> Option<u64> {
        let is_busy = self.runtime.now() < self.status.drive().busy_until();
        is_busy.then(|| self.window_bytes() as u64 * 1000 / COPY_INTERVAL.as_millis() as u64)
    }

    /// Takes a commit on either route into account.
    pub(super) fn observe_commit(&self, bytes: usize, took: Duration, now: Duration) {
        // The cores share this, so it is written seldom.
        if self.is_awaited.take() && self.status.drive().busy_until() < now + IDLE_AFTER / 2 {
            self.status.drive().set_busy_until(now + IDLE_AFTER);
        }
        let (since, current, before) = self.committed_at(now);
        self.committed.set((since, current + bytes, before));
        let usual = Some(self.usual.get()).filter(|it| !it.is_zero()).unwrap_or(took);
        if took > usual * SLOW_FACTOR {
            self.status.drive().note_slow_commit();
        }
        // Delay that background work causes must not soon pass for the usual.
        let rise = if now < self.asked_at.get() + PERIOD { 4096 } else { 64 };
        self.usual.set(if took < usual { usual - usual / 16 } else { usual + usual / rise });
    }

    fn committed_at(&self, now: Duration) -> (Duration, usize, usize) {
        match self.committed.get() {
            known @ (since, ..) if now < since + PERIOD => known,
            (since, current, _) if now < since + 2 * PERIOD => (now, 0, current),
            _ => (now, 0, 0),
        }
    }

    /// The most that one operation should have just now.
    pub fn window_bytes(&self) -> usize {
        let (now, slow_commits) = (self.runtime.now(), self.status.drive().slow_commits());
        let has_paused = now >= self.asked_at.replace(now) + PERIOD;
        if (self.slow_commits.replace(slow_commits) != slow_commits) || has_paused {
            self.calm_since.set(now);
        }
        let (_, current, before) = self.committed_at(now);
        window_bytes(now - self.calm_since.get(), current.max(before))
    }

    /// Waits for the turn of an operation of `bytes`. One that is larger than the window goes alone.
    pub async fn admit(&self, bytes: usize) -> Admitted {
        let window = self.window_bytes();
        let permit =
            self.in_flight.reserve(bytes.min(window) * (WINDOW_MAX_BYTES / 1024) / (window / 1024));
        Admitted { bytes, _permit: permit.await }
    }

    /// Likewise for one that can be cut short.
    pub async fn admit_up_to(&self, bytes: usize) -> Admitted {
        self.admit(bytes.min(self.window_bytes())).await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::storage::testing::Fixture;

    const K: usize = 1 << 10;

    #[test]
    fn the_window_grows_while_commits_are_quick_and_is_never_less_than_they_take() {
        for (calm_ms, committed, window) in [
            (0, 0, 256 * K),
            (24, 2000 * K, 256 * K),
            (50, 0, 1024 * K),
            (9999, 0, 16_384 * K),
            (0, 70_000 * K, 7000 * K),
        ] {
            assert_eq!(window_bytes(Duration::from_millis(calm_ms), committed), window);
        }
    }

    #[test]
    fn a_move_is_limited_only_while_producers_use_the_drive() {
        let Fixture { sim, dir, .. } = Fixture::new();
        let budget = dir.background();
        let commit = || budget.observe_commit(K, Duration::from_micros(100), dir.runtime().now());
        sim.advance(PERIOD);
        commit();
        assert_eq!(budget.copy_rate(), None);
        budget.note_awaited();
        commit();
        assert_eq!(budget.copy_rate(), Some(10 << 20));
        sim.advance(IDLE_AFTER);
        assert_eq!(budget.copy_rate(), None);
    }

    #[test]
    fn a_slow_commit_leaves_one_small_operation_at_a_time() {
        let Fixture { sim, dir, .. } = Fixture::new();
        let budget = dir.background();
        let commit_and_count = |took_us| {
            sim.advance(DOUBLING_TIME);
            budget.observe_commit(K, Duration::from_micros(took_us), dir.runtime().now());
            let admit = || budget.admit(256 * K).now_or_never();
            std::iter::from_fn(admit).collect::<Vec<_>>().len()
        };
        sim.advance(PERIOD);
        assert_eq!([100, 110, 250, 100, 400, 100].map(commit_and_count), [1, 2, 4, 8, 1, 2]);
    }
}

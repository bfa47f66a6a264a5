//! Measures how long a core goes without polling, and names the task that kept it.

use std::panic::Location;
use std::time::{Duration, Instant};

use super::Distribution;

/// A longer gap is logged at the level DEBUG, and one past the second limit at INFO.
const NOTABLE_GAP: Duration = Duration::from_millis(2);
const LONG_GAP: Duration = Duration::from_millis(50);
const LONG_GAP_LINE_INTERVAL: Duration = Duration::from_secs(10);

/// A task's name: the line of the source that spawned it.
pub type Origin = &'static Location<'static>;

/// The gaps between one core's polls of its ring, its timers and its mailbox. Sleep is no gap.
#[derive(Default)]
pub struct StallDetector {
    micros: Distribution,
    /// The longest step of any task since the last poll.
    longest: Option<(Duration, Origin)>,
    logged_at: Option<Instant>,
}

impl StallDetector {
    pub fn note_step(&mut self, task: Origin, took: Duration) {
        if self.longest.is_none_or(|(longest, _)| took > longest) {
            self.longest = Some((took, task));
        }
    }

    /// The core is about to poll, and last did so at `since`.
    pub fn note_gap(&mut self, since: Instant, now: Instant) {
        let (Some((step, task)), gap) = (self.longest.take(), now - since) else { return };
        self.micros.record(gap.as_micros() as u64);
        let (gap_us, task_us) = (gap.as_micros() as u64, step.as_micros() as u64);
        let is_quiet = self.logged_at.is_none_or(|last| now - last >= LONG_GAP_LINE_INTERVAL);
        if gap >= LONG_GAP && is_quiet {
            self.logged_at = Some(now);
            let thread = std::thread::current();
            tracing::info!(core = thread.name(), gap_us, %task, task_us, "a core has stalled");
        } else if gap >= NOTABLE_GAP {
            tracing::debug!(gap_us, %task, task_us, "a core has stalled");
        }
    }

    /// Every gap so far, in microseconds.
    pub fn micros(&self) -> &Distribution {
        &self.micros
    }
}

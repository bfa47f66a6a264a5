//! How long a rebalance waits for JoinGroup and SyncGroup requests.

use crate::group::effects::Effects;
use crate::group::timers::{TimerId, TimerKind};
use crate::protocol::Str;

/// Ends the wait for joins or syncs.
#[derive(Default)]
pub struct RebalanceTimer {
    timer: Option<TimerId>,
    initial_delay: Option<InitialDelay>,
}

/// An empty group's wait for more members. It repeats while they keep coming.
struct InitialDelay {
    /// What is left of the rebalance timeout after the current wait.
    remaining_ms: u64,
    saw_new_member: bool,
}

impl RebalanceTimer {
    /// Replaces the wait that is running.
    pub fn start(&mut self, delay_ms: u64, group_id: &Str, effects: &mut Effects) {
        let timer = effects.start_timer(delay_ms, group_id, TimerKind::Rebalance);
        effects.timers.cancel(self.timer.replace(timer));
    }

    pub fn cancel(&mut self, effects: &mut Effects) {
        effects.timers.cancel(self.timer.take());
    }

    /// Starts an empty group's wait, which may repeat until `timeout_ms` has passed.
    pub fn start_initial_delay(&mut self, timeout_ms: u64, group_id: &Str, effects: &mut Effects) {
        let delay_ms = effects.settings.initial_rebalance_delay_ms;
        let remaining_ms = timeout_ms.saturating_sub(delay_ms);
        self.initial_delay = Some(InitialDelay { remaining_ms, saw_new_member: false });
        self.start(delay_ms, group_id, effects);
    }

    pub fn is_in_initial_delay(&self) -> bool {
        self.initial_delay.is_some()
    }

    pub fn note_new_member(&mut self) {
        if let Some(delay) = &mut self.initial_delay {
            delay.saw_new_member = true;
        }
    }

    /// Ends the initial delay, unless members came during it and time is left. Returns whether it
    /// goes on.
    pub fn repeat_initial_delay(&mut self, group_id: &Str, effects: &mut Effects) -> bool {
        let Some(InitialDelay { remaining_ms: remaining_ms @ 1.., saw_new_member: true }) =
            self.initial_delay.take()
        else {
            return false;
        };
        let delay_ms = effects.settings.initial_rebalance_delay_ms.min(remaining_ms);
        let remaining_ms = remaining_ms - delay_ms;
        self.initial_delay = Some(InitialDelay { remaining_ms, saw_new_member: false });
        self.start(delay_ms, group_id, effects);
        true
    }
}

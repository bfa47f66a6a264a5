//! A member's deadlines: for its next heartbeat, and for the step that it was asked to take.

use super::member::Member;
use crate::group::effects::Effects;
use crate::group::timers::TimerKind;
use crate::protocol::Str;

/// A handle on one member that can change only its deadlines, which are not stored.
pub struct Session<'a> {
    group_id: &'a Str,
    member: &'a mut Member,
}

impl<'a> Session<'a> {
    pub fn new(group_id: &'a Str, member: &'a mut Member) -> Self {
        Self { group_id, member }
    }

    /// Starts the session afresh.
    pub fn renew(&mut self, effects: &mut Effects) {
        let timeout_ms = match &self.member.profile.classic {
            Some(classic) => classic.session_timeout_ms.max(0) as u64,
            None => effects.settings.consumer.session_timeout_ms_of(self.group_id),
        };
        self.member.deadlines.session_ends_ms = effects.after(timeout_ms);
        self.set_timer(effects);
    }

    /// Gives the member its rebalance timeout for a step, unless that is running already.
    pub fn start_step(&mut self, effects: &mut Effects) {
        let timeout_ms = self.member.profile.rebalance_timeout_ms.max(0) as u64;
        self.member.deadlines.step_due_ms.get_or_insert(effects.after(timeout_ms));
        self.set_timer(effects);
    }

    pub fn end_step(&mut self) {
        self.member.deadlines.step_due_ms = None;
    }

    /// Acts on the member's timer. Returns whether a deadline has passed.
    pub fn check(&mut self, effects: &mut Effects) -> bool {
        let (group, Member { id, deadlines, .. }) = (self.group_id, &mut *self.member);
        deadlines.timer = None;
        let now_ms = effects.now.monotonic_ms;
        if deadlines.session_ends_ms <= now_ms {
            tracing::info!(?group, member = ?id, "a member's session timed out");
        } else if deadlines.step_due_ms.is_some_and(|due_ms| due_ms <= now_ms) {
            tracing::info!(?group, member = ?id, "a member missed a rebalance");
        } else {
            self.set_timer(effects);
            return false;
        }
        true
    }

    /// Makes sure that the member's timer fires no later than its first deadline.
    fn set_timer(&mut self, effects: &mut Effects) {
        let Member { id, deadlines, .. } = &mut *self.member;
        let due_ms = deadlines.session_ends_ms.min(deadlines.step_due_ms.unwrap_or(u64::MAX));
        if deadlines.timer.is_none_or(|timer| timer.deadline_ms > due_ms) {
            let timer = effects.timers.start(due_ms, self.group_id, TimerKind::Session(id.clone()));
            effects.timers.cancel(deadlines.timer.replace(timer));
        }
    }
}

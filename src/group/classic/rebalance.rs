//! The steps from one generation to the next, and their deadlines.

use bytes::Bytes;

use super::members::Member;
use super::{ClassicGroup, State, sync_refusal};
use crate::group::effects::Effects;
use crate::group::host::Reply;
use crate::group::timers::TimerKind;
use crate::protocol::ErrorCode;

/// The shortest further wait for absent static members, whose own timeout may be zero.
const MIN_REPEATED_WAIT_MS: u64 = 1_000;

/// An empty group's wait for more members. It repeats while they keep coming.
pub struct InitialDelay {
    /// What is left of the rebalance timeout after the current wait.
    remaining_ms: u64,
    pub saw_new_member: bool,
}

impl ClassicGroup {
    /// Starts a rebalance, or moves on the one that is collecting joins.
    pub(super) fn rebalance(&mut self, effects: &mut Effects) {
        match self.state {
            State::PreparingRebalance => {}
            State::Empty if self.members.is_empty() => return,
            State::Empty => {
                let delay_ms = effects.settings.initial_rebalance_delay_ms;
                let remaining_ms = self.members.rebalance_timeout_ms().saturating_sub(delay_ms);
                self.initial_delay = Some(InitialDelay { remaining_ms, saw_new_member: false });
                self.wait(delay_ms, effects);
            }
            State::CompletingRebalance | State::Stable => {
                self.members.update_all(|member| {
                    member.owes_sync = false;
                    if let Some(token) = member.parked_sync.take() {
                        let refusal = sync_refusal(ErrorCode::REBALANCE_IN_PROGRESS);
                        effects.reply(token, Reply::Sync(refusal));
                        member.renew(&self.id, effects);
                    }
                });
                self.wait(self.members.rebalance_timeout_ms(), effects);
            }
        }
        self.state = State::PreparingRebalance;
        self.complete_join_if_ready(effects);
    }

    pub(super) fn complete_join_if_ready(&mut self, effects: &mut Effects) {
        if self.state == State::PreparingRebalance
            && self.initial_delay.is_none()
            && self.members.joined() == self.members.len()
            && self.pending.is_empty()
        {
            self.complete_join(effects);
        }
    }

    /// Acts on the rebalance timer.
    pub fn end_wait(&mut self, effects: &mut Effects) {
        if self.state != State::PreparingRebalance {
            // Static members go too: one that heartbeats and never syncs would strand partitions.
            if self.evict_where(|member| member.owes_sync, effects) {
                self.rebalance(effects);
            }
            return;
        }
        match self.initial_delay.take() {
            Some(InitialDelay { remaining_ms: remaining_ms @ 1.., saw_new_member: true }) => {
                let delay_ms = effects.settings.initial_rebalance_delay_ms.min(remaining_ms);
                let remaining_ms = remaining_ms - delay_ms;
                self.initial_delay = Some(InitialDelay { remaining_ms, saw_new_member: false });
                self.wait(delay_ms, effects);
            }
            _ => self.complete_join(effects),
        }
    }

    /// Starts a generation of those who have joined. Static members stay until their sessions end.
    fn complete_join(&mut self, effects: &mut Effects) {
        let has_joined = |member: &Member| member.parked_join.is_some();
        self.evict_where(|it| !has_joined(it) && it.profile.instance_id.is_none(), effects);
        let incumbent = self.leader.as_ref().and_then(|leader| self.members.get(leader));
        let leader = incumbent.into_iter().chain(self.members.iter()).find(|it| has_joined(it));
        let timeout_ms = self.members.rebalance_timeout_ms();
        if leader.is_none() && !self.members.is_empty() {
            return self.wait(timeout_ms.max(MIN_REPEATED_WAIT_MS), effects);
        }
        self.leader = leader.map(|leader| leader.id.clone());
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.elect_protocol();
        self.charge_names();
        if self.members.is_empty() {
            effects.timers.cancel(self.rebalance_timer.take());
            return self.store(|_| Bytes::new(), effects);
        }
        self.state = State::CompletingRebalance;
        for member in self.members.iter() {
            if let Some(token) = member.parked_join {
                effects.reply(token, Reply::Join(self.join_reply(&member.id)));
            }
        }
        self.members.update_all(|member| {
            member.parked_join = None;
            member.is_new = false;
            member.owes_sync = true;
            member.renew(&self.id, effects);
        });
        self.wait(timeout_ms, effects);
    }

    fn wait(&mut self, delay_ms: u64, effects: &mut Effects) {
        let timer = effects.start_timer(delay_ms, &self.id, TimerKind::Rebalance);
        effects.timers.cancel(self.rebalance_timer.replace(timer));
    }

    /// Whether any member was evicted.
    fn evict_where(&mut self, is_late: impl Fn(&Member) -> bool, effects: &mut Effects) -> bool {
        let late = self.members.ids_where(is_late);
        for member_id in &late {
            tracing::info!(group = ?self.id, member = ?member_id, "a member missed a rebalance");
            self.evict(member_id, ErrorCode::UNKNOWN_MEMBER_ID, effects);
        }
        !late.is_empty()
    }
}

//! How members stay and go: heartbeats, commits, leaving, timeouts and unused member ids.

use super::members::Member;
use super::{ClassicGroup, State, join_refusal, sync_refusal};
use crate::group::budget::Claimant;
use crate::group::effects::Effects;
use crate::group::host::Reply;
use crate::group::map::{ENTRY_BYTES, take};
use crate::group::timers::{TIMER_BYTES, TimerKind};
use crate::protocol::heartbeat::HeartbeatRequest;
use crate::protocol::leave_group::MemberIdentity;
use crate::protocol::offset_commit::OffsetCommitRequest;
use crate::protocol::{ErrorCode, Str};

fn pending_bytes(member_id: &str) -> usize {
    2 * ENTRY_BYTES + TIMER_BYTES + member_id.len()
}

impl ClassicGroup {
    /// Checks that a request comes from a member of this generation.
    pub fn check_member(
        &self,
        member_id: &str,
        instance_id: &Option<Str>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        self.members.identify(member_id, instance_id.as_deref())?;
        if generation == self.generation { Ok(()) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    pub fn heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        self.check_member(&request.member_id, &request.group_instance_id, request.generation_id)?;
        self.members.renew(&request.member_id, &self.id, effects);
        match self.state {
            State::PreparingRebalance => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// Checks a commit's sender, and takes the commit as a heartbeat. Commits pass while joins are
    /// collected, because that is when members give up their partitions.
    pub fn accept_commit(
        &mut self,
        request: &OffsetCommitRequest,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let generation = request.generation_id_or_member_epoch;
        if generation < 0 && self.state == State::Empty {
            return Ok(());
        }
        self.check_member(&request.member_id, &request.group_instance_id, generation)?;
        if self.state == State::CompletingRebalance {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        self.members.renew(&request.member_id, &self.id, effects);
        Ok(())
    }

    /// Gives a code for each leaver.
    pub fn leave(&mut self, leavers: &[MemberIdentity], effects: &mut Effects) -> Vec<ErrorCode> {
        let outcomes = leavers.iter().map(|leaver| self.remove_leaver(leaver, effects));
        let codes: Vec<_> = outcomes.map(|outcome| outcome.err().unwrap_or_default()).collect();
        if codes.contains(&ErrorCode::NONE) {
            self.rebalance(effects);
        }
        codes
    }

    fn remove_leaver(
        &mut self,
        leaver: &MemberIdentity,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        if self.remove_pending(&leaver.member_id, effects) {
            return Ok(());
        }
        let member = match leaver.group_instance_id.as_deref() {
            // An administrator removes a static member by its instance id alone.
            Some(instance_id) if leaver.member_id.is_empty() => {
                self.members.by_instance(instance_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?
            }
            instance_id => self.members.identify(&leaver.member_id, instance_id)?,
        };
        self.evict(&member.id.clone(), ErrorCode::UNKNOWN_MEMBER_ID, effects);
        Ok(())
    }

    /// Acts on a member's timer. A member cannot heartbeat behind a parked request, so that counts
    /// as one, unless the member is new.
    pub fn check_session(&mut self, member_id: &str, effects: &mut Effects) {
        let Some(member) = self.members.get(member_id) else { return };
        let is_waiting = member.parked_join.is_some() || member.parked_sync.is_some();
        if member.expires_at_ms > effects.now.monotonic_ms {
            self.members.update(member_id, |member| member.restart_timer(&self.id, effects));
        } else if is_waiting && !member.is_new {
            self.members.update(member_id, |member| {
                member.timer = None;
                member.renew(&self.id, effects);
            });
        } else {
            tracing::info!(group = ?self.id, member = ?member_id, "a member's session timed out");
            self.evict(member_id, ErrorCode::UNKNOWN_MEMBER_ID, effects);
            self.rebalance(effects);
        }
    }

    /// Removes a member, stops its timer and refuses its parked requests with `code`.
    pub(super) fn evict(
        &mut self,
        member_id: &str,
        code: ErrorCode,
        effects: &mut Effects,
    ) -> Option<Member> {
        let mut member = self.members.remove(member_id)?;
        effects.timers.cancel(member.timer.take());
        if let Some(token) = member.parked_join.take() {
            effects.reply(token, Reply::Join(join_refusal(&member.id, code)));
        }
        if let Some(token) = member.parked_sync.take() {
            effects.reply(token, Reply::Sync(sync_refusal(code)));
        }
        Some(member)
    }

    pub(super) fn add_pending(
        &mut self,
        member_id: &Str,
        session_timeout_ms: i32,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        self.admit(pending_bytes(member_id), Claimant::Newcomer, effects)?;
        let kind = TimerKind::PendingMember(member_id.clone());
        let timer = effects.start_timer(session_timeout_ms.max(0) as u64, &self.id, kind);
        self.pending.insert(member_id.clone(), timer);
        self.pending_charge.add(pending_bytes(member_id));
        Ok(())
    }

    /// Whether the id was pending.
    pub(super) fn remove_pending(&mut self, member_id: &str, effects: &mut Effects) -> bool {
        let Some(timer) = take(&mut self.pending, member_id) else { return false };
        effects.timers.cancel(Some(timer));
        self.pending_charge.subtract(pending_bytes(member_id));
        true
    }

    /// Stops waiting for an id that was handed out.
    pub fn abandon_pending(&mut self, member_id: &str, effects: &mut Effects) {
        self.remove_pending(member_id, effects);
        self.complete_join_if_ready(effects);
    }

    /// Stops every timer, and tells the members that wait to join again.
    pub fn dissolve(&mut self, effects: &mut Effects) {
        for member_id in self.members.ids_where(|_| true) {
            self.evict(&member_id, ErrorCode::REBALANCE_IN_PROGRESS, effects);
        }
        effects.timers.cancel(self.rebalance_timer.take());
        for (_, timer) in std::mem::take(&mut self.pending) {
            effects.timers.cancel(Some(timer));
        }
        self.pending_charge.set(0);
    }
}

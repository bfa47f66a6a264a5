//! SyncGroup: taking the leader's assignments and handing them out.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::members::Member;
use super::{ClassicGroup, State};
use crate::group::budget::Claimant;
use crate::group::effects::Effects;
use crate::group::host::{Reply, Token};
use crate::protocol::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::protocol::{ErrorCode, Str};

pub fn sync_refusal(error_code: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse { error_code, ..Default::default() }
}

impl ClassicGroup {
    /// Gives a reply, `None` for a parked request, or a refusal.
    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        token: Token,
        effects: &mut Effects,
    ) -> Result<Option<SyncGroupResponse>, ErrorCode> {
        let member_id = &request.member_id;
        self.check_member(member_id, &request.group_instance_id, request.generation_id)?;
        if request.protocol_type.as_ref().is_some_and(|given| *given != self.protocol_type)
            || request.protocol_name.is_some() && request.protocol_name != self.protocol
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if self.state == State::PreparingRebalance {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        if self.state == State::CompletingRebalance && self.is_leader(member_id) {
            self.assign(request, effects).inspect_err(|_| self.rebalance(effects))?;
        }
        let must_wait = self.state == State::CompletingRebalance;
        self.members.update(member_id, |member| {
            member.owes_sync = false;
            member.renew(&self.id, effects);
            if must_wait && let Some(earlier) = member.parked_sync.replace(token) {
                effects.reply(earlier, Reply::Sync(sync_refusal(ErrorCode::REBALANCE_IN_PROGRESS)));
            }
        });
        if self.members.owing_sync() == 0 {
            effects.timers.cancel(self.rebalance_timer.take());
        }
        let member = self.members.get(member_id).filter(|_| !must_wait);
        Ok(member.map(|member| self.sync_reply(member)))
    }

    /// Stores the leader's assignments and answers those who wait for them.
    fn assign(
        &mut self,
        request: &SyncGroupRequest,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let given =
            request.assignments.iter().filter(|it| self.members.get(&it.member_id).is_some());
        let given: BTreeMap<&Str, &Bytes> =
            given.map(|it| (&it.member_id, &it.assignment)).collect();
        let new_bytes: usize = given.values().map(|assignment| assignment.len()).sum();
        let old_bytes: usize = self.members.iter().map(|member| member.assignment.len()).sum();
        self.admit(new_bytes.saturating_sub(old_bytes), Claimant::Resident, effects)?;
        self.store(|it| given.get(&it.id).copied().cloned().unwrap_or_default(), effects);
        for member in self.members.iter() {
            if let Some(token) = member.parked_sync {
                effects.reply(token, Reply::Sync(self.sync_reply(member)));
            }
        }
        self.members.update_all(|member| {
            if member.parked_sync.take().is_some() {
                member.renew(&self.id, effects);
            }
        });
        let (generation, members) = (self.generation, self.members.len());
        tracing::debug!(group = ?self.id, generation, members, "a group is stable");
        Ok(())
    }

    fn sync_reply(&self, member: &Member) -> SyncGroupResponse {
        SyncGroupResponse {
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            assignment: member.assignment.clone(),
            ..Default::default()
        }
    }
}

//! The requests of members, each routed by the protocol that its group uses. A request in the
//! other protocol may convert the group.

use super::Coordinator;
use crate::group::classic::{join_refusal, sync_refusal};
use crate::group::consumer::{ConsumerGroup, check_heartbeat};
use crate::group::effects::Effects;
use crate::group::entry::group_bytes;
use crate::group::host::{Context, Settings, Time, Token, Topics};
use crate::group::membership::Membership::{self, Classic, Consumer};
use crate::group::records::encode_group;
use crate::protocol::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use crate::protocol::heartbeat::{HeartbeatRequest, HeartbeatResponse};
use crate::protocol::join_group::{JoinGroupRequest, JoinGroupResponse};
use crate::protocol::leave_group::{
    LeaveGroupRequest, LeaveGroupResponse, MemberIdentity, MemberResponse,
};
use crate::protocol::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::protocol::{ApiError, ErrorCode};

impl Coordinator {
    pub fn handle_consumer_group_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        context: Context<'_>,
        principal: &str,
        now: Time,
    ) -> ConsumerGroupHeartbeatResponse {
        let checked = check_heartbeat(request, context.version, &self.effects.settings);
        let outcome = checked.and_then(|()| match self.membership(&request.group_id, now) {
            Ok((Consumer(group), effects)) => group.heartbeat(request, context, principal, effects),
            _ if request.member_epoch == 0 => {
                self.create_consumer_group(request, context, principal)
            }
            _ => Err(ApiError::new(
                ErrorCode::GROUP_ID_NOT_FOUND,
                "No group of this id uses the consumer protocol.",
            )),
        });
        self.groups.downgrade_if_due(&request.group_id, context.topics, &mut self.effects);
        outcome.unwrap_or_else(|ApiError { code, message }| ConsumerGroupHeartbeatResponse {
            error_code: code,
            error_message: Some(message.into()),
            ..Default::default()
        })
    }

    /// Creates or converts a group for its first member of the consumer protocol, but only once
    /// that member is sure to be let in.
    fn create_consumer_group(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        context: Context<'_>,
        principal: &str,
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        let (group_id, effects) = (request.group_id.detached(), &mut self.effects);
        let old = self.groups.membership(&group_id);
        // Stands in for a new group's own charge while its member is checked.
        let mut reserved = effects.budget.charge();
        let mut group = if let Some(Classic(old)) = old {
            ConsumerGroup::upgraded(old, context.topics, effects)?
        } else if effects.admit_group(&group_id, group_bytes(&group_id)) {
            reserved.set(group_bytes(&group_id));
            ConsumerGroup::new(group_id.clone(), &effects.budget)
        } else {
            let message = "The broker has no room for another group.";
            return Err(ApiError::new(ErrorCode::GROUP_MAX_SIZE_REACHED, message));
        };
        let admission = group.check_sender(request, context, principal, effects)?;
        if old.is_some() {
            effects.output.records.push(encode_group(&group_id, None));
        }
        drop(reserved);
        Ok(self.groups.with_group(&group_id, effects, |entry, effects| {
            group.establish(effects);
            let response = group.answer(admission, request, context, effects);
            entry.membership_mut().replace(Consumer(group), effects);
            response
        }))
    }

    /// `None` means that the request is parked: exactly one reply for `token` will be drained,
    /// perhaps at once.
    pub fn handle_join_group(
        &mut self,
        request: &JoinGroupRequest,
        context: Context<'_>,
        token: Token,
        now: Time,
    ) -> Option<JoinGroupResponse> {
        self.effects.now = now;
        let prepared = self.prepare_for_join(request, context.topics);
        let outcome = prepared.and_then(|()| match self.membership(&request.group_id, now)? {
            (Classic(group), effects) => group.join(request, context, token, effects),
            (Consumer(group), _) if group.is_empty() => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            (Consumer(group), effects) => group.classic_join(request, context, effects).map(Some),
        });
        self.groups.downgrade_if_due(&request.group_id, context.topics, &mut self.effects);
        outcome.unwrap_or_else(|code| Some(join_refusal(&request.member_id, code)))
    }

    /// Checks what needs no group, and makes a classic group for its first member.
    fn prepare_for_join(
        &mut self,
        request: &JoinGroupRequest,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        let Settings { min_session_timeout_ms: min, max_session_timeout_ms: max, .. } =
            self.effects.settings;
        let group_id = &request.group_id;
        if group_id.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        if !(min..=max).contains(&request.session_timeout_ms) {
            return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
        }
        if !request.member_id.is_empty() {
            return Ok(());
        }
        if self.groups.get(group_id).is_none() {
            if !self.effects.admit_group(group_id, group_bytes(group_id)) {
                return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
            }
            self.groups.with_group(group_id, &mut self.effects, |_, _| ());
        } else if self.groups.consumer_group(group_id).is_some_and(ConsumerGroup::is_empty) {
            self.groups.downgrade(group_id, topics, &mut self.effects);
        }
        Ok(())
    }

    /// `None` means that the request is parked, as for a join.
    pub fn handle_sync_group(
        &mut self,
        request: &SyncGroupRequest,
        topics: &dyn Topics,
        token: Token,
        now: Time,
    ) -> Option<SyncGroupResponse> {
        let outcome = self.membership(&request.group_id, now).and_then(|found| match found {
            (Classic(group), effects) => group.sync(request, token, effects),
            (Consumer(group), effects) => group.classic_sync(request, topics, effects).map(Some),
        });
        outcome.unwrap_or_else(|code| Some(sync_refusal(code)))
    }

    pub fn handle_heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        topics: &dyn Topics,
        now: Time,
    ) -> HeartbeatResponse {
        let outcome = self.membership(&request.group_id, now).and_then(|found| match found {
            (Classic(group), effects) => group.heartbeat(request, effects),
            (Consumer(group), effects) => group.classic_heartbeat(request, topics, effects),
        });
        HeartbeatResponse { error_code: outcome.err().unwrap_or_default(), ..Default::default() }
    }

    pub fn handle_leave_group(
        &mut self,
        request: &LeaveGroupRequest,
        context: Context<'_>,
        now: Time,
    ) -> LeaveGroupResponse {
        let is_batched = context.version >= 3;
        let single = MemberIdentity { member_id: request.member_id.clone(), ..Default::default() };
        let leavers = if is_batched { &request.members[..] } else { &[single] };
        let refusal = |error_code| LeaveGroupResponse { error_code, ..Default::default() };
        let codes = match self.membership(&request.group_id, now) {
            Ok((Classic(group), effects)) => group.leave(leavers, effects),
            Ok((Consumer(group), effects)) => group.classic_leave(leavers, effects),
            Err(code @ ErrorCode::UNKNOWN_MEMBER_ID) => vec![code; leavers.len()],
            Err(code) => return refusal(code),
        };
        self.groups.downgrade_if_due(&request.group_id, context.topics, &mut self.effects);
        if !is_batched {
            return refusal(codes[0]);
        }
        let members = leavers.iter().zip(codes).map(|(leaver, error_code)| MemberResponse {
            member_id: leaver.member_id.clone(),
            group_instance_id: leaver.group_instance_id.clone(),
            error_code,
        });
        LeaveGroupResponse { members: members.collect(), ..Default::default() }
    }

    /// The group that a member addresses.
    fn membership(
        &mut self,
        group_id: &str,
        now: Time,
    ) -> Result<(&mut Membership, &mut Effects), ErrorCode> {
        self.effects.now = now;
        Ok((self.groups.addressed(group_id)?, &mut self.effects))
    }
}

//! The groups of one partition of `__consumer_offsets`: loading, timers and membership requests.

use std::mem;

use bytes::Bytes;

use super::budget::{Budget, GroupCharge};
use super::classic::{ClassicGroup, join_refusal, sync_refusal};
use super::effects::Effects;
use super::host::{Context, Output, Settings, Time, Token};
use super::map::{ENTRY_BYTES, Map, take};
use super::offsets::Offsets;
use super::records::{Change, GroupMetadataValue, ReplayError};
use super::timers::{TIMER_BYTES, TimerId, TimerKind};
use crate::protocol::heartbeat::{HeartbeatRequest, HeartbeatResponse};
use crate::protocol::join_group::{JoinGroupRequest, JoinGroupResponse};
use crate::protocol::leave_group::{
    LeaveGroupRequest, LeaveGroupResponse, MemberIdentity, MemberResponse,
};
use crate::protocol::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::protocol::{ErrorCode, Str};

/// One call of `expire` stops after this many timers or records, to let other work run.
const EXPIRE_STEPS: usize = 256;

/// Offsets are kept apart from membership, because they outlive it and do not depend on its
/// protocol.
pub(super) struct Group {
    pub membership: ClassicGroup,
    pub offsets: Offsets,
    pub retention_timer: Option<TimerId>,
    _charge: GroupCharge,
}

/// The size of a group that has no members or offsets, with its two timers and its maps' sentinels.
pub(super) fn group_bytes(group_id: &str) -> usize {
    size_of::<(Str, Group)>() + 2 * TIMER_BYTES + 12 * ENTRY_BYTES + group_id.len()
}

/// The state machine of one partition of `__consumer_offsets`. Its host must:
///
/// 1. Feed the partition's records to [`replay`](Self::replay), then call [`loaded`](Self::loaded)
///    and [`forget_deleted_topics`](Self::forget_deleted_topics).
/// 2. Call a `handle_*` for each request, and [`expire`](Self::expire) at
///    [`next_deadline`](Self::next_deadline).
/// 3. After each call, [`drain`](Self::drain) and append the records. State changes before its
///    records are durable, so every reply, returned or drained, waits for all records so far.
/// 4. If an append fails, drop the coordinator, refuse the requests that wait, and load a new one.
pub struct Coordinator {
    pub(super) groups: Map<Str, Group>,
    pub(super) effects: Effects,
}

impl Coordinator {
    /// Member ids are made from `seed`, so it must differ at every load.
    pub fn new(settings: Settings, budget: Budget, seed: u64) -> Self {
        Self { groups: Map::new(), effects: Effects::new(settings, budget, seed) }
    }

    /// Loads one record. One of an unknown type is skipped.
    pub fn replay(&mut self, key: &Bytes, value: Option<&Bytes>) -> Result<(), ReplayError> {
        if let Some(change) = Change::decode(key, value)? {
            self.apply(&change);
        }
        Ok(())
    }

    /// Ends loading. Every member gets a whole session in which to find this coordinator.
    pub fn loaded(&mut self, now: Time) {
        self.effects.now = now;
        for group in self.groups.values_mut() {
            group.schedule_retention(&mut self.effects);
            group.membership.resume(&mut self.effects);
        }
    }

    pub fn drain(&mut self) -> Output {
        mem::take(&mut self.effects.output)
    }

    /// When to call `expire`, in the milliseconds of [`Time::monotonic_ms`].
    pub fn next_deadline(&self) -> Option<u64> {
        self.effects.timers.next_deadline_ms()
    }

    /// Acts on a bounded number of the deadlines up to and including `now`. If more are due,
    /// `next_deadline` stays in the past.
    pub fn expire(&mut self, now: Time) {
        self.effects.now = now;
        for _ in 0..EXPIRE_STEPS {
            let effects = &mut self.effects;
            let Some(timer) = effects.timers.pop_due(now.monotonic_ms) else { return };
            let group = self.groups.get_mut(&timer.group_id);
            let membership = &mut group.expect("a group's timers end with it").membership;
            match timer.kind {
                TimerKind::Session(id) => membership.check_session(&id, effects),
                TimerKind::PendingMember(id) => membership.abandon_pending(&id, effects),
                TimerKind::Rebalance => membership.end_wait(effects),
                TimerKind::Retention => self.check_retention(&timer.group_id),
            }
            if self.effects.output.records.len() >= EXPIRE_STEPS {
                return;
            }
        }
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
        let outcome = self.create_for_join(request).and_then(|()| {
            let group = self.groups.get_mut(&request.group_id);
            let group = group.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
            group.membership.join(request, context, token, &mut self.effects)
        });
        outcome.unwrap_or_else(|code| Some(join_refusal(&request.member_id, code)))
    }

    /// Checks what needs no group, and creates the group for its first member.
    fn create_for_join(&mut self, request: &JoinGroupRequest) -> Result<(), ErrorCode> {
        let Settings { min_session_timeout_ms: min, max_session_timeout_ms: max, .. } =
            self.effects.settings;
        let group_id = &request.group_id;
        if group_id.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        if !(min..=max).contains(&request.session_timeout_ms) {
            return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
        }
        if request.member_id.is_empty() && !self.groups.contains_key(group_id) {
            if !self.effects.admit_group(group_id, group_bytes(group_id)) {
                return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
            }
            self.with_group(group_id, |_, _| ());
        }
        Ok(())
    }

    /// `None` means that the request is parked, as for a join.
    pub fn handle_sync_group(
        &mut self,
        request: &SyncGroupRequest,
        token: Token,
        now: Time,
    ) -> Option<SyncGroupResponse> {
        self.membership(&request.group_id, now)
            .and_then(|(group, effects)| group.sync(request, token, effects))
            .unwrap_or_else(|code| Some(sync_refusal(code)))
    }

    pub fn handle_heartbeat(&mut self, request: &HeartbeatRequest, now: Time) -> HeartbeatResponse {
        let outcome = self
            .membership(&request.group_id, now)
            .and_then(|(group, effects)| group.heartbeat(request, effects));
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
            Ok((group, effects)) => group.leave(leavers, effects),
            Err(code @ ErrorCode::UNKNOWN_MEMBER_ID) => vec![code; leavers.len()],
            Err(code) => return refusal(code),
        };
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
    ) -> Result<(&mut ClassicGroup, &mut Effects), ErrorCode> {
        self.effects.now = now;
        if group_id.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        let group = self.groups.get_mut(group_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        Ok((&mut group.membership, &mut self.effects))
    }

    /// Makes a change to durable state, and queues its record.
    pub(super) fn write(&mut self, change: &Change) {
        self.effects.output.records.push(change.encode());
        self.apply(change);
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Offset(key, Some(value)) => {
                self.with_group(&key.group, |group, _| group.offsets.set(key, value));
            }
            Change::Offset(key, None) => {
                if let Some(group) = self.groups.get_mut(&key.group) {
                    group.offsets.remove(key);
                }
            }
            Change::Group(group_id, Some(value)) => {
                self.with_group(group_id, |group, effects| group.membership.apply(value, effects));
            }
            Change::Group(group_id, None) => self.remove_group(group_id),
        }
    }

    /// Offsets have tombstones of their own, so any that remain keep the group, without members.
    fn remove_group(&mut self, group_id: &str) {
        let Some(group) = self.groups.get_mut(group_id) else { return };
        group.membership.apply(&GroupMetadataValue::default(), &mut self.effects);
        group.membership.cancel_waits(&mut self.effects);
        if group.offsets.is_empty() {
            self.effects.timers.cancel(group.retention_timer);
            take(&mut self.groups, group_id);
        }
    }

    /// Runs `change` on a group, which is created if need be.
    fn with_group(&mut self, group_id: &Str, change: impl FnOnce(&mut Group, &mut Effects)) {
        let effects = &mut self.effects;
        if let Some(group) = self.groups.get_mut(group_id) {
            return change(group, effects);
        }
        let group_id = group_id.detached();
        let mut group = Group {
            membership: ClassicGroup::new(group_id.clone(), &effects.budget),
            offsets: Offsets::new(&effects.budget),
            retention_timer: None,
            _charge: effects.budget.charge_group(group_bytes(&group_id)),
        };
        group.schedule_retention(effects);
        change(&mut group, effects);
        self.groups.insert(group_id, group);
    }
}

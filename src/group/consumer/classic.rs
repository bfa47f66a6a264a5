//! The classic protocol's requests, from members that have not moved to the new one yet.
//!
//! No member leads and none waits for another. A JoinGroup says what its member owns and takes one
//! step, the generation is the member's epoch, and a Heartbeat asks for another JoinGroup whenever
//! there is a step to take.

use bytes::Bytes;

use super::ConsumerGroup;
use super::members::{Member, Profile, Stage};
use super::partitions::{from_named, to_named};
use super::records::ClassicMemberMetadata;
use crate::group::classic::{self, MAX_PROTOCOLS, join_refusal};
use crate::group::effects::Effects;
use crate::group::host::{Context, Topics};
use crate::protocol::consumer::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, PROTOCOL_TYPE,
};
use crate::protocol::heartbeat::HeartbeatRequest;
use crate::protocol::join_group::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse};
use crate::protocol::leave_group::MemberIdentity;
use crate::protocol::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::protocol::{ErrorCode, Message, Str, Version};

/// What a member subscribes to and owns. A client may list an eager assignor first and leave out
/// of that one's metadata what it owns, so all of them are read.
pub(super) fn read_subscription(
    protocols: &[JoinGroupRequestProtocol],
) -> Option<ConsumerProtocolSubscription> {
    let mut all = protocols.iter().map(|protocol| {
        let metadata = Some(&protocol.metadata).filter(|metadata| metadata.len() >= 2)?;
        // Every version starts as version 0 does, and some clients get the rest wrong.
        let start =
            || ConsumerProtocolSubscription::from_bytes(&metadata.slice(2..), Version::classic(0));
        ConsumerProtocolSubscription::parse(metadata).or_else(|_| start()).ok()
    });
    let mut first = all.next()??;
    first.owned_partitions.extend(all.flatten().flat_map(|other| other.owned_partitions));
    Some(first)
}

/// What a member is assigned, in the version of its own subscription.
pub(super) fn classic_assignment(member: &Member, topics: &dyn Topics) -> Bytes {
    let assigned_partitions = to_named(&member.progress.assigned, topics);
    let metadata = member.profile.protocols().first().map(|protocol| &protocol.metadata);
    let version = metadata.and_then(|it| it.first_chunk()).map_or(0, |&it| i16::from_be_bytes(it));
    ConsumerProtocolAssignment { assigned_partitions, user_data: None }.serialize_as(version)
}

impl ConsumerGroup {
    /// `given` must keep no request alive.
    pub(super) fn classic_profile(
        &self,
        given: classic::Profile,
        subscription: &ConsumerProtocolSubscription,
    ) -> Result<Profile, ErrorCode> {
        let shared = self.subscription(&subscription.topics, &Str::default());
        Ok(Profile {
            instance_id: given.instance_id,
            rack_id: subscription.rack_id.as_ref().filter(|it| !it.is_empty()).map(Str::detached),
            client_id: given.client_id,
            client_host: given.client_host,
            principal: Str::default(),
            subscription: shared.map_err(|error| error.code)?,
            rebalance_timeout_ms: given.rebalance_timeout_ms,
            assignor: None,
            classic: Some(ClassicMemberMetadata {
                session_timeout_ms: given.session_timeout_ms,
                supported_protocols: given.protocols,
            }),
        })
    }

    pub fn classic_join(
        &mut self,
        request: &JoinGroupRequest,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let instance_id = request.group_instance_id.as_deref();
        let old = match instance_id {
            Some(id) if request.member_id.is_empty() => self.members.by_instance(id),
            Some(_) => Some(self.members.identify(&request.member_id, instance_id)?),
            None => self.members.get(&request.member_id),
        };
        let subscription = self.check_classic_joiner(request, old, effects)?;
        let mut member_id = request.member_id.detached();
        if member_id.is_empty() {
            member_id = effects.new_member_id(instance_id.unwrap_or(context.client_id));
            // The id need not be remembered, because any id may join.
            if instance_id.is_none() && context.version >= 4 {
                return Ok(join_refusal(&member_id, ErrorCode::MEMBER_ID_REQUIRED));
            }
        }
        let mut given = classic::profile_of(request, context).detached();
        given.instance_id = given.instance_id.or_else(|| old?.profile.instance_id.clone());
        let profile = self.classic_profile(given, &subscription)?;
        let admission = self.admit(member_id, profile, old, context.topics, effects);
        let member_id = self.seat(admission.map_err(|error| error.code)?, context.topics, effects);
        let owned = from_named(&subscription.owned_partitions, context.topics);
        self.reconcile(&member_id, Some(&owned), context.topics, effects);
        self.renew(&member_id, effects);
        self.end_step(&member_id);
        self.start_step(&member_id, effects);
        let member = self.members.known(&member_id);
        Ok(JoinGroupResponse {
            generation_id: member.progress.epoch,
            protocol_type: Some(Str::from_static(PROTOCOL_TYPE)),
            protocol_name: member.profile.protocols().first().map(|it| it.name.clone()),
            member_id,
            ..Default::default()
        })
    }

    /// Classic members must have a protocol in common, for the day when the group goes back.
    fn check_classic_joiner(
        &self,
        request: &JoinGroupRequest,
        old: Option<&Member>,
        effects: &mut Effects,
    ) -> Result<ConsumerProtocolSubscription, ErrorCode> {
        let (protocols, settings) = (&request.protocols, &effects.settings.consumer);
        let is_newcomer = old.is_none_or(|old| old.profile.classic.is_none());
        if is_newcomer && !settings.may_upgrade && !settings.may_downgrade {
            effects.warn(&self.id, "group.consumer.migration.policy keeps classic members out");
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let fits = request.protocol_type == PROTOCOL_TYPE
            && protocols.len() <= MAX_PROTOCOLS
            && protocols.iter().any(|it| self.members.all_classic_support(&it.name));
        let subscription = fits.then(|| read_subscription(protocols)).flatten();
        subscription.ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)
    }

    fn classic_member(
        &self,
        member_id: &str,
        instance_id: &Option<Str>,
        generation: i32,
    ) -> Result<&Member, ErrorCode> {
        match self.members.identify(member_id, instance_id.as_deref())? {
            member if member.profile.classic.is_none() => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            member if member.progress.epoch != generation => Err(ErrorCode::ILLEGAL_GENERATION),
            member => Ok(member),
        }
    }

    pub fn classic_sync(
        &mut self,
        request: &SyncGroupRequest,
        topics: &dyn Topics,
        effects: &mut Effects,
    ) -> Result<SyncGroupResponse, ErrorCode> {
        let SyncGroupRequest { member_id, group_instance_id, generation_id, .. } = request;
        let member = self.classic_member(member_id, group_instance_id, *generation_id)?;
        // One that joined just before the conversion names the protocol that was elected then.
        let offers = |name: &Str| member.profile.protocols().iter().any(|it| it.name == *name);
        if request.protocol_type.as_ref().is_some_and(|given| *given != PROTOCOL_TYPE)
            || !request.protocol_name.as_ref().is_none_or(offers)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        // A member that is revoking needs this reply, to learn what to give up.
        let progress = &member.progress;
        if progress.epoch != self.assignment_epoch && progress.stage != Stage::Revoking {
            self.start_step(member_id, effects);
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        let assignment = classic_assignment(member, topics);
        self.end_step(member_id);
        self.renew(member_id, effects);
        Ok(SyncGroupResponse {
            protocol_type: request.protocol_type.clone(),
            protocol_name: request.protocol_name.clone(),
            assignment,
            ..Default::default()
        })
    }

    pub fn classic_heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        topics: &dyn Topics,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let HeartbeatRequest { member_id, group_instance_id, generation_id, .. } = request;
        self.classic_member(member_id, group_instance_id, *generation_id)?;
        self.renew(member_id, effects);
        // Otherwise the other members' heartbeats notice changes to topics.
        if self.members.are_all_classic() {
            self.update_targets(topics, effects);
        }
        if self.is_assignment_due(effects) || self.has_step_for(self.members.known(member_id)) {
            self.start_step(member_id, effects);
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        Ok(())
    }

    /// Gives a code for each leaver. Administrators remove members of either protocol this way.
    pub fn classic_leave(
        &mut self,
        leavers: &[MemberIdentity],
        effects: &mut Effects,
    ) -> Vec<ErrorCode> {
        let outcomes = leavers.iter().map(|leaver| {
            let member = match leaver.group_instance_id.as_deref() {
                Some(instance_id) if leaver.member_id.is_empty() => {
                    self.members.by_instance(instance_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?
                }
                instance_id => self.members.identify(&leaver.member_id, instance_id)?,
            };
            self.store_removal(&member.id.clone(), effects);
            Ok(())
        });
        let codes: Vec<_> = outcomes.map(|outcome| outcome.err().unwrap_or_default()).collect();
        if codes.contains(&ErrorCode::NONE) {
            self.raise_epoch(effects);
        }
        codes
    }
}

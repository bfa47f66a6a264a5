//! The classic protocol's requests, from members that have not moved to the new one yet.
//!
//! No member leads and none waits for another. A JoinGroup says what its member owns and takes one
//! step, the generation is the member's epoch, and a Heartbeat asks for another JoinGroup whenever
//! there is a step to take.

use super::ConsumerGroup;
use super::admission::Admission;
use super::current::MemberState;
use super::member::Member;
use super::migration::{classic_assignment, classic_profile, read_subscription};
use super::partitions::from_named;
use crate::group::classic::{self, MAX_PROTOCOLS, join_refusal};
use crate::group::effects::Effects;
use crate::group::host::{Context, Topics};
use crate::protocol::consumer::{ConsumerProtocolSubscription, PROTOCOL_TYPE};
use crate::protocol::heartbeat::HeartbeatRequest;
use crate::protocol::join_group::{JoinGroupRequest, JoinGroupResponse};
use crate::protocol::leave_group::MemberIdentity;
use crate::protocol::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::protocol::{ErrorCode, Str};

impl ConsumerGroup {
    pub fn classic_join(
        &mut self,
        request: &JoinGroupRequest,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let instance_id = request.group_instance_id.as_deref();
        let old = match instance_id {
            Some(id) if request.member_id.is_empty() => self.stored.members().by_instance(id),
            Some(_) => Some(self.stored.members().identify(&request.member_id, instance_id)?),
            None => self.stored.members().get(&request.member_id),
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
        let mut given = classic::Profile::of(request, context).detached();
        given.instance_id = given.instance_id.or_else(|| old?.profile.instance_id.clone());
        let profile = classic_profile(self.stored.members(), given, &subscription)?;
        let admission =
            Admission::check(&self.stored, member_id, profile, old, context.topics, effects);
        let member_id = self.admit(admission.map_err(|error| error.code)?, context.topics, effects);
        let owned = from_named(&subscription.owned_partitions, context.topics);
        self.reconcile(&member_id, Some(&owned), context.topics, effects);
        self.stored.session(&member_id).renew(effects);
        self.stored.session(&member_id).end_step();
        self.stored.session(&member_id).start_step(effects);
        let member = self.stored.members().known(&member_id);
        Ok(JoinGroupResponse {
            generation_id: member.current.epoch,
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
            effects.warn(
                self.stored.id(),
                "group.consumer.migration.policy keeps classic members out",
            );
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let fits = request.protocol_type == PROTOCOL_TYPE
            && protocols.len() <= MAX_PROTOCOLS
            && protocols.iter().any(|it| self.stored.members().all_classic_support(&it.name));
        let subscription = fits.then(|| read_subscription(protocols)).flatten();
        subscription.ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)
    }

    fn classic_member(
        &self,
        member_id: &str,
        instance_id: &Option<Str>,
        generation: i32,
    ) -> Result<&Member, ErrorCode> {
        match self.stored.members().identify(member_id, instance_id.as_deref())? {
            member if member.profile.classic.is_none() => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            member if member.current.epoch != generation => Err(ErrorCode::ILLEGAL_GENERATION),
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
        let current = &member.current;
        if current.epoch != self.stored.assignment_epoch()
            && current.state != MemberState::UnrevokedPartitions
        {
            self.stored.session(member_id).start_step(effects);
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        let assignment = classic_assignment(member, topics);
        self.stored.session(member_id).end_step();
        self.stored.session(member_id).renew(effects);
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
        self.stored.session(member_id).renew(effects);
        // Otherwise the other members' heartbeats notice changes to topics.
        if self.stored.members().are_all_classic() {
            self.assigner.update(&mut self.stored, topics, effects);
        }
        if self.assigner.is_due(&self.stored, effects) || self.builder(member_id).has_step() {
            self.stored.session(member_id).start_step(effects);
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
                Some(instance_id) if leaver.member_id.is_empty() => self
                    .stored
                    .members()
                    .by_instance(instance_id)
                    .ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?,
                instance_id => self.stored.members().identify(&leaver.member_id, instance_id)?,
            };
            self.stored.store_removal(&member.id.clone(), effects);
            Ok(())
        });
        let codes: Vec<_> = outcomes.map(|outcome| outcome.err().unwrap_or_default()).collect();
        if codes.contains(&ErrorCode::NONE) {
            self.stored.raise_epoch(effects);
        }
        codes
    }
}

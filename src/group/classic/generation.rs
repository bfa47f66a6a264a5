//! What the members of one generation have agreed on, and the replies and the record that tell it.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::member::Member;
use super::members::Members;
use crate::group::budget::{Budget, Charge};
use crate::group::records::{GroupMetadataValue, MemberMetadata};
use crate::protocol::consumer::{ConsumerProtocolSubscription, PROTOCOL_TYPE};
use crate::protocol::join_group::{JoinGroupResponse, JoinGroupResponseMember};
use crate::protocol::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::protocol::{Message, Str, Version};

/// A classic group's current generation: its number, its protocol and its leader.
pub struct Generation {
    id: i32,
    /// Empty for a group that has only ever stored offsets.
    protocol_type: Str,
    protocol: Option<Str>,
    /// It may have left since.
    leader: Option<Str>,
    stored_unix_ms: i64,
    names_charge: Charge,
}

impl Generation {
    pub fn new(budget: &Budget) -> Self {
        Self {
            id: 0,
            protocol_type: Str::default(),
            protocol: None,
            leader: None,
            stored_unix_ms: -1,
            names_charge: budget.charge(),
        }
    }

    pub fn id(&self) -> i32 {
        self.id
    }

    pub fn protocol_type(&self) -> &Str {
        &self.protocol_type
    }

    pub fn protocol(&self) -> Option<&Str> {
        self.protocol.as_ref()
    }

    pub fn leader(&self) -> Option<&Str> {
        self.leader.as_ref()
    }

    /// When the group last became empty or stable, or -1.
    pub fn stored_unix_ms(&self) -> i64 {
        self.stored_unix_ms
    }

    pub fn is_of_consumers(&self) -> bool {
        self.protocol_type == PROTOCOL_TYPE
    }

    pub fn is_leader(&self, member_id: &str) -> bool {
        self.leader.as_deref() == Some(member_id)
    }

    pub fn metadata_of<'a>(&self, member: &'a Member) -> Option<&'a Bytes> {
        member.profile.metadata(self.protocol.as_ref()?)
    }

    /// The topics that members subscribe to, or `None` if their metadata does not tell.
    pub fn subscribed_topics(&self, members: &Members) -> Option<BTreeSet<Str>> {
        if !members.is_empty() && !self.is_of_consumers() {
            return None;
        }
        let mut topics = BTreeSet::new();
        for member in members.iter() {
            let preferred = member.profile.protocols.first().map(|protocol| &protocol.metadata);
            let metadata = self.metadata_of(member).or(preferred).filter(|it| it.len() >= 2)?;
            // Every version starts as version 0 does, and some clients get the rest wrong.
            let subscription =
                ConsumerProtocolSubscription::from_bytes(&metadata.slice(2..), Version::classic(0));
            topics.extend(subscription.ok()?.topics);
        }
        Some(topics)
    }

    /// Whether the protocol that a request names, if it names one, is this generation's.
    pub fn has_protocol_of(&self, request: &SyncGroupRequest) -> bool {
        request.protocol_type.as_ref().is_none_or(|given| *given == self.protocol_type)
            && (request.protocol_name.is_none() || request.protocol_name == self.protocol)
    }

    /// The first member of an empty group chooses it.
    pub fn set_protocol_type(&mut self, protocol_type: &Str) {
        self.protocol_type = protocol_type.detached();
        self.charge_names();
    }

    /// Follows a static member to its new id. Returns whether it is the leader.
    pub fn rename_member(&mut self, old_id: &str, id: &Str) -> bool {
        let is_leader = self.is_leader(old_id);
        if is_leader {
            self.leader = Some(id.clone());
        }
        is_leader
    }

    /// Becomes the next generation. One without members has no leader and no protocol.
    pub fn advance(&mut self, leader: Option<Str>, protocol: Option<Str>) {
        self.id = self.id.checked_add(1).unwrap_or(1);
        (self.leader, self.protocol) = (leader, protocol);
        self.charge_names();
    }

    /// Tells a member of the current generation, and its leader of every member.
    pub fn join_reply(&self, member_id: &Str, members: &Members) -> JoinGroupResponse {
        let mut reply = JoinGroupResponse {
            generation_id: self.id,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            member_id: member_id.clone(),
            ..Default::default()
        };
        if self.is_leader(member_id) {
            reply.members.extend(members.iter().map(|member| JoinGroupResponseMember {
                member_id: member.id.clone(),
                group_instance_id: member.profile.instance_id.clone(),
                metadata: self.metadata_of(member).cloned().unwrap_or_default(),
            }));
        }
        reply
    }

    pub fn sync_reply(&self, member: &Member) -> SyncGroupResponse {
        SyncGroupResponse {
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            assignment: member.assignment.clone(),
            ..Default::default()
        }
    }

    /// The GroupMetadata record of these members with the given assignments.
    pub fn to_record(
        &self,
        members: &Members,
        assignment: impl Fn(&Member) -> Bytes,
        now_unix_ms: i64,
    ) -> GroupMetadataValue {
        let members = members.iter().map(|member| MemberMetadata {
            member_id: member.id.clone(),
            group_instance_id: member.profile.instance_id.clone(),
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            rebalance_timeout: member.profile.rebalance_timeout_ms,
            session_timeout: member.profile.session_timeout_ms,
            subscription: self.metadata_of(member).cloned().unwrap_or_default(),
            assignment: assignment(member),
        });
        GroupMetadataValue {
            protocol_type: self.protocol_type.clone(),
            generation: self.id,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            current_state_timestamp: now_unix_ms,
            members: members.collect(),
        }
    }

    pub fn apply(&mut self, value: &GroupMetadataValue) {
        self.id = value.generation;
        self.protocol_type = value.protocol_type.detached();
        let protocol = value.protocol.as_ref().map(Str::detached).unwrap_or_default();
        self.protocol = (!value.members.is_empty()).then_some(protocol);
        self.leader = value.leader.as_ref().map(Str::detached);
        self.stored_unix_ms = value.current_state_timestamp;
        self.charge_names();
    }

    /// These names can outlive the members that they came from.
    fn charge_names(&mut self) {
        let names = [&self.protocol, &self.leader].into_iter().flatten().map(|name| name.len());
        self.names_charge.set(self.protocol_type.len() + names.sum::<usize>());
    }
}

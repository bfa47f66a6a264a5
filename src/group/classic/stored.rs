//! A group's GroupMetadata record: writing it, and applying it both live and when loading.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::members::Member;
use super::{ClassicGroup, State};
use crate::group::effects::Effects;
use crate::group::records::{GroupMetadataValue, MemberMetadata, encode_group};
use crate::protocol::join_group::JoinGroupRequestProtocol;
use crate::protocol::{ErrorCode, Str};

impl ClassicGroup {
    /// Records this generation with the given assignments, which makes the group stable or empty.
    pub(super) fn store(&mut self, assignment: impl Fn(&Member) -> Bytes, effects: &mut Effects) {
        let members = self.members.iter().map(|member| MemberMetadata {
            member_id: member.id.clone(),
            group_instance_id: member.profile.instance_id.clone(),
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            rebalance_timeout: member.profile.rebalance_timeout_ms,
            session_timeout: member.profile.session_timeout_ms,
            subscription: self.metadata_of(member).cloned().unwrap_or_default(),
            assignment: assignment(member),
        });
        let value = GroupMetadataValue {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            current_state_timestamp: effects.now.unix_ms,
            members: members.collect(),
        };
        effects.output.records.push(encode_group(&self.id, Some(&value)));
        self.apply(&value, effects);
    }

    /// Makes the group what the record says. A member that agrees with it keeps what is not
    /// stored: its other protocols, its session and its parked requests.
    pub fn apply(&mut self, value: &GroupMetadataValue, effects: &mut Effects) {
        self.state = if value.members.is_empty() { State::Empty } else { State::Stable };
        self.generation = value.generation;
        self.protocol_type = value.protocol_type.detached();
        let protocol = value.protocol.as_ref().map(Str::detached).unwrap_or_default();
        self.protocol = (!value.members.is_empty()).then(|| protocol.clone());
        self.leader = value.leader.as_ref().map(Str::detached);
        self.stored_unix_ms = value.current_state_timestamp;
        self.charge_names();

        let kept: BTreeSet<&Str> = value.members.iter().map(|member| &member.member_id).collect();
        for member_id in self.members.ids_where(|member| !kept.contains(&member.id)) {
            self.evict(&member_id, ErrorCode::UNKNOWN_MEMBER_ID, effects);
        }
        for stored in &value.members {
            if self.members.get(&stored.member_id).is_none() {
                self.members
                    .insert(Member { id: stored.member_id.detached(), ..Default::default() });
            }
            self.members.update(&stored.member_id, |member| restore(member, stored, &protocol));
        }
    }

    /// Starts the timers of a group that has been loaded. One that has just come back from the
    /// consumer protocol has no leader, and needs an assignment.
    pub fn resume(&mut self, effects: &mut Effects) {
        self.members.update_all(|member| member.renew(&self.id, effects));
        if self.leader.is_none() || self.members.len() > effects.settings.max_group_members {
            self.rebalance(effects);
        }
    }
}

fn restore(member: &mut Member, stored: &MemberMetadata, protocol: &Str) {
    let profile = &mut member.profile;
    profile.instance_id = stored.group_instance_id.as_ref().map(Str::detached);
    profile.client_id = stored.client_id.detached();
    profile.client_host = stored.client_host.detached();
    profile.session_timeout_ms = stored.session_timeout;
    profile.rebalance_timeout_ms = match stored.rebalance_timeout {
        -1 => stored.session_timeout,
        timeout_ms => timeout_ms,
    };
    if profile.metadata(protocol) != Some(&stored.subscription) {
        let metadata = Bytes::copy_from_slice(&stored.subscription);
        profile.protocols = vec![JoinGroupRequestProtocol { name: protocol.clone(), metadata }];
    }
    if member.assignment != stored.assignment {
        member.assignment = Bytes::copy_from_slice(&stored.assignment);
    }
}

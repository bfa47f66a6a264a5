//! Turning a group's state into records, and records into its state. Both a live change and a
//! loaded one go through `apply`.

use std::rc::Rc;

use bytes::Bytes;

use super::current::{CurrentAssignment, MemberState};
use super::member::Profile;
use super::members::Members;
use super::partitions::{Held, Partitions, by_topic, flatten};
use super::records::{
    ClassicMemberMetadata, ConsumerChange, ConsumerGroupMetadataValue,
    CurrentMemberAssignmentValue, HeldPartitions, MaybeClassic, MemberMetadataValue,
    TargetAssignmentMemberValue, TargetAssignmentMetadataValue,
};
use super::session::Session;
use super::subscription::Subscription;
use crate::group::effects::Effects;
use crate::protocol::Str;
use crate::protocol::join_group::JoinGroupRequestProtocol;

/// A member's epoch is never below this once it has joined, because 0 asks to join.
pub const FIRST_EPOCH: i32 = 1;

/// All that a consumer group's records say. It changes only by writing or loading one.
pub struct StoredGroup {
    id: Str,
    epoch: i32,
    /// The epoch that the members' targets were computed for.
    assignment_epoch: i32,
    /// Of the subscribed topics' ids and sizes, to notice a change even across a restart.
    topics_hash: i64,
    /// When the last member left, or -1.
    emptied_unix_ms: i64,
    members: Members,
}

impl StoredGroup {
    /// A group whose targets are up to date, and of which nothing has been written yet.
    pub fn new(id: Str, epoch: i32, members: Members) -> Self {
        Self { id, epoch, assignment_epoch: epoch, topics_hash: 0, emptied_unix_ms: -1, members }
    }

    pub fn id(&self) -> &Str {
        &self.id
    }

    pub fn epoch(&self) -> i32 {
        self.epoch
    }

    pub fn assignment_epoch(&self) -> i32 {
        self.assignment_epoch
    }

    pub fn topics_hash(&self) -> i64 {
        self.topics_hash
    }

    pub fn emptied_unix_ms(&self) -> i64 {
        self.emptied_unix_ms
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    /// The member must be there.
    pub fn session(&mut self, member_id: &str) -> Session<'_> {
        self.members.session(&self.id, member_id)
    }

    pub fn next_epoch(&self) -> i32 {
        self.epoch.checked_add(1).unwrap_or(FIRST_EPOCH)
    }

    pub fn apply(&mut self, change: &ConsumerChange, effects: &mut Effects) {
        match change {
            ConsumerChange::Group(Some(value)) => {
                (self.epoch, self.topics_hash) = (value.epoch, value.metadata_hash);
                self.emptied_unix_ms = value.emptied_timestamp;
            }
            ConsumerChange::AssignmentEpoch(Some(value)) => {
                self.assignment_epoch = value.assignment_epoch;
            }
            ConsumerChange::Member(id, Some(value)) => {
                self.members.set_profile(id, self.profile_from(value));
            }
            ConsumerChange::Target(id, Some(value)) => {
                self.members.set_target(id, flatten(&value.topic_partitions));
            }
            ConsumerChange::Current(id, Some(value)) => {
                self.members.set_current(id, current_from(value));
            }
            // A member's three tombstones come in one batch, so any of them can stand for all.
            ConsumerChange::Member(id, None)
            | ConsumerChange::Target(id, None)
            | ConsumerChange::Current(id, None) => {
                let member = self.members.remove(id);
                effects.timers.cancel(member.and_then(|member| member.deadlines.timer));
            }
            // The coordinator removes the group itself.
            ConsumerChange::Group(None) | ConsumerChange::AssignmentEpoch(None) => {}
        }
    }

    fn write(&mut self, change: &ConsumerChange, effects: &mut Effects) {
        effects.output.records.push(change.encode(&self.id));
        self.apply(change, effects);
    }

    pub fn store_epoch(&mut self, epoch: i32, metadata_hash: i64, effects: &mut Effects) {
        let emptied_timestamp = if self.members.is_empty() { effects.now.unix_ms } else { -1 };
        let value = ConsumerGroupMetadataValue { epoch, metadata_hash, emptied_timestamp };
        self.write(&ConsumerChange::Group(Some(value)), effects);
    }

    /// Makes the targets out of date.
    pub fn raise_epoch(&mut self, effects: &mut Effects) {
        self.store_epoch(self.next_epoch(), self.topics_hash, effects);
    }

    pub fn store_assignment_epoch(&mut self, assignment_epoch: i32, effects: &mut Effects) {
        let assignment_timestamp = effects.now.unix_ms;
        let value = TargetAssignmentMetadataValue { assignment_epoch, assignment_timestamp };
        self.write(&ConsumerChange::AssignmentEpoch(Some(value)), effects);
    }

    /// The profile must keep no request alive. It is taken as it is, to spare compiling its
    /// expression again.
    pub fn store_profile(&mut self, id: &Str, profile: Profile, effects: &mut Effects) {
        let value = MemberMetadataValue {
            instance_id: profile.instance_id.clone(),
            rack_id: profile.rack_id.clone(),
            client_id: profile.client_id.clone(),
            client_host: profile.client_host.clone(),
            subscribed_topic_names: profile.subscription.names.clone(),
            subscribed_topic_regex: Some(profile.subscription.regex.clone()),
            rebalance_timeout_ms: profile.rebalance_timeout_ms,
            server_assignor: profile.assignor.clone(),
            principal: profile.principal.clone(),
            classic: MaybeClassic(profile.classic.clone()),
        };
        let change = ConsumerChange::Member(id.clone(), Some(value));
        effects.output.records.push(change.encode(&self.id));
        self.members.set_profile(id, profile);
    }

    pub fn store_target(&mut self, id: &Str, target: &Partitions, effects: &mut Effects) {
        let value = TargetAssignmentMemberValue { topic_partitions: by_topic(target) };
        self.write(&ConsumerChange::Target(id.clone(), Some(value)), effects);
    }

    pub fn store_current(&mut self, id: &Str, current: &CurrentAssignment, effects: &mut Effects) {
        let value = CurrentMemberAssignmentValue {
            member_epoch: current.epoch,
            previous_member_epoch: current.previous_epoch,
            state: match current.state {
                MemberState::Stable => 0,
                MemberState::UnrevokedPartitions => 1,
                MemberState::UnreleasedPartitions => 2,
            },
            assigned_partitions: held_to_list(&current.assigned),
            partitions_pending_revocation: held_to_list(&current.revoking),
        };
        self.write(&ConsumerChange::Current(id.clone(), Some(value)), effects);
    }

    pub fn store_removal(&mut self, member_id: &Str, effects: &mut Effects) {
        for change in ConsumerChange::member_tombstones(member_id) {
            self.write(&change, effects);
        }
    }

    /// Writes the whole of a new or converted group.
    pub fn store_all(&mut self, effects: &mut Effects) {
        self.store_epoch(self.epoch, self.topics_hash, effects);
        for member_id in self.members.ids() {
            let member = self.members.known(&member_id);
            let (target, current) = (member.target.clone(), member.current.clone());
            self.store_profile(&member_id, member.profile.clone(), effects);
            self.store_target(&member_id, &target, effects);
            self.store_current(&member_id, &current, effects);
        }
        self.store_assignment_epoch(self.assignment_epoch, effects);
    }

    /// The records that delete the whole group.
    pub fn tombstones(&self) -> Vec<ConsumerChange> {
        let members = self.members.iter().flat_map(|it| ConsumerChange::member_tombstones(&it.id));
        members
            .chain([ConsumerChange::AssignmentEpoch(None), ConsumerChange::Group(None)])
            .collect()
    }

    fn profile_from(&self, value: &MemberMetadataValue) -> Profile {
        let regex = value.subscribed_topic_regex.clone().unwrap_or_default();
        let mut wanted = Subscription::new(&value.subscribed_topic_names, &regex);
        let subscription = self.members.shared(&wanted).cloned().unwrap_or_else(|| {
            if let Err(reason) = wanted.compile() {
                tracing::warn!(group = ?self.id, "a stored expression matches nothing: {reason}");
            }
            Rc::new(wanted)
        });
        let classic = value.classic.0.as_ref().filter(|it| !it.supported_protocols.is_empty());
        Profile {
            instance_id: value.instance_id.as_ref().map(Str::detached),
            rack_id: value.rack_id.as_ref().map(Str::detached),
            client_id: value.client_id.detached(),
            client_host: value.client_host.detached(),
            principal: value.principal.detached(),
            subscription,
            rebalance_timeout_ms: value.rebalance_timeout_ms,
            assignor: value.server_assignor.as_ref().map(Str::detached),
            classic: classic.map(|classic| ClassicMemberMetadata {
                session_timeout_ms: classic.session_timeout_ms,
                supported_protocols: classic.supported_protocols.iter().map(detached).collect(),
            }),
        }
    }
}

fn detached(protocol: &JoinGroupRequestProtocol) -> JoinGroupRequestProtocol {
    let metadata = Bytes::copy_from_slice(&protocol.metadata);
    JoinGroupRequestProtocol { name: protocol.name.detached(), metadata }
}

fn current_from(value: &CurrentMemberAssignmentValue) -> CurrentAssignment {
    CurrentAssignment {
        epoch: value.member_epoch,
        previous_epoch: value.previous_member_epoch,
        state: match value.state {
            0 => MemberState::Stable,
            2 => MemberState::UnreleasedPartitions,
            // In a state that is not known here, nothing moves until the member says what it owns.
            _ => MemberState::UnrevokedPartitions,
        },
        assigned: held_from_list(&value.assigned_partitions),
        revoking: held_from_list(&value.partitions_pending_revocation),
    }
}

fn held_to_list(held: &Held) -> Vec<HeldPartitions> {
    let mut epochs = held.values().copied();
    let topics = by_topic(held.keys()).into_iter().map(|topic| HeldPartitions {
        topic_id: topic.topic_id,
        assignment_epochs: Some(epochs.by_ref().take(topic.partitions.len()).collect()),
        partitions: topic.partitions,
    });
    topics.collect()
}

fn held_from_list(list: &[HeldPartitions]) -> Held {
    let partitions = list.iter().flat_map(|topic| {
        let epochs = topic.assignment_epochs.iter().flatten().copied();
        topic.partitions.iter().map(|&index| (topic.topic_id, index)).zip(epochs)
    });
    partitions.collect()
}

//! Converting a classic group while its members run, and converting it back.

use bytes::Bytes;

use super::admission::shared_subscription;
use super::current::{CurrentAssignment, MemberState};
use super::member::{Member, Profile};
use super::members::{Members, max_partitions};
use super::partitions::{Held, Partitions, from_named, to_named};
use super::records::ClassicMemberMetadata;
use super::stored::{FIRST_EPOCH, StoredGroup};
use crate::group::budget::Claimant;
use crate::group::classic::{self, ClassicGroup};
use crate::group::effects::Effects;
use crate::group::host::Topics;
use crate::group::records::{GroupMetadataValue, MemberMetadata};
use crate::protocol::consumer::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, PROTOCOL_TYPE,
};
use crate::protocol::join_group::JoinGroupRequestProtocol;
use crate::protocol::{ApiError, ErrorCode, Message, Str, Version};

/// What a member subscribes to and owns. A client may list an eager assignor first and leave out
/// of that one's metadata what it owns, so all of them are read.
pub fn read_subscription(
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
pub fn classic_assignment(member: &Member, topics: &dyn Topics) -> Bytes {
    let assigned_partitions = to_named(&member.current.assigned, topics);
    let metadata = member.profile.protocols().first().map(|protocol| &protocol.metadata);
    let version = metadata.and_then(|it| it.first_chunk()).map_or(0, |&it| i16::from_be_bytes(it));
    ConsumerProtocolAssignment { assigned_partitions, user_data: None }.serialize_as(version)
}

/// `given` must keep no request alive.
pub fn classic_profile(
    members: &Members,
    given: classic::Profile,
    subscription: &ConsumerProtocolSubscription,
) -> Result<Profile, ErrorCode> {
    let shared = shared_subscription(members, &subscription.topics, &Str::default());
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

/// Kafka's code for a classic group that stays one.
fn stays_classic(reason: &str) -> ApiError {
    let message = format!("The group uses the classic protocol, and {reason}.");
    ApiError::new(ErrorCode::GROUP_ID_NOT_FOUND, message)
}

fn assigned_to(member: &classic::Member, topics: &dyn Topics) -> Result<Partitions, ApiError> {
    if member.assignment.is_empty() {
        return Ok(Partitions::new());
    }
    match ConsumerProtocolAssignment::parse(&member.assignment) {
        Ok(it) if it.user_data.as_ref().is_none_or(|data| data.is_empty()) => {
            Ok(from_named(&it.assigned_partitions, topics))
        }
        Ok(_) => Err(stays_classic("its assignor sends data of its own, which would be lost")),
        Err(_) => Err(stays_classic("a member's assignment cannot be read")),
    }
}

/// A group in which the classic members hold what they hold now. It is not stored yet.
pub fn upgrade(
    old: &ClassicGroup,
    topics: &dyn Topics,
    effects: &mut Effects,
) -> Result<StoredGroup, ApiError> {
    let members = Members::new(old.id(), &effects.budget);
    if old.state() == classic::State::Empty {
        return Ok(StoredGroup::new(old.id().clone(), FIRST_EPOCH, members));
    } else if !effects.settings.consumer.may_upgrade {
        return Err(stays_classic("group.consumer.migration.policy forbids converting it"));
    } else if !old.generation().is_of_consumers() {
        return Err(stays_classic("its members are not consumers"));
    }
    let mut group = Upgrade { members, epoch: old.generation().id().max(FIRST_EPOCH) };
    // Those that wait for their first generation hold nothing, and will join again.
    let members = old.members().filter(|member| !member.is_new);
    let claims = members.map(|member| Ok((&member.id, group.adopt(member, topics)?)));
    for (member_id, claimed) in claims.collect::<Result<Vec<_>, ApiError>>()? {
        group.honour_claim(member_id, &claimed);
    }
    // The group is charged for already, so this asks whether the budget has been passed.
    if !effects.admit(old.id(), 1, Claimant::Resident)
        || group.members.charged_partitions() > max_partitions(&effects.settings)
    {
        let message = "The group is too large to convert, or the memory for groups is full.";
        return Err(ApiError::new(ErrorCode::GROUP_MAX_SIZE_REACHED, message));
    }
    Ok(StoredGroup::new(old.id().clone(), group.epoch, group.members))
}

/// The members of a classic group that have been converted so far.
struct Upgrade {
    members: Members,
    epoch: i32,
}

impl Upgrade {
    /// Adds a member with its assignment. Returns what it owned when it last joined.
    fn adopt(
        &mut self,
        old: &classic::Member,
        topics: &dyn Topics,
    ) -> Result<Partitions, ApiError> {
        let unreadable = || stays_classic("a member's subscription cannot be read");
        let subscription = read_subscription(&old.profile.protocols).ok_or_else(unreadable)?;
        let profile = classic_profile(&self.members, old.profile.detached(), &subscription);
        let target = assigned_to(old, topics)?;
        if target.iter().any(|partition| self.members.is_held(partition)) {
            return Err(stays_classic("its assignor gives a partition to several members"));
        }
        let current = CurrentAssignment {
            epoch: self.epoch,
            previous_epoch: self.epoch,
            assigned: target.iter().map(|&partition| (partition, self.epoch)).collect(),
            ..Default::default()
        };
        self.members.set_profile(&old.id, profile.map_err(|_| unreadable())?);
        self.members.set_target(&old.id, target);
        self.members.set_current(&old.id, current);
        Ok(from_named(&subscription.owned_partitions, topics))
    }

    /// In a cooperative rebalance, a partition that is assigned to nobody may still be in its old
    /// owner's hands. That member holds it until it joins without it.
    fn honour_claim(&mut self, member_id: &Str, claimed: &Partitions) {
        let unassigned = claimed.iter().filter(|partition| !self.members.is_held(partition));
        let revoking: Held = unassigned.map(|&partition| (partition, self.epoch)).collect();
        if !revoking.is_empty() {
            let current = self.members.known(member_id).current.clone();
            let current =
                CurrentAssignment { state: MemberState::UnrevokedPartitions, revoking, ..current };
            self.members.set_current(member_id, current);
        }
    }
}

/// The record of a classic group with these members, which must all be classic. It names no
/// leader, so the group rebalances, even after a restart.
pub fn downgrade(group: &StoredGroup, topics: &dyn Topics, now_unix_ms: i64) -> GroupMetadataValue {
    let offered = group.members().iter().take(1).flat_map(|member| member.profile.protocols());
    let protocol = offered.map(|it| &it.name).find(|it| group.members().all_classic_support(it));
    let members = group.members().iter().map(|member| {
        let profile = &member.profile;
        let chosen = profile.protocols().iter().find(|it| Some(&it.name) == protocol);
        MemberMetadata {
            member_id: member.id.clone(),
            group_instance_id: profile.instance_id.clone(),
            client_id: profile.client_id.clone(),
            client_host: profile.client_host.clone(),
            rebalance_timeout: profile.rebalance_timeout_ms,
            session_timeout: profile.classic.as_ref().map_or(0, |it| it.session_timeout_ms),
            subscription: chosen.map(|it| it.metadata.clone()).unwrap_or_default(),
            assignment: classic_assignment(member, topics),
        }
    });
    // Members that are up to date have the assignment's epoch, and go on committing with it.
    let (generation, current_state_timestamp) = match group.members().is_empty() {
        true => (0, group.emptied_unix_ms()),
        false => (group.assignment_epoch(), now_unix_ms),
    };
    GroupMetadataValue {
        protocol_type: Str::from_static(PROTOCOL_TYPE),
        generation,
        protocol: protocol.cloned(),
        leader: None,
        current_state_timestamp,
        members: members.collect(),
    }
}

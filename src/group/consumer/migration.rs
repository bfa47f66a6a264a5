//! Converting a classic group while its members run, and converting it back.

use super::classic::{classic_assignment, read_subscription};
use super::members::{Progress, Stage};
use super::partitions::{Held, Partitions, from_named};
use super::target::max_partitions;
use super::{ConsumerGroup, FIRST_EPOCH};
use crate::group::budget::Claimant;
use crate::group::classic::{self, ClassicGroup};
use crate::group::effects::Effects;
use crate::group::host::{Settings, Topics};
use crate::group::records::{GroupMetadataValue, MemberMetadata};
use crate::protocol::consumer::{ConsumerProtocolAssignment, PROTOCOL_TYPE};
use crate::protocol::{ApiError, ErrorCode, Str};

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

impl ConsumerGroup {
    /// A group in which the classic members hold what they hold now. It is not stored yet.
    pub fn converted(
        old: &ClassicGroup,
        topics: &dyn Topics,
        effects: &mut Effects,
    ) -> Result<Self, ApiError> {
        let mut group = Self::new(old.id().clone(), &effects.budget);
        if old.state() == classic::State::Empty {
            return Ok(group);
        } else if !effects.settings.consumer.may_upgrade {
            return Err(stays_classic("group.consumer.migration.policy forbids converting it"));
        } else if !old.is_of_consumers() {
            return Err(stays_classic("its members are not consumers"));
        }
        let epoch = old.generation().max(FIRST_EPOCH);
        (group.epoch, group.assignment_epoch) = (epoch, epoch);
        // Those that wait for their first generation hold nothing, and will join again.
        let members = old.members().filter(|member| !member.is_new);
        let claims = members.map(|member| Ok((&member.id, group.adopt(member, topics)?)));
        for (member_id, claimed) in claims.collect::<Result<Vec<_>, ApiError>>()? {
            group.honour_claim(member_id, &claimed);
        }
        // The group is charged for already, so this asks whether the budget has been passed.
        if !effects.admit(&group.id, 1, Claimant::Resident)
            || group.members.charged_partitions() > max_partitions(&effects.settings)
        {
            let message = "The group is too large to convert, or the memory for groups is full.";
            return Err(ApiError::new(ErrorCode::GROUP_MAX_SIZE_REACHED, message));
        }
        Ok(group)
    }

    /// Adds a member with its assignment. Returns what it owned when it last joined.
    fn adopt(
        &mut self,
        old: &classic::Member,
        topics: &dyn Topics,
    ) -> Result<Partitions, ApiError> {
        let unreadable = || stays_classic("a member's subscription cannot be read");
        let subscription = read_subscription(&old.profile.protocols).ok_or_else(unreadable)?;
        let profile = self.classic_profile(old.profile.detached(), &subscription);
        let target = assigned_to(old, topics)?;
        if target.iter().any(|partition| self.members.is_held(partition)) {
            return Err(stays_classic("its assignor gives a partition to several members"));
        }
        let progress = Progress {
            epoch: self.epoch,
            previous_epoch: self.epoch,
            assigned: target.iter().map(|&partition| (partition, self.epoch)).collect(),
            ..Default::default()
        };
        self.members.set_profile(&old.id, profile.map_err(|_| unreadable())?);
        self.members.set_target(&old.id, target);
        self.members.set_progress(&old.id, progress);
        Ok(from_named(&subscription.owned_partitions, topics))
    }

    /// In a cooperative rebalance, a partition that is assigned to nobody may still be in its old
    /// owner's hands. That member holds it until it joins without it.
    fn honour_claim(&mut self, member_id: &Str, claimed: &Partitions) {
        let unassigned = claimed.iter().filter(|partition| !self.members.is_held(partition));
        let revoking: Held = unassigned.map(|&partition| (partition, self.epoch)).collect();
        if !revoking.is_empty() {
            let current = self.members.known(member_id).progress.clone();
            let progress = Progress { stage: Stage::Revoking, revoking, ..current };
            self.members.set_progress(member_id, progress);
        }
    }

    /// Writes the whole of a new or converted group, and starts its timers.
    pub fn establish(&mut self, effects: &mut Effects) {
        self.store_epoch(self.epoch, self.topics_hash, effects);
        for member_id in self.members.ids() {
            let member = self.members.known(&member_id);
            let (target, progress) = (member.target.clone(), member.progress.clone());
            self.store_profile(&member_id, member.profile.clone(), effects);
            self.store_target(&member_id, &target, effects);
            self.store_progress(&member_id, &progress, effects);
        }
        self.store_assignment_epoch(self.assignment_epoch, effects);
        self.resume(effects);
    }

    /// Whether only classic members are left, and may have the group back.
    pub fn should_revert(&self, settings: &Settings) -> bool {
        settings.consumer.may_downgrade
            && self.members.are_all_classic()
            && (1..=settings.max_group_members).contains(&self.members.len())
    }

    /// The record of a classic group with these members, which must all be classic. It names no
    /// leader, so the group rebalances, even after a restart.
    pub fn to_classic(&self, topics: &dyn Topics, now_unix_ms: i64) -> GroupMetadataValue {
        let offered = self.members.iter().take(1).flat_map(|member| member.profile.protocols());
        let protocol = offered.map(|it| &it.name).find(|it| self.members.all_classic_support(it));
        let members = self.members.iter().map(|member| {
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
        let (generation, current_state_timestamp) = match self.is_empty() {
            true => (0, self.emptied_unix_ms),
            false => (self.assignment_epoch, now_unix_ms),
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
}

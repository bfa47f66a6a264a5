//! Letting a member in, or changing what it says of itself, in either protocol. Every check comes
//! before the first change, so a refusal leaves no trace.

use std::rc::Rc;

use super::current::CurrentAssignment;
use super::member::{Member, Profile};
use super::members::{MEMBER_BYTES, Members, max_partitions};
use super::partitions::Partitions;
use super::stored::StoredGroup;
use super::subscription::Subscription;
use crate::group::budget::Claimant;
use crate::group::effects::Effects;
use crate::group::host::Topics;
use crate::protocol::{ApiError, ErrorCode, Str};

/// Each is tested against every topic whenever topics change. Most groups have one at most.
const MAX_REGEX_SUBSCRIPTIONS: usize = 64;

/// A new or changed member that has passed every check, and is yet to be stored.
pub struct Admission {
    member_id: Str,
    /// `None` if it has not changed.
    profile: Option<Profile>,
    /// The static member whose place it takes.
    predecessor: Option<Str>,
}

fn too_large(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::GROUP_MAX_SIZE_REACHED, message)
}

/// The group's own copy of a subscription, or else a new one that is ready for use.
pub fn shared_subscription(
    members: &Members,
    names: &[Str],
    regex: &Str,
) -> Result<Rc<Subscription>, ApiError> {
    let mut wanted = Subscription::new(names, regex);
    if let Some(shared) = members.shared(&wanted) {
        return Ok(shared.clone());
    }
    let with_regex = members.subscriptions().filter(|it| it.has_regex());
    if wanted.has_regex() && with_regex.count() >= MAX_REGEX_SUBSCRIPTIONS {
        return Err(too_large(format!(
            "A group may have {MAX_REGEX_SUBSCRIPTIONS} different subscriptions with a \
             regular expression. Split it."
        )));
    }
    wanted.compile().map_err(|reason| {
        let message = format!("The regular expression cannot be used: {reason}.");
        ApiError::new(ErrorCode::INVALID_REGULAR_EXPRESSION, message)
    })?;
    Ok(Rc::new(wanted))
}

impl Admission {
    /// Checks the limits. `old` is the member itself, or the one whose place it takes.
    pub fn check(
        group: &StoredGroup,
        member_id: Str,
        profile: Profile,
        old: Option<&Member>,
        topics: &dyn Topics,
        effects: &mut Effects,
    ) -> Result<Self, ApiError> {
        let has_left = old.is_some_and(|old| old.current.epoch < 0);
        let predecessor = old.filter(|old| old.id != member_id || has_left).map(|it| it.id.clone());
        if predecessor.is_none() && old.is_some_and(|old| old.profile == profile) {
            return Ok(Self { member_id, profile: None, predecessor });
        }
        let max_members = effects.settings.consumer.max_members;
        if old.is_none() && group.members().len() >= max_members {
            return Err(too_large(format!(
                "The group has {max_members} members, which is group.consumer.max.size."
            )));
        }
        let old_bytes = old.map_or(0, |old| group.members().record_bytes_of(&old.id, &old.profile));
        let mut bytes =
            group.members().record_bytes_of(&member_id, &profile).saturating_sub(old_bytes);
        if bytes > 0 && group.members().record_bytes() + bytes > effects.settings.max_write_bytes {
            return Err(too_large(
                "The group's members and subscriptions are too large. Split it.",
            ));
        }
        if group.members().shared(&profile.subscription).is_none() {
            let found = profile.subscription.resolve(topics);
            let partitions = found.iter().map(|topic| topic.partitions as usize).sum();
            let limit = max_partitions(&effects.settings);
            if partitions > limit {
                return Err(too_large(format!("A group may read {limit} partitions. Split it.")));
            }
            bytes += group.members().growth_bytes(partitions) + profile.subscription.memory_bytes();
        }
        let (bytes, claimant) = match old {
            Some(_) => (bytes, Claimant::Resident),
            None => (bytes + MEMBER_BYTES, Claimant::Newcomer),
        };
        if !effects.admit(group.id(), bytes, claimant) {
            return Err(too_large("The broker's memory for groups is full."));
        }
        Ok(Self { member_id, profile: Some(profile), predecessor })
    }

    pub fn changes_member(&self) -> bool {
        self.profile.is_some()
    }

    /// Stores the member, and raises the group's epoch if the targets must change. Returns its id.
    pub fn store(self, group: &mut StoredGroup, topics: &dyn Topics, effects: &mut Effects) -> Str {
        let Self { member_id, profile, predecessor } = self;
        if let Some(profile) = profile {
            let old = group.members().get(predecessor.as_ref().unwrap_or(&member_id));
            let had = old.map(|old| old.profile.subscription.clone()).unwrap_or_default();
            let mut is_outdated = had != profile.subscription;
            let assignor = group.members().preferred_assignor(&effects.settings);
            match predecessor {
                Some(old_id) => {
                    is_outdated |= replace_static(group, &old_id, &member_id, profile, effects)
                }
                None => group.store_profile(&member_id, profile, effects),
            }
            if is_outdated || assignor != group.members().preferred_assignor(&effects.settings) {
                group.raise_epoch(effects);
                trim_target(group, &member_id, topics, effects);
            }
        }
        member_id
    }
}

/// Moves a static member's partitions to its successor, which owns nothing yet. Returns whether
/// the successor was a member already, and so leaves a place of its own behind.
fn replace_static(
    group: &mut StoredGroup,
    old_id: &Str,
    id: &Str,
    profile: Profile,
    effects: &mut Effects,
) -> bool {
    let old = group.members().known(old_id);
    let assigned = old.current.assigned.keys().map(|&partition| (partition, 0)).collect();
    let target = old.target.clone();
    group.store_removal(old_id, effects);
    let was_member = group.members().get(id).is_some();
    group.store_profile(id, profile, effects);
    group.store_target(id, &target, effects);
    group.store_current(id, &CurrentAssignment { assigned, ..Default::default() }, effects);
    was_member
}

/// Takes what a member no longer subscribes to out of its target, without waiting for the next
/// assignment.
fn trim_target(group: &mut StoredGroup, id: &Str, topics: &dyn Topics, effects: &mut Effects) {
    let member = group.members().known(id);
    let subscription = &member.profile.subscription;
    let is_wanted = |topic| topics.name_of(topic).is_some_and(|it| subscription.includes(&it));
    let kept: Partitions = member.target.iter().filter(|it| is_wanted(it.0)).copied().collect();
    if kept.len() < member.target.len() {
        group.store_target(id, &kept, effects);
    }
}

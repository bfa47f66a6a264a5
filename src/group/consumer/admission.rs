//! Letting a member in, or changing what it says of itself, in either protocol. Every check comes
//! before the first change, so a refusal leaves no trace.

use std::rc::Rc;

use super::ConsumerGroup;
use super::members::{MEMBER_BYTES, Member, Profile, Progress};
use super::subscription::Subscription;
use super::target::max_partitions;
use crate::group::budget::Claimant;
use crate::group::effects::Effects;
use crate::group::host::Topics;
use crate::protocol::{ApiError, ErrorCode, Str};

/// Each is tested against every topic whenever topics change. Most groups have one at most.
const MAX_REGEX_SUBSCRIPTIONS: usize = 64;

/// A request that has passed every check.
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

impl ConsumerGroup {
    /// The group's own copy of a subscription, or else a new one that is ready for use.
    pub(super) fn subscription(
        &self,
        names: &[Str],
        regex: &Str,
    ) -> Result<Rc<Subscription>, ApiError> {
        let mut wanted = Subscription::new(names, regex);
        if let Some(shared) = self.members.shared(&wanted) {
            return Ok(shared.clone());
        }
        let with_regex = self.members.subscriptions().filter(|it| it.has_regex());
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

    /// Checks the limits. `old` is the member itself, or the one whose place it takes.
    pub(super) fn admit(
        &self,
        member_id: Str,
        profile: Profile,
        old: Option<&Member>,
        topics: &dyn Topics,
        effects: &mut Effects,
    ) -> Result<Admission, ApiError> {
        let has_left = old.is_some_and(|old| old.progress.epoch < 0);
        let predecessor = old.filter(|old| old.id != member_id || has_left).map(|it| it.id.clone());
        if predecessor.is_none() && old.is_some_and(|old| old.profile == profile) {
            return Ok(Admission { member_id, profile: None, predecessor });
        }
        let max_members = effects.settings.consumer.max_members;
        if old.is_none() && self.members.len() >= max_members {
            return Err(too_large(format!(
                "The group has {max_members} members, which is group.consumer.max.size."
            )));
        }
        let old_bytes = old.map_or(0, |old| self.members.record_bytes_of(&old.id, &old.profile));
        let mut bytes =
            self.members.record_bytes_of(&member_id, &profile).saturating_sub(old_bytes);
        if bytes > 0 && self.members.record_bytes() + bytes > effects.settings.max_write_bytes {
            return Err(too_large(
                "The group's members and subscriptions are too large. Split it.",
            ));
        }
        if self.members.shared(&profile.subscription).is_none() {
            let found = profile.subscription.resolve(topics);
            let partitions = found.iter().map(|topic| topic.partitions as usize).sum();
            let limit = max_partitions(&effects.settings);
            if partitions > limit {
                return Err(too_large(format!("A group may read {limit} partitions. Split it.")));
            }
            bytes += self.growth_bytes(partitions) + profile.subscription.memory_bytes();
        }
        let (bytes, claimant) = match old {
            Some(_) => (bytes, Claimant::Resident),
            None => (bytes + MEMBER_BYTES, Claimant::Newcomer),
        };
        if !effects.admit(&self.id, bytes, claimant) {
            return Err(too_large("The broker's memory for groups is full."));
        }
        Ok(Admission { member_id, profile: Some(profile), predecessor })
    }

    /// Stores the member, and brings the targets up to date. Returns its id.
    pub(super) fn seat(
        &mut self,
        admission: Admission,
        topics: &dyn Topics,
        effects: &mut Effects,
    ) -> Str {
        let Admission { member_id, profile, predecessor } = admission;
        if let Some(profile) = profile {
            let old = self.members.get(predecessor.as_ref().unwrap_or(&member_id));
            let had = old.map(|old| old.profile.subscription.clone()).unwrap_or_default();
            let mut is_outdated = had != profile.subscription;
            // Its rights may differ with its principal or its host.
            self.topics_version.take_if(|_| effects.settings.access.is_some());
            let assignor = self.assignor(&effects.settings);
            match predecessor {
                Some(old_id) => is_outdated |= self.succeed(&old_id, &member_id, profile, effects),
                None => self.store_profile(&member_id, profile, effects),
            }
            if is_outdated || assignor != self.assignor(&effects.settings) {
                self.raise_epoch(effects);
                self.trim_target(&member_id, topics, effects);
            }
        }
        self.update_targets(topics, effects);
        member_id
    }

    /// Moves a static member's partitions to its successor, which owns nothing yet. Returns whether
    /// the successor was a member already, and so leaves a place of its own behind.
    fn succeed(&mut self, old_id: &Str, id: &Str, profile: Profile, effects: &mut Effects) -> bool {
        let old = self.members.known(old_id);
        let assigned = old.progress.assigned.keys().map(|&partition| (partition, 0)).collect();
        let target = old.target.clone();
        self.store_removal(old_id, effects);
        let was_member = self.members.get(id).is_some();
        self.store_profile(id, profile, effects);
        self.store_target(id, &target, effects);
        self.store_progress(id, &Progress { assigned, ..Default::default() }, effects);
        was_member
    }
}

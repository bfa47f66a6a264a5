//! The group's epoch, and the targets that follow from it.
//!
//! Nothing tells a group that topics or rights have changed. It looks when a member calls, which is
//! also the first moment at which it could tell anyone.

use std::collections::BTreeMap;

use super::assignable::AssignableTopics;
use super::assignor::{GroupSpec, MemberSpec};
use super::members::max_partitions;
use super::stored::StoredGroup;
use crate::group::budget::Claimant;
use crate::group::effects::Effects;
use crate::group::host::Topics;
use crate::protocol::Uuid;

/// Decides when a group needs a new target assignment, and has the assignor compute it.
#[derive(Default)]
pub struct TargetAssigner {
    /// The version of the topics that the targets are known to cover.
    topics_version: Option<u64>,
    /// The earliest time to compute targets again.
    next_assignment_ms: u64,
    /// The earliest time to look for changed topics again.
    next_topics_check_ms: u64,
}

impl TargetAssigner {
    /// Has the topics looked at again, though they have not changed.
    pub fn forget_topics(&mut self) {
        self.topics_version = None;
    }

    pub fn is_due(&self, group: &StoredGroup, effects: &Effects) -> bool {
        group.epoch() != group.assignment_epoch()
            && effects.now.monotonic_ms >= self.next_assignment_ms
    }

    /// Lets the next assignment be made at once, for a group that has no members to spare it.
    pub fn forget_last(&mut self) {
        self.next_assignment_ms = 0;
    }

    /// When a member is to call again: sooner than usual, if an assignment has been put off.
    pub fn heartbeat_interval_ms(&self, group: &StoredGroup, effects: &Effects) -> i32 {
        let usual_ms = effects.settings.consumer.heartbeat_interval_ms_of(group.id());
        let wait_ms = self.next_assignment_ms.saturating_sub(effects.now.monotonic_ms);
        match group.epoch() == group.assignment_epoch() {
            true => usual_ms,
            false => wait_ms.clamp(1, usual_ms.max(1) as u64) as i32,
        }
    }

    /// Brings the targets up to date with the members and the topics, unless that was done a
    /// moment ago: a crowd that joins together must not cost an assignment each.
    pub fn update(&mut self, group: &mut StoredGroup, topics: &dyn Topics, effects: &mut Effects) {
        let is_check_due = group.epoch() == group.assignment_epoch()
            && self.topics_version != Some(topics.version())
            && effects.now.monotonic_ms >= self.next_topics_check_ms;
        if !is_check_due && !self.is_due(group, effects) {
            return;
        }
        let next_ms =
            effects.after(effects.settings.consumer.assignment_interval_ms_of(group.id()));
        let mut assignable =
            AssignableTopics::new(group.members(), topics, effects.settings.access.as_ref());
        self.topics_version = fit(group, &mut assignable, effects).then(|| topics.version());
        self.next_topics_check_ms = next_ms;
        let hash = assignable.hash();
        if hash != group.topics_hash() {
            let epoch = if is_check_due { group.next_epoch() } else { group.epoch() };
            group.store_epoch(epoch, hash, effects);
        }
        if self.is_due(group, effects) {
            assign(group, &assignable, effects);
            self.next_assignment_ms = next_ms;
        }
    }
}

/// Whether there is room for all the partitions. If there is not, they are cut to those
/// that are assigned already, and the rest wait.
fn fit(group: &StoredGroup, assignable: &mut AssignableTopics, effects: &mut Effects) -> bool {
    let partitions = assignable.sizes.values().map(|&size| size as usize).sum();
    if partitions > max_partitions(&effects.settings) {
        effects.warn(group.id(), "the group subscribes to too many partitions; split it");
    } else if effects.admit(
        group.id(),
        group.members().growth_bytes(partitions),
        Claimant::Resident,
    ) {
        return true;
    }
    let mut assigned = BTreeMap::<Uuid, i32>::new();
    for (topic, _) in group.members().iter().flat_map(|member| &member.target) {
        *assigned.entry(*topic).or_default() += 1;
    }
    for (topic, size) in &mut assignable.sizes {
        *size = assigned.get(topic).copied().unwrap_or(0).min(*size);
    }
    false
}

fn assign(group: &mut StoredGroup, assignable: &AssignableTopics, effects: &mut Effects) {
    // The order must not depend on the log's, and a static member keeps its place in it.
    let mut members: Vec<_> = group.members().iter().zip(&assignable.cohort_of).collect();
    members
        .sort_by_key(|(it, _)| (it.profile.instance_id.is_none(), &it.profile.instance_id, &it.id));
    let specs =
        members.iter().map(|&(member, &cohort)| MemberSpec { cohort, previous: &member.target });
    let spec = GroupSpec {
        sizes: &assignable.sizes,
        cohorts: &assignable.cohorts,
        members: specs.collect(),
    };
    let targets = group.members().preferred_assignor(&effects.settings).assign(&spec);
    assert_eq!(targets.len(), members.len(), "each member of {:?} has one target", group.id());
    let changed = members.iter().zip(targets).filter(|((it, _), target)| it.target != *target);
    let changed: Vec<_> = changed.map(|((it, _), target)| (it.id.clone(), target)).collect();
    for (member_id, target) in &changed {
        group.store_target(member_id, target, effects);
    }
    group.store_assignment_epoch(group.epoch(), effects);
    let (epoch, members) = (group.epoch(), group.members().len());
    tracing::debug!(group = ?group.id(), epoch, members, "a group has new targets");
}

//! The group's epoch, and the targets that follow from it.
//!
//! Nothing tells a group that topics or rights have changed. It looks when a member calls, which is also the
//! first moment at which it could tell anyone.

use std::collections::BTreeMap;

use super::assignor::{Assignor, Problem, Seat};
use super::members::{PARTITION_BYTES, PARTITION_RECORD_BYTES};
use super::partitions::Partitions;
use super::survey::Survey;
use super::{ConsumerGroup, FIRST_EPOCH};
use crate::group::budget::Claimant;
use crate::group::effects::Effects;
use crate::group::host::{Settings, Topics};
use crate::protocol::{Str, Uuid};

/// The most partitions that one group may have, so that any change to it fits a batch.
pub fn max_partitions(settings: &Settings) -> usize {
    settings.max_write_bytes / PARTITION_RECORD_BYTES
}

impl ConsumerGroup {
    /// Of the enabled assignors, the one that most members ask for. The first breaks a tie.
    pub(super) fn assignor(&self, settings: &Settings) -> Assignor {
        let enabled = settings.consumer.assignors.iter().rev().copied();
        enabled.max_by_key(|it| self.members.votes_for(it.name())).unwrap_or(Assignor::Uniform)
    }

    /// Makes the targets out of date.
    pub(super) fn raise_epoch(&mut self, effects: &mut Effects) {
        self.store_epoch(self.next_epoch(), self.topics_hash, effects);
    }

    fn next_epoch(&self) -> i32 {
        self.epoch.checked_add(1).unwrap_or(FIRST_EPOCH)
    }

    pub(super) fn is_assignment_due(&self, effects: &Effects) -> bool {
        self.epoch != self.assignment_epoch && effects.now.monotonic_ms >= self.next_assignment_ms
    }

    /// Brings the targets up to date with the members and the topics, unless that was done a
    /// moment ago: a crowd that joins together must not cost an assignment each.
    pub(super) fn update_targets(&mut self, topics: &dyn Topics, effects: &mut Effects) {
        let is_survey_due = self.epoch == self.assignment_epoch
            && self.topics_version != Some(topics.version())
            && effects.now.monotonic_ms >= self.next_survey_ms;
        if !is_survey_due && !self.is_assignment_due(effects) {
            return;
        }
        let next_ms = effects.after(effects.settings.consumer.assignment_interval_ms);
        let mut survey = Survey::new(&self.members, topics, effects.settings.access.as_ref());
        self.topics_version = self.fit(&mut survey, effects).then(|| topics.version());
        self.next_survey_ms = next_ms;
        let hash = survey.hash();
        if hash != self.topics_hash {
            let epoch = if is_survey_due { self.next_epoch() } else { self.epoch };
            self.store_epoch(epoch, hash, effects);
        }
        if self.is_assignment_due(effects) {
            self.assign(&survey, effects);
            self.next_assignment_ms = next_ms;
        }
    }

    /// Whether there is room for the survey's partitions. If there is not, the survey is cut to
    /// those that are assigned already, and the rest wait.
    fn fit(&self, survey: &mut Survey, effects: &mut Effects) -> bool {
        let partitions = survey.sizes.values().map(|&size| size as usize).sum();
        if partitions > max_partitions(&effects.settings) {
            effects.warn(&self.id, "the group subscribes to too many partitions; split it");
        } else if effects.admit(&self.id, self.growth_bytes(partitions), Claimant::Resident) {
            return true;
        }
        let mut assigned = BTreeMap::<Uuid, i32>::new();
        for (topic, _) in self.members.iter().flat_map(|member| &member.target) {
            *assigned.entry(*topic).or_default() += 1;
        }
        for (topic, size) in &mut survey.sizes {
            *size = assigned.get(topic).copied().unwrap_or(0).min(*size);
        }
        false
    }

    /// The memory that the group lacks for this many partitions in all.
    pub(super) fn growth_bytes(&self, partitions: usize) -> usize {
        partitions.saturating_sub(self.members.charged_partitions()) * PARTITION_BYTES
    }

    fn assign(&mut self, survey: &Survey, effects: &mut Effects) {
        // The order must not depend on the log's, and a static member keeps its place in it.
        let mut members: Vec<_> = self.members.iter().zip(&survey.cohort_of).collect();
        members.sort_by_key(|(it, _)| {
            (it.profile.instance_id.is_none(), &it.profile.instance_id, &it.id)
        });
        let seats =
            members.iter().map(|&(member, &cohort)| Seat { cohort, previous: &member.target });
        let problem =
            Problem { sizes: &survey.sizes, cohorts: &survey.cohorts, seats: seats.collect() };
        let targets = self.assignor(&effects.settings).assign(&problem);
        let changed = members.iter().zip(targets).filter(|((it, _), target)| it.target != *target);
        let changed: Vec<_> = changed.map(|((it, _), target)| (it.id.clone(), target)).collect();
        for (member_id, target) in &changed {
            self.store_target(member_id, target, effects);
        }
        self.store_assignment_epoch(self.epoch, effects);
        let (epoch, members) = (self.epoch, self.members.len());
        tracing::debug!(group = ?self.id, epoch, members, "a group has new targets");
    }

    /// Takes what a member no longer subscribes to out of its target, without waiting for the next
    /// assignment.
    pub(super) fn trim_target(&mut self, id: &Str, topics: &dyn Topics, effects: &mut Effects) {
        let member = self.members.known(id);
        let subscription = &member.profile.subscription;
        let is_wanted = |topic| topics.name_of(topic).is_some_and(|it| subscription.includes(&it));
        let kept: Partitions = member.target.iter().filter(|it| is_wanted(it.0)).copied().collect();
        if kept.len() < member.target.len() {
            self.store_target(id, &kept, effects);
        }
    }
}

//! Moving one member towards its target. This alone hands partitions out, and only those that
//! nobody holds.

use super::ConsumerGroup;
use super::members::{Member, Progress, Stage};
use super::partitions::{Held, Partition, Partitions};
use crate::group::effects::Effects;
use crate::group::host::Topics;
use crate::protocol::Str;

/// A member that does not say what it owns may own anything.
fn may_own_any(owned: Option<&Partitions>, partitions: &Held) -> bool {
    owned.is_none_or(|owned| partitions.keys().any(|partition| owned.contains(partition)))
}

impl ConsumerGroup {
    /// Takes the member's next step, if it can take one. Returns whether its assignment changed.
    pub(super) fn reconcile(
        &mut self,
        member_id: &Str,
        owned: Option<&Partitions>,
        topics: &dyn Topics,
        effects: &mut Effects,
    ) -> bool {
        let member = self.members.known(member_id);
        let Some(next) = self.next_step(member, owned).filter(|it| *it != member.progress) else {
            return self.revoke_unsubscribed(member_id, topics, effects);
        };
        let has_changed = !next.assigned.keys().eq(member.progress.assigned.keys());
        self.store_progress(member_id, &next, effects);
        self.end_step(member_id);
        if next.stage == Stage::Revoking {
            self.start_step(member_id, effects);
        }
        has_changed
    }

    /// A member that is still revoking loses at once what it has stopped subscribing to.
    fn revoke_unsubscribed(
        &mut self,
        member_id: &Str,
        topics: &dyn Topics,
        effects: &mut Effects,
    ) -> bool {
        let Member { profile, progress, .. } = self.members.known(member_id);
        let is_unwanted = |(topic, _): &Partition| {
            topics.name_of(*topic).is_some_and(|name| !profile.subscription.includes(&name))
        };
        if progress.stage != Stage::Revoking || !progress.assigned.keys().any(is_unwanted) {
            return false;
        }
        let mut next = progress.clone();
        next.revoking.extend(next.assigned.extract_if(.., |partition, _| is_unwanted(partition)));
        self.store_progress(member_id, &next, effects);
        true
    }

    fn next_step(&self, member: &Member, owned: Option<&Partitions>) -> Option<Progress> {
        let Member { target, progress: current, .. } = member;
        let must_stay = match current.stage {
            // Within an epoch a target can only shrink, when its member unsubscribes.
            Stage::Stable => {
                current.epoch == self.assignment_epoch && current.assigned.len() == target.len()
            }
            Stage::Revoking => may_own_any(owned, &current.revoking),
            Stage::Awaiting => false,
        };
        if must_stay {
            return None;
        }
        let assigned = current.assigned.iter().map(|(&partition, &epoch)| (partition, epoch));
        let (mut assigned, revoking): (Held, Held) =
            assigned.partition(|(partition, _)| target.contains(partition));
        let previous_epoch = current.epoch;
        if !revoking.is_empty() && may_own_any(owned, &revoking) {
            let (epoch, stage) = (current.epoch, Stage::Revoking);
            return Some(Progress { epoch, previous_epoch, stage, assigned, revoking });
        }
        let epoch = self.assignment_epoch;
        for partition in target.iter().filter(|it| self.is_free_for(current, it)) {
            assigned.insert(*partition, epoch);
        }
        let stage = if assigned.len() == target.len() { Stage::Stable } else { Stage::Awaiting };
        Some(Progress { epoch, previous_epoch, stage, assigned, revoking: Held::new() })
    }

    /// What a member has just given up may go straight back to it.
    fn is_free_for(&self, progress: &Progress, partition: &Partition) -> bool {
        !self.members.is_held(partition) || progress.revoking.contains_key(partition)
    }

    /// Whether a classic member would get further by joining again.
    pub(super) fn has_step_for(&self, member: &Member) -> bool {
        let progress = &member.progress;
        progress.epoch != self.assignment_epoch
            || match progress.stage {
                Stage::Stable => false,
                Stage::Revoking => true,
                Stage::Awaiting => member.target.iter().any(|it| self.is_free_for(progress, it)),
            }
    }
}

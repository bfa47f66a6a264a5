//! Moving one member towards its target. This alone hands partitions out, and only those that
//! nobody holds.

use super::current::{CurrentAssignment, MemberState};
use super::member::Member;
use super::members::Members;
use super::partitions::{Held, Partition, Partitions};
use crate::group::host::Topics;

/// A member that does not say what it owns may own anything.
fn may_own_any(owned: Option<&Partitions>, partitions: &Held) -> bool {
    owned.is_none_or(|owned| partitions.keys().any(|partition| owned.contains(partition)))
}

/// Works out one member's next step, and changes nothing.
pub struct CurrentAssignmentBuilder<'a> {
    member: &'a Member,
    members: &'a Members,
    assignment_epoch: i32,
}

impl<'a> CurrentAssignmentBuilder<'a> {
    pub fn new(member_id: &str, members: &'a Members, assignment_epoch: i32) -> Self {
        Self { member: members.known(member_id), members, assignment_epoch }
    }

    /// `None` if the member must stay as it is.
    pub fn next_step(&self, owned: Option<&Partitions>) -> Option<CurrentAssignment> {
        let Member { target, current, .. } = self.member;
        let must_stay = match current.state {
            // Within an epoch a target can only shrink, when its member unsubscribes.
            MemberState::Stable => {
                current.epoch == self.assignment_epoch && current.assigned.len() == target.len()
            }
            MemberState::UnrevokedPartitions => may_own_any(owned, &current.revoking),
            MemberState::UnreleasedPartitions => false,
        };
        if must_stay {
            return None;
        }
        let assigned = current.assigned.iter().map(|(&partition, &epoch)| (partition, epoch));
        let (mut assigned, revoking): (Held, Held) =
            assigned.partition(|(partition, _)| target.contains(partition));
        let previous_epoch = current.epoch;
        if !revoking.is_empty() && may_own_any(owned, &revoking) {
            let (epoch, state) = (current.epoch, MemberState::UnrevokedPartitions);
            return Some(CurrentAssignment { epoch, previous_epoch, state, assigned, revoking });
        }
        let epoch = self.assignment_epoch;
        for partition in target.iter().filter(|it| self.is_free(it)) {
            assigned.insert(*partition, epoch);
        }
        let state = if assigned.len() == target.len() {
            MemberState::Stable
        } else {
            MemberState::UnreleasedPartitions
        };
        Some(CurrentAssignment { epoch, previous_epoch, state, assigned, revoking: Held::new() })
    }

    /// A member that is still revoking loses at once what it has stopped subscribing to.
    pub fn without_unsubscribed(&self, topics: &dyn Topics) -> Option<CurrentAssignment> {
        let Member { profile, current, .. } = self.member;
        let is_unwanted = |(topic, _): &Partition| {
            topics.name_of(*topic).is_some_and(|name| !profile.subscription.includes(&name))
        };
        if current.state != MemberState::UnrevokedPartitions
            || !current.assigned.keys().any(is_unwanted)
        {
            return None;
        }
        let mut next = current.clone();
        next.revoking.extend(next.assigned.extract_if(.., |partition, _| is_unwanted(partition)));
        Some(next)
    }

    /// Whether a classic member would get further by joining again.
    pub fn has_step(&self) -> bool {
        let Member { target, current, .. } = self.member;
        current.epoch != self.assignment_epoch
            || match current.state {
                MemberState::Stable => false,
                MemberState::UnrevokedPartitions => true,
                MemberState::UnreleasedPartitions => target.iter().any(|it| self.is_free(it)),
            }
    }

    /// What a member has just given up may go straight back to it.
    fn is_free(&self, partition: &Partition) -> bool {
        !self.members.is_held(partition) || self.member.current.revoking.contains_key(partition)
    }
}

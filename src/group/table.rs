//! The groups of one partition of `__consumer_offsets`, and how each record changes them.

use std::collections::BTreeSet;

use super::consumer::ConsumerGroup;
use super::consumer::records::ConsumerChange;
use super::effects::Effects;
use super::entry::Group;
use super::host::Topics;
use super::map::{Map, take};
use super::membership::Membership::{self, Classic, Consumer};
use super::records::{Change, OffsetCommitKey, OffsetCommitValue};
use crate::protocol::{ErrorCode, Str};

/// Every group of one coordinator. It creates, converts and removes them, and applies records
/// both live and when loading.
#[derive(Default)]
pub struct GroupTable {
    groups: Map<Str, Group>,
    /// The groups in which each producer has offsets pending.
    transactions: Map<i64, BTreeSet<Str>>,
}

impl GroupTable {
    pub fn get(&self, group_id: &str) -> Option<&Group> {
        self.groups.get(group_id)
    }

    pub fn memberships(&self) -> impl Iterator<Item = &Membership> {
        self.groups.values().map(Group::membership)
    }

    pub fn membership(&self, group_id: &str) -> Option<&Membership> {
        self.groups.get(group_id).map(Group::membership)
    }

    pub fn membership_mut(&mut self, group_id: &str) -> Option<&mut Membership> {
        self.groups.get_mut(group_id).map(Group::membership_mut)
    }

    /// The group that a member's request addresses.
    pub fn addressed(&mut self, group_id: &str) -> Result<&mut Membership, ErrorCode> {
        if group_id.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        self.membership_mut(group_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    /// The group, if it uses the consumer protocol.
    pub fn consumer_group(&self, group_id: &str) -> Option<&ConsumerGroup> {
        match self.membership(group_id)? {
            Consumer(group) => Some(group),
            Classic(_) => None,
        }
    }

    /// Runs `change` on a group, which is created if need be.
    pub fn with_group<T>(
        &mut self,
        group_id: &Str,
        effects: &mut Effects,
        change: impl FnOnce(&mut Group, &mut Effects) -> T,
    ) -> T {
        if let Some(group) = self.groups.get_mut(group_id) {
            return change(group, effects);
        }
        let group_id = group_id.detached();
        let mut group = Group::new(&group_id, effects);
        let result = change(&mut group, effects);
        self.groups.insert(group_id, group);
        result
    }

    /// Starts the timers of every group, once all have been loaded.
    pub fn resume(&mut self, effects: &mut Effects) {
        for group in self.groups.values_mut() {
            group.schedule_retention(effects);
            group.membership_mut().resume(effects);
        }
    }

    /// Makes a change to durable state, and queues its record.
    pub fn write(&mut self, change: &Change, effects: &mut Effects) {
        effects.output.records.push(change.encode());
        self.apply(change, effects);
    }

    pub fn apply(&mut self, change: &Change, effects: &mut Effects) {
        match change {
            Change::Offset(key, Some(value)) => {
                self.with_group(&key.group, effects, |group, _| group.set_offset(key, value));
            }
            Change::Offset(key, None) => {
                if let Some(group) = self.groups.get_mut(&key.group) {
                    group.remove_offset(key);
                }
            }
            Change::Group(group_id, Some(value)) => {
                self.with_group(group_id, effects, |group, effects| {
                    group.membership_mut().apply_classic(value, effects);
                });
            }
            Change::Group(group_id, None) => {
                if self.consumer_group(group_id).is_none() {
                    self.remove_group(group_id, effects);
                }
            }
            Change::Consumer(group_id, change) => self.apply_consumer(group_id, change, effects),
        }
    }

    /// Compaction may leave any of a group's records first, so each can create the group.
    fn apply_consumer(&mut self, group_id: &Str, change: &ConsumerChange, effects: &mut Effects) {
        if change.is_tombstone() && self.consumer_group(group_id).is_none() {
            return;
        } else if let ConsumerChange::Group(None) = change {
            return self.remove_group(group_id, effects);
        }
        self.with_group(group_id, effects, |group, effects| {
            group.membership_mut().apply_consumer(change, effects);
        });
    }

    /// Offsets have tombstones of their own, so any that remain keep the group, without members.
    fn remove_group(&mut self, group_id: &str, effects: &mut Effects) {
        let Some(group) = self.groups.get_mut(group_id) else { return };
        let empty = Membership::empty(group.membership().id(), &effects.budget);
        group.membership_mut().replace(empty, effects);
        if !group.has_offsets() {
            group.cancel_retention(effects);
            take(&mut self.groups, group_id);
        }
    }

    /// Takes note of an offset that counts only once its producer's transaction commits.
    pub fn add_pending(
        &mut self,
        producer_id: i64,
        key: &OffsetCommitKey,
        value: &OffsetCommitValue,
        effects: &mut Effects,
    ) {
        let group_id = self.with_group(&key.group, effects, |group, effects| {
            group.add_pending(producer_id, key, value, &effects.budget);
            group.membership().id().clone()
        });
        self.transactions.entry(producer_id).or_insert_with(Default::default).insert(group_id);
    }

    pub fn end_transaction(&mut self, producer_id: i64, committed: bool) {
        for group_id in take(&mut self.transactions, &producer_id).unwrap_or_default() {
            if let Some(group) = self.groups.get_mut(&group_id) {
                group.end_transaction(producer_id, committed);
            }
        }
    }

    pub fn delete_offsets(&mut self, keys: Vec<OffsetCommitKey>, effects: &mut Effects) {
        for key in keys {
            self.write(&Change::Offset(key, None), effects);
        }
    }

    /// Deletes all that is stored of a group but its offsets.
    pub fn delete_membership(&mut self, group_id: &Str, effects: &mut Effects) {
        let Some(group) = self.consumer_group(group_id) else {
            return self.write(&Change::Group(group_id.clone(), None), effects);
        };
        for change in group.tombstones() {
            self.write(&Change::Consumer(group_id.clone(), change), effects);
        }
    }

    pub fn forget_deleted_topics(&mut self, topics: &dyn Topics, effects: &mut Effects) {
        let keys = self.groups.values().flat_map(|group| group.offsets_of_deleted_topics(topics));
        self.delete_offsets(keys.collect(), effects);
    }

    /// Deletes a group's expired offsets, and then the group if nothing is left of it.
    pub fn check_retention(&mut self, group_id: &Str, effects: &mut Effects) {
        let Some(group) = self.groups.get_mut(group_id) else { return };
        group.schedule_retention(effects);
        let expired = group.expired_offsets(effects);
        self.delete_offsets(expired, effects);
        let group = &self.groups[group_id];
        if !group.has_offsets() && group.membership().is_deserted() {
            self.delete_membership(group_id, effects);
        }
    }

    /// Gives a group back to its classic members when the last of the others has gone.
    pub fn downgrade_if_due(&mut self, group_id: &Str, topics: &dyn Topics, effects: &mut Effects) {
        if self.consumer_group(group_id).is_some_and(|it| it.should_downgrade(&effects.settings)) {
            self.downgrade(group_id, topics, effects);
        }
    }

    pub fn downgrade(&mut self, group_id: &Str, topics: &dyn Topics, effects: &mut Effects) {
        let Some(group) = self.consumer_group(group_id) else { return };
        let (value, epochs) =
            (group.downgraded(topics, effects.now.unix_ms), group.member_epochs());
        self.delete_membership(group_id, effects);
        self.write(&Change::Group(group_id.clone(), Some(value)), effects);
        self.with_group(group_id, effects, |group, effects| {
            if let Classic(group) = group.membership_mut() {
                group.honour_epochs(&epochs);
                group.resume(effects);
            }
        });
    }
}

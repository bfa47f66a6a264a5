//! One group as the coordinator keeps it: its members, its offsets, and when those expire.

use super::budget::{Budget, GroupCharge};
use super::effects::Effects;
use super::host::Topics;
use super::map::ENTRY_BYTES;
use super::membership::Membership;
use super::offsets::Offsets;
use super::pending::PendingOffsets;
use super::records::{OffsetCommitKey, OffsetCommitValue};
use super::timers::{TIMER_BYTES, TimerId, TimerKind};
use crate::protocol::Str;

/// A group's members and offsets. They are kept apart, because offsets outlive membership and do
/// not depend on its protocol.
pub struct Group {
    membership: Membership,
    offsets: Offsets,
    pending: PendingOffsets,
    retention_timer: Option<TimerId>,
    _charge: GroupCharge,
}

/// The size of a group that has no members or offsets, with its two timers and its maps' sentinels.
pub fn group_bytes(group_id: &str) -> usize {
    size_of::<(Str, Group)>() + 2 * TIMER_BYTES + 12 * ENTRY_BYTES + group_id.len()
}

impl Group {
    /// A group with no members or offsets. Its id must keep no request alive.
    pub fn new(group_id: &Str, effects: &mut Effects) -> Self {
        let mut group = Self {
            membership: Membership::empty(group_id, &effects.budget),
            offsets: Offsets::new(&effects.budget),
            pending: PendingOffsets::default(),
            retention_timer: None,
            _charge: effects.budget.charge_group(group_bytes(group_id)),
        };
        group.schedule_retention(effects);
        group
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    pub fn membership_mut(&mut self) -> &mut Membership {
        &mut self.membership
    }

    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    pub fn pending(&self) -> &PendingOffsets {
        &self.pending
    }

    /// Whether it has any offset, committed or pending.
    pub fn has_offsets(&self) -> bool {
        !self.offsets.is_empty() || !self.pending.is_empty()
    }

    /// Likewise for one partition.
    pub fn has_offset(&self, topic: &Str, partition: i32) -> bool {
        self.offsets.topic(topic).is_some_and(|it| it.contains_key(&partition))
            || self.pending.has(topic, partition)
    }

    pub fn set_offset(&mut self, key: &OffsetCommitKey, value: &OffsetCommitValue) {
        self.offsets.set(key, value);
        self.pending.supersede(key);
    }

    pub fn remove_offset(&mut self, key: &OffsetCommitKey) {
        self.offsets.remove(key);
        self.pending.remove(key);
    }

    pub fn add_pending(
        &mut self,
        producer_id: i64,
        key: &OffsetCommitKey,
        value: &OffsetCommitValue,
        budget: &Budget,
    ) {
        self.pending.add(producer_id, key, value, budget);
    }

    pub fn end_transaction(&mut self, producer_id: i64, committed: bool) {
        for (topic, partition, value) in self.pending.end(producer_id, committed) {
            let key = OffsetCommitKey { group: self.membership.id().clone(), topic, partition };
            self.offsets.set(&key, &value);
        }
    }

    /// The keys of the committed offsets, and then of the pending ones.
    pub fn all_offsets(&self) -> Vec<OffsetCommitKey> {
        let mut keys = self.offsets.keys_where(self.membership.id(), |_, _| true);
        keys.extend(self.pending.keys_where(self.membership.id(), |_, _| true));
        keys
    }

    /// The same for topics that are gone or have a new id.
    pub fn offsets_of_deleted_topics(&self, topics: &dyn Topics) -> Vec<OffsetCommitKey> {
        let mut keys = self.offsets.keys_where(self.membership.id(), |topic, committed| {
            !topics.find(topic).is_some_and(|topic| committed.is_for(topic.id))
        });
        keys.extend(self.pending.keys_where(self.membership.id(), |topic, id| {
            topics.find(topic).is_none_or(|topic| topic.id != id)
        }));
        keys
    }

    /// An empty group's offsets age from the later of their commit and the last member's leaving.
    /// A group with members loses only those of topics that no member subscribes to.
    pub fn expired_offsets(&self, effects: &Effects) -> Vec<OffsetCommitKey> {
        let membership = &self.membership;
        let Some(unused_since_ms) = membership.unused_since_unix_ms() else { return Vec::new() };
        let now_ms = effects.now.unix_ms;
        let cutoff_ms = now_ms.saturating_sub(effects.settings.offsets_retention_ms);
        let mut keys = self.offsets.keys_where(membership.id(), |_, committed| {
            match committed.expire_unix_ms {
                ..0 => committed.commit_unix_ms.max(unused_since_ms) <= cutoff_ms,
                expire_ms => expire_ms <= now_ms,
            }
        });
        if !keys.is_empty() {
            let is_subscribed = membership.subscription_test();
            keys.retain(|key| {
                !is_subscribed(&key.topic) && !self.pending.has(&key.topic, key.partition)
            });
        }
        keys
    }

    /// All groups are checked at the same moments, so that an idle core seldom wakes.
    pub fn schedule_retention(&mut self, effects: &mut Effects) {
        let interval_ms = effects.settings.retention_check_interval_ms.max(1);
        let delay_ms = interval_ms - effects.now.monotonic_ms % interval_ms;
        let timer = effects.start_timer(delay_ms, self.membership.id(), TimerKind::Retention);
        effects.timers.cancel(self.retention_timer.replace(timer));
    }

    pub fn cancel_retention(&mut self, effects: &mut Effects) {
        effects.timers.cancel(self.retention_timer.take());
    }
}

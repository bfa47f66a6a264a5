//! The removal of expired offsets, dead groups and the offsets of deleted topics.

use super::coordinator::{Coordinator, Group};
use super::effects::Effects;
use super::host::Topics;
use super::records::{Change, OffsetCommitKey};
use super::timers::TimerKind;
use crate::protocol::Str;

impl Group {
    /// All groups are checked at the same moments, so that an idle core seldom wakes.
    pub fn schedule_retention(&mut self, effects: &mut Effects) {
        let interval_ms = effects.settings.retention_check_interval_ms.max(1);
        let delay_ms = interval_ms - effects.now.monotonic_ms % interval_ms;
        let timer = effects.start_timer(delay_ms, self.membership.id(), TimerKind::Retention);
        effects.timers.cancel(self.retention_timer.replace(timer));
    }

    /// An empty group's offsets age from the later of their commit and the last member's leaving.
    /// A group with members loses only those of topics that no member subscribes to.
    fn expired_offsets(&self, effects: &Effects) -> Vec<OffsetCommitKey> {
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
}

impl Coordinator {
    /// Deletes the offsets of topics that are gone or have a new id. Call it after loading and
    /// after a topic is deleted, with a view no older than any that a commit was checked against.
    pub fn forget_deleted_topics(&mut self, topics: &dyn Topics) {
        let mut keys = Vec::new();
        for (group_id, group) in &self.groups {
            keys.extend(group.offsets.keys_where(group_id, |topic, committed| {
                !topics.find(topic).is_some_and(|topic| committed.is_for(topic.id))
            }));
            keys.extend(group.pending.keys_where(group_id, |topic, id| {
                topics.find(topic).is_none_or(|topic| topic.id != id)
            }));
        }
        self.delete_offsets(keys);
    }

    pub(super) fn check_retention(&mut self, group_id: &Str) {
        let Some(group) = self.groups.get_mut(group_id) else { return };
        group.schedule_retention(&mut self.effects);
        let expired = group.expired_offsets(&self.effects);
        self.delete_offsets(expired);
        let group = &self.groups[group_id];
        if group.offsets.is_empty() && group.pending.is_empty() && group.membership.is_deserted() {
            self.delete_membership(group_id);
        }
    }

    pub(super) fn delete_offsets(&mut self, keys: Vec<OffsetCommitKey>) {
        for key in keys {
            self.write(&Change::Offset(key, None));
        }
    }
}

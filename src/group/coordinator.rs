//! The groups of one partition of `__consumer_offsets`: loading, timers and changes of state.

use std::collections::BTreeSet;
use std::mem;

use bytes::Bytes;

use super::budget::{Budget, GroupCharge};
use super::classic::ClassicGroup;
use super::consumer::ConsumerGroup;
use super::consumer::records::ConsumerChange;
use super::effects::Effects;
use super::host::{Output, Settings, Time, Topics};
use super::map::{ENTRY_BYTES, Map, take};
use super::membership::Membership::{self, Classic, Consumer};
use super::offsets::Offsets;
use super::pending::Pending;
use super::records::{Change, GroupMetadataValue, ReplayError};
use super::timers::{TIMER_BYTES, TimerId, TimerKind};
use crate::protocol::Str;

/// One call of `expire` stops after this many timers or records, to let other work run.
const EXPIRE_STEPS: usize = 256;

/// Offsets are kept apart from membership, because they outlive it and do not depend on its
/// protocol.
pub(super) struct Group {
    pub membership: Membership,
    pub offsets: Offsets,
    pub pending: Pending,
    pub retention_timer: Option<TimerId>,
    _charge: GroupCharge,
}

/// The size of a group that has no members or offsets, with its two timers and its maps' sentinels.
pub(super) fn group_bytes(group_id: &str) -> usize {
    size_of::<(Str, Group)>() + 2 * TIMER_BYTES + 12 * ENTRY_BYTES + group_id.len()
}

fn no_members(group_id: &Str, effects: &Effects) -> Membership {
    Classic(ClassicGroup::new(group_id.clone(), &effects.budget))
}

/// The state machine of one partition of `__consumer_offsets`. Its host must:
///
/// 1. Feed the partition's records to [`replay`](Self::replay), then call [`loaded`](Self::loaded)
///    and [`forget_deleted_topics`](Self::forget_deleted_topics).
/// 2. Call a `handle_*` for each request, and [`expire`](Self::expire) at
///    [`next_deadline`](Self::next_deadline).
/// 3. After each call, [`drain`](Self::drain) and append the records. State changes before its
///    records are durable, so every reply, returned or drained, waits for all records so far.
/// 4. If an append fails, drop the coordinator, refuse the requests that wait, and load a new one.
pub struct Coordinator {
    pub(super) groups: Map<Str, Group>,
    /// The groups in which each producer has offsets pending.
    pub(super) transactions: Map<i64, BTreeSet<Str>>,
    pub(super) effects: Effects,
}

impl Coordinator {
    /// Member ids are made from `seed`, so it must differ at every load.
    pub fn new(settings: Settings, budget: Budget, seed: u64) -> Self {
        Self {
            groups: Map::new(),
            transactions: Map::new(),
            effects: Effects::new(settings, budget, seed),
        }
    }

    /// Loads one record. One of an unknown type is skipped.
    pub fn replay(&mut self, key: &Bytes, value: Option<&Bytes>) -> Result<(), ReplayError> {
        if let Some(change) = Change::decode(key, value)? {
            self.apply(&change);
        }
        Ok(())
    }

    /// Ends loading. Every member gets a whole session in which to find this coordinator.
    pub fn loaded(&mut self, now: Time) {
        self.effects.now = now;
        for group in self.groups.values_mut() {
            group.schedule_retention(&mut self.effects);
            group.membership.resume(&mut self.effects);
        }
    }

    /// Takes up changed settings. They hold from the next request or timer on.
    pub fn configure(&mut self, settings: &Settings) {
        if self.effects.settings != *settings {
            self.effects.settings = settings.clone();
        }
    }

    pub fn drain(&mut self) -> Output {
        self.effects.budget.release_reserved();
        mem::take(&mut self.effects.output)
    }

    /// When to call `expire`, in the milliseconds of [`Time::monotonic_ms`].
    pub fn next_deadline(&self) -> Option<u64> {
        self.effects.timers.next_deadline_ms()
    }

    /// Acts on a bounded number of the deadlines up to and including `now`. If more are due,
    /// `next_deadline` stays in the past.
    pub fn expire(&mut self, topics: &dyn Topics, now: Time) {
        self.effects.now = now;
        for _ in 0..EXPIRE_STEPS {
            let effects = &mut self.effects;
            let Some(timer) = effects.timers.pop_due(now.monotonic_ms) else { return };
            let group = self.groups.get_mut(&timer.group_id);
            let membership = &mut group.expect("a group's timers end with it").membership;
            match (timer.kind, membership) {
                (TimerKind::Retention, _) => self.check_retention(&timer.group_id),
                (TimerKind::Session(id), Classic(group)) => group.check_session(&id, effects),
                (TimerKind::PendingMember(id), Classic(group)) => {
                    group.abandon_pending(&id, effects)
                }
                (TimerKind::Rebalance, Classic(group)) => group.end_wait(effects),
                (TimerKind::Session(id), Consumer(group)) => {
                    group.check_session(&id, effects);
                    self.revert_if_due(&timer.group_id, topics);
                }
                (_, Consumer(_)) => unreachable!("a classic group's timers end with it"),
            }
            if self.effects.output.records.len() >= EXPIRE_STEPS {
                return;
            }
        }
    }

    /// The group, if it uses the consumer protocol.
    pub(super) fn consumer_group(&self, group_id: &str) -> Option<&ConsumerGroup> {
        match &self.groups.get(group_id)?.membership {
            Consumer(group) => Some(group),
            Classic(_) => None,
        }
    }

    /// Deletes all that is stored of a group but its offsets.
    pub(super) fn delete_membership(&mut self, group_id: &Str) {
        let Some(group) = self.consumer_group(group_id) else {
            return self.write(&Change::Group(group_id.clone(), None));
        };
        for change in group.tombstones() {
            self.write(&Change::Consumer(group_id.clone(), change));
        }
    }

    /// Makes a change to durable state, and queues its record.
    pub(super) fn write(&mut self, change: &Change) {
        self.effects.output.records.push(change.encode());
        self.apply(change);
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Offset(key, Some(value)) => {
                self.with_group(&key.group, |group, _| {
                    group.offsets.set(key, value);
                    group.pending.supersede(key);
                });
            }
            Change::Offset(key, None) => {
                if let Some(group) = self.groups.get_mut(&key.group) {
                    group.offsets.remove(key);
                    group.pending.remove(key);
                }
            }
            Change::Group(group_id, Some(value)) => self.apply_classic(group_id, value),
            Change::Group(group_id, None) => {
                if self.consumer_group(group_id).is_none() {
                    self.remove_group(group_id);
                }
            }
            Change::Consumer(group_id, change) => self.apply_consumer(group_id, change),
        }
    }

    fn apply_classic(&mut self, group_id: &Str, value: &GroupMetadataValue) {
        self.with_group(group_id, |Group { membership, .. }, effects| {
            if let Consumer(_) = membership {
                membership.replace(no_members(membership.id(), effects), effects);
            }
            if let Classic(group) = membership {
                group.apply(value, effects);
            }
        });
    }

    /// Compaction may leave any of a group's records first, so each can create the group.
    fn apply_consumer(&mut self, group_id: &Str, change: &ConsumerChange) {
        if change.is_tombstone() && self.consumer_group(group_id).is_none() {
            return;
        } else if let ConsumerChange::Group(None) = change {
            return self.remove_group(group_id);
        }
        self.with_group(group_id, |Group { membership, .. }, effects| {
            if let Classic(_) = membership {
                let group = ConsumerGroup::new(membership.id().clone(), &effects.budget);
                membership.replace(Consumer(group), effects);
            }
            if let Consumer(group) = membership {
                group.apply(change, effects);
            }
        });
    }

    /// Offsets have tombstones of their own, so any that remain keep the group, without members.
    fn remove_group(&mut self, group_id: &str) {
        let Some(group) = self.groups.get_mut(group_id) else { return };
        let blank = no_members(group.membership.id(), &self.effects);
        group.membership.replace(blank, &mut self.effects);
        if group.offsets.is_empty() && group.pending.is_empty() {
            self.effects.timers.cancel(group.retention_timer);
            take(&mut self.groups, group_id);
        }
    }

    /// Runs `change` on a group, which is created if need be.
    pub(super) fn with_group<T>(
        &mut self,
        group_id: &Str,
        change: impl FnOnce(&mut Group, &mut Effects) -> T,
    ) -> T {
        let effects = &mut self.effects;
        if let Some(group) = self.groups.get_mut(group_id) {
            return change(group, effects);
        }
        let group_id = group_id.detached();
        let mut group = Group {
            membership: no_members(&group_id, effects),
            offsets: Offsets::new(&effects.budget),
            pending: Pending::default(),
            retention_timer: None,
            _charge: effects.budget.charge_group(group_bytes(&group_id)),
        };
        group.schedule_retention(effects);
        let result = change(&mut group, effects);
        self.groups.insert(group_id, group);
        result
    }
}

//! Member ids that were handed out and have not joined yet.

use crate::group::budget::{Budget, Charge};
use crate::group::effects::Effects;
use crate::group::map::{ENTRY_BYTES, Map, take};
use crate::group::timers::{TIMER_BYTES, TimerId, TimerKind};
use crate::protocol::Str;

/// The ids that a rebalance waits for, each until it joins or its session timeout passes.
pub struct PendingMembers {
    timers: Map<Str, TimerId>,
    charge: Charge,
}

impl PendingMembers {
    pub fn new(budget: &Budget) -> Self {
        Self { timers: Map::new(), charge: budget.charge() }
    }

    pub fn bytes_of(member_id: &str) -> usize {
        2 * ENTRY_BYTES + TIMER_BYTES + member_id.len()
    }

    pub fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.timers.is_empty()
    }

    pub fn add(&mut self, member_id: &Str, timeout_ms: i32, group_id: &Str, effects: &mut Effects) {
        let kind = TimerKind::PendingMember(member_id.clone());
        let timer = effects.start_timer(timeout_ms.max(0) as u64, group_id, kind);
        self.timers.insert(member_id.clone(), timer);
        self.charge.add(Self::bytes_of(member_id));
    }

    /// Whether the id was pending.
    pub fn remove(&mut self, member_id: &str, effects: &mut Effects) -> bool {
        let Some(timer) = take(&mut self.timers, member_id) else { return false };
        effects.timers.cancel(Some(timer));
        self.charge.subtract(Self::bytes_of(member_id));
        true
    }

    pub fn clear(&mut self, effects: &mut Effects) {
        for (_, timer) in std::mem::take(&mut self.timers) {
            effects.timers.cancel(Some(timer));
        }
        self.charge.set(0);
    }
}

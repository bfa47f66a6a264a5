//! A coordinator's deadlines, in order.

use std::collections::BTreeMap;

use crate::protocol::Str;

/// What a timer costs, in a tree whose nodes may be half empty.
pub const TIMER_BYTES: usize = 2 * size_of::<(TimerId, Timer)>();

/// Names a timer that has been started, and orders it by deadline.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimerId {
    pub deadline_ms: u64,
    sequence: u64,
}

/// What a deadline is for.
pub struct Timer {
    pub group_id: Str,
    pub kind: TimerKind,
}

/// What a group is to look at when a timer fires.
pub enum TimerKind {
    /// This member's session, or its time for a step of a rebalance, may have run out.
    Session(Str),
    /// This member id was handed out and has not been used.
    PendingMember(Str),
    /// The wait for JoinGroup or SyncGroup requests is over.
    Rebalance,
    /// It is time to look for expired offsets.
    Retention,
}

/// The running timers of all of a coordinator's groups.
#[derive(Default)]
pub struct Timers {
    queue: BTreeMap<TimerId, Timer>,
    sequence: u64,
}

impl Timers {
    pub fn start(&mut self, deadline_ms: u64, group_id: &Str, kind: TimerKind) -> TimerId {
        self.sequence += 1;
        let id = TimerId { deadline_ms, sequence: self.sequence };
        self.queue.insert(id, Timer { group_id: group_id.clone(), kind });
        id
    }

    /// Does nothing to a timer that has fired.
    pub fn cancel(&mut self, id: Option<TimerId>) {
        if let Some(id) = id {
            self.queue.remove(&id);
        }
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.queue.first_key_value().map(|(id, _)| id.deadline_ms)
    }

    pub fn pop_due(&mut self, now_ms: u64) -> Option<Timer> {
        let first = self.queue.first_entry()?;
        (first.key().deadline_ms <= now_ms).then(|| first.remove())
    }
}

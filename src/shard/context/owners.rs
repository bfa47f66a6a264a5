//! Which core owns each of the broker's replicas.
//!
//! A replica starts on the core of its slot, and may be moved for as long as the broker runs. Each
//! core has its own copy of the exceptions. While one moves, every core holds its produces back, so
//! that none is refused and none overtakes another.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::Calls;
use crate::io::Runtime;
use crate::io::sync::Notify;
use crate::metadata::{Image, Partition};
use crate::storage::LogId;

/// After this long, produces go on even if the move has not ended, and may be refused.
const HOLD_MAX: Duration = Duration::from_secs(2);

/// One core's table of the replicas that have moved, or are moving.
pub struct Owners {
    cores: usize,
    runtime: Rc<dyn Runtime>,
    moved: RefCell<FxHashMap<LogId, usize>>,
    /// Each with the time at which its hold lapses.
    held: RefCell<FxHashMap<LogId, Duration>>,
    /// Those that this core is taking over.
    arriving: RefCell<FxHashSet<LogId>>,
    released: Notify,
}

impl Owners {
    pub(super) fn new(cores: usize, runtime: Rc<dyn Runtime>) -> Rc<Self> {
        let (moved, held, arriving, released) = Default::default();
        Rc::new(Self { cores, runtime, moved, held, arriving, released })
    }

    /// The core that owns a partition.
    pub fn of(&self, id: LogId, partition: &Partition) -> usize {
        let moved = self.moved.borrow();
        let moved = if moved.is_empty() { None } else { moved.get(&id).copied() };
        moved.unwrap_or(partition.slot as usize % self.cores)
    }

    /// Whether any of these is moving.
    pub fn holds_any(&self, mut logs: impl Iterator<Item = LogId>) -> bool {
        let held = self.held.borrow();
        !held.is_empty() && logs.any(|id| held.get(&id).is_some_and(|it| self.runtime.now() < *it))
    }

    /// Waits until none of these is.
    pub async fn until_released<I: Iterator<Item = LogId>>(&self, logs: impl Fn() -> I) {
        while self.holds_any(logs()) {
            let released = self.released.until(|| !self.holds_any(logs()));
            self.runtime.timeout(HOLD_MAX / 4, released).await;
        }
    }

    /// Has every core hold the log's produces back. On return, those that they had sent have arrived.
    pub(in crate::shard) async fn hold_everywhere(self: &Rc<Self>, calls: &Calls, id: LogId) {
        let hold = move |owners: &Rc<Self>| {
            owners.held.borrow_mut().insert(id, owners.runtime.now() + HOLD_MAX);
            async {}
        };
        calls.call_all(self, hold).await;
    }

    pub(in crate::shard) fn release(&self, id: LogId) {
        self.held.borrow_mut().remove(&id);
        self.released.notify();
    }

    pub(in crate::shard) fn set(&self, id: LogId, core: usize) {
        self.moved.borrow_mut().insert(id, core);
    }

    /// Makes `core`, which is this one, the owner when `arrival` has ended.
    pub(in crate::shard) async fn receive<T>(
        &self,
        (id, core): (LogId, usize),
        arrival: impl Future<Output = T>,
    ) -> T {
        self.arriving.borrow_mut().insert(id);
        let output = arrival.await;
        self.set(id, core);
        self.arriving.borrow_mut().remove(&id);
        self.released.notify();
        output
    }

    /// Waits while the log has left another core and is not yet this one's.
    pub(in crate::shard) async fn until_arrived(&self, id: LogId) {
        let has_arrived = || !self.arriving.borrow().contains(&id);
        if !has_arrived() {
            self.runtime.timeout(HOLD_MAX, self.released.until(has_arrived)).await;
        }
    }

    /// Forgets the replicas that the broker no longer has.
    pub(in crate::shard) fn retain(&self, image: &Image, node_id: i32) {
        self.moved.borrow_mut().retain(|id, _| {
            image.partition(id.topic, id.partition).is_some_and(|it| it.replicas.contains(&node_id))
        });
    }
}

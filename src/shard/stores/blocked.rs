//! Replicas that cannot be opened yet, because their directories' names are still in use.

use std::cell::RefCell;

use rustc_hash::FxHashSet;

use crate::protocol::Uuid;
use crate::storage::LogId;

/// The copies, each with its data directory, that wait for an earlier log of the same name to be
/// removed. Nothing else waits for that.
#[derive(Default)]
pub struct BlockedLogs(RefCell<FxHashSet<(LogId, Uuid)>>);

impl BlockedLogs {
    pub fn add(&self, id: LogId, directory: Uuid) {
        self.0.borrow_mut().insert((id, directory));
    }

    pub fn has(&self, id: LogId, directory: Option<Uuid>) -> bool {
        let all = self.0.borrow();
        !all.is_empty() && directory.is_some_and(|directory| all.contains(&(id, directory)))
    }

    /// Gives whether the copy was waiting, and so has never been opened.
    pub fn remove(&self, id: LogId, directory: Uuid) -> bool {
        self.0.borrow_mut().remove(&(id, directory))
    }

    /// Ends the wait of a topic's copies, and gives their partitions in order.
    pub fn release(&self, topic: Uuid) -> Vec<i32> {
        let all = &mut *self.0.borrow_mut();
        let mut released: Vec<_> =
            all.extract_if(|(id, _)| id.topic == topic).map(|(id, _)| id.partition).collect();
        released.sort_unstable();
        released.dedup();
        released
    }
}

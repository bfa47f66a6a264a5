//! A store's logs by id, and the list of those that the next round must flush.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::LocalLog;
use crate::config::TopicConfig;
use crate::protocol::Str;
use crate::storage::dir::Status;
use crate::storage::format::layout::LogId;
use crate::storage::log::{Log, LogState, Totals};
use crate::storage::segment::WriterResources;

/// Every log of one store. It changes only memory.
pub struct LogTable {
    status: Rc<Status>,
    resources: Rc<WriterResources>,
    logs: RefCell<FxHashMap<LogId, Rc<LocalLog>>>,
    totals: Rc<Cell<Totals>>,
    /// The logs that have been appended to since the last round began.
    dirty: RefCell<Vec<Rc<LocalLog>>>,
}

impl LogTable {
    /// An empty one.
    pub fn new(status: &Rc<Status>, resources: &Rc<WriterResources>) -> Rc<Self> {
        let (logs, totals, dirty) = Default::default();
        Rc::new(Self { status: status.clone(), resources: resources.clone(), logs, totals, dirty })
    }

    /// The log, if the store has it.
    pub fn find(&self, id: LogId) -> Option<Rc<LocalLog>> {
        self.logs.borrow().get(&id).cloned()
    }

    /// Adds a log with a state that is empty, or was recovered.
    pub fn insert(
        &self,
        (id, topic): (LogId, Str),
        config: Arc<TopicConfig>,
        state: LogState,
    ) -> Rc<LocalLog> {
        let log = Log::new((id, topic), config, state, (self.status.clone(), self.totals.clone()));
        let log = LocalLog::new(log, self.resources.clone());
        self.logs.borrow_mut().insert(id, log.clone());
        log
    }

    /// Forgets a log that has been deleted.
    pub fn remove(&self, id: LogId) {
        self.logs.borrow_mut().remove(&id);
    }

    /// All of them, in no order.
    pub fn all(&self) -> Vec<Rc<LocalLog>> {
        self.logs.borrow().values().cloned().collect()
    }

    /// The sums over them all.
    pub fn totals(&self) -> Totals {
        self.totals.get()
    }

    /// Lists the log for the next round.
    pub fn mark_dirty(&self, log: &Rc<LocalLog>) {
        if !log.is_dirty.replace(true) {
            self.dirty.borrow_mut().push(log.clone());
        }
    }

    /// How many are listed.
    pub fn dirty_count(&self) -> usize {
        self.dirty.borrow().len()
    }

    /// Empties the list, for a round that is starting.
    pub fn take_dirty(&self) -> Vec<Rc<LocalLog>> {
        let logs = self.dirty.take();
        logs.iter().for_each(|log| log.is_dirty.set(false));
        logs
    }

    /// Panics unless each log is sound and the totals are their sums. Gives the bytes that the logs
    /// have staged, and the number that are direct.
    pub fn check_invariants(&self) -> (usize, usize) {
        let (logs, mut staged_bytes, mut direct) = (self.logs.borrow(), 0, 0);
        let shares = logs.values().map(|log| {
            log.check_invariants();
            staged_bytes += log.route.check_invariants(log);
            direct += usize::from(log.route.is_direct());
            Totals::of(&log.state())
        });
        assert_eq!(self.totals(), shares.sum(), "the totals are not those of the logs");
        (staged_bytes, direct)
    }
}

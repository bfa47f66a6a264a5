//! The logs that wait for an eviction or a merge.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::io::sync::Notify;
use crate::storage::dir::LogDir;
use crate::storage::format::layout::LogId;
use crate::storage::local::{LocalLog, LogTable};

type Logs = RefCell<BTreeMap<LogId, Rc<LocalLog>>>;

/// How far the filing of producers is behind their arrival. It changes only memory.
pub struct ProducerBacklog {
    dir: Rc<LogDir>,
    logs: Rc<LogTable>,
    /// Logs with more producers in memory than one log may have.
    overfull: Logs,
    /// Logs whose files may be due for a merge or for removal.
    unmerged: Logs,
    /// Whether the last attempt to evict freed nothing, so that waiting for one is pointless.
    is_stalled: Cell<bool>,
    changed: Rc<Notify>,
}

impl ProducerBacklog {
    /// No log is waiting at first.
    pub fn new(dir: &Rc<LogDir>, logs: &Rc<LogTable>) -> Rc<Self> {
        let ((overfull, unmerged, is_stalled), changed) =
            (Default::default(), dir.status().new_signal());
        Rc::new(Self {
            dir: dir.clone(),
            logs: logs.clone(),
            overfull,
            unmerged,
            is_stalled,
            changed,
        })
    }

    /// Called when the log may have one more producer in memory.
    pub fn note_growth(&self, log: &Rc<LocalLog>) {
        if log.state().producers.entries().len() > self.dir.limits().producers_per_log {
            self.overfull.borrow_mut().entry(log.id()).or_insert_with(|| log.clone());
            self.changed.notify();
        } else if self.is_crowded() {
            self.changed.notify();
        }
    }

    /// Whether the store as a whole should evict.
    pub(super) fn is_crowded(&self) -> bool {
        self.logs.totals().producers > self.dir.limits().producers / 4 * 3
    }

    /// Whether memory has more producers than it may.
    pub(super) fn is_over_limit(&self) -> bool {
        self.logs.totals().producers > self.dir.limits().producers
    }

    /// Whether acknowledgements must wait for an eviction.
    pub fn is_behind(&self) -> bool {
        self.is_over_limit() && !self.is_stalled.get() && !self.dir.status().is_stopping()
    }

    fn needs_eviction(&self) -> bool {
        self.is_crowded() || !self.overfull.borrow().is_empty()
    }

    /// Resolves when there is something to evict, or the store has ended.
    pub(super) async fn until_eviction_due(&self) {
        self.changed.until(|| self.needs_eviction() || self.dir.status().has_ended()).await;
    }

    /// Empties the list of logs that have too many producers of their own.
    pub(super) fn take_overfull(&self) -> Vec<Rc<LocalLog>> {
        self.overfull.take().into_values().collect()
    }

    /// Notes the outcome of a pass of evictions.
    pub(super) fn note_evictions(&self, has_freed: bool) {
        self.is_stalled.set(!has_freed && self.needs_eviction());
        self.dir.status().room().notify();
    }

    /// Has the log's files looked at.
    pub(super) fn list_for_merge(&self, log: &Rc<LocalLog>) {
        self.unmerged.borrow_mut().insert(log.id(), log.clone());
        self.changed.notify();
    }

    /// Waits until some are listed, or the store has ended, and empties the list.
    pub(super) async fn next_to_merge(&self) -> Vec<Rc<LocalLog>> {
        let is_due = || !self.unmerged.borrow().is_empty() || self.dir.status().has_ended();
        self.changed.until(is_due).await;
        self.unmerged.take().into_values().collect()
    }
}

//! The account of how far the segments are behind the journal.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::policy::{FlushPolicy, Lag};
use crate::io::sync::Notify;
use crate::storage::cache::TailCache;
use crate::storage::dir::LogDir;
use crate::storage::format::address::Address;
use crate::storage::local::{LocalLog, LogTable};
use crate::storage::recorder::LogJournal;

/// Keeps the numbers that the flush policy decides by, and asks it. It changes only memory.
pub struct Backlog {
    dir: Rc<LogDir>,
    journal: Rc<LogJournal>,
    logs: Rc<LogTable>,
    cache: Rc<RefCell<TailCache>>,
    policy: FlushPolicy,
    last_round_logs: Cell<usize>,
    /// The journal's used bytes when the latest round began, and the latest complete one.
    began_bytes: Cell<u64>,
    freed_bytes: Cell<u64>,
    pinned_bytes: Cell<u64>,
    withheld_bytes: Cell<u64>,
    /// The bytes appended when the last checkpoint began, and its size.
    checkpointed: Cell<(u64, u64)>,
    /// Set when a round is wanted whatever the journal's size.
    is_overdue: Cell<bool>,
    /// Whether a round or a checkpoint is under way.
    is_busy: Cell<bool>,
    changed: Rc<Notify>,
}

impl Backlog {
    /// For a journal that is empty.
    pub fn new(
        dir: &Rc<LogDir>,
        journal: &Rc<LogJournal>,
        logs: &Rc<LogTable>,
        cache: &Rc<RefCell<TailCache>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            policy: FlushPolicy::new(dir.limits()),
            last_round_logs: Cell::new(0),
            began_bytes: Cell::new(0),
            freed_bytes: Cell::new(0),
            pinned_bytes: Cell::new(0),
            withheld_bytes: Cell::new(0),
            checkpointed: Cell::new((0, 0)),
            is_overdue: Cell::new(false),
            is_busy: Cell::new(false),
            changed: dir.status().new_signal(),
            dir: dir.clone(),
            journal: journal.clone(),
            logs: logs.clone(),
            cache: cache.clone(),
        })
    }

    /// The rules that it goes by.
    pub(super) fn policy(&self) -> &FlushPolicy {
        &self.policy
    }

    /// The logs of the last round, or those listed for the next if they are more.
    pub(super) fn busy_logs(&self) -> u64 {
        self.logs.dirty_count().max(self.last_round_logs.get()) as u64
    }

    /// The numbers as they are now.
    pub(super) fn lag(&self) -> Lag {
        let used_bytes = self.journal.used_bytes();
        Lag {
            busy_logs: self.busy_logs(),
            grown_bytes: used_bytes - self.began_bytes.get(),
            held_bytes: used_bytes - self.freed_bytes.get(),
            withheld_bytes: self.withheld_bytes.get(),
            pinned_bytes: self.pinned_bytes.get(),
            extents: self.logs.totals().extents,
        }
    }

    /// Whether producers must wait for their acknowledgements.
    pub fn holds_producers(&self) -> bool {
        self.policy.holds_producers(&self.lag())
    }

    /// Whether the journal has reached its limit, so that the broker's own writers wait too.
    pub fn is_journal_full(&self) -> bool {
        self.policy.is_journal_full(&self.lag())
    }

    /// Whether a round is wanted.
    pub(super) fn is_round_due(&self) -> bool {
        self.is_overdue.get() || self.policy.is_round_due(&self.lag())
    }

    fn is_work_due(&self) -> bool {
        let (appended_then, size) = self.checkpointed.get();
        let appended = self.dir.stats().appended_bytes - appended_then;
        self.is_round_due() || self.policy.is_checkpoint_due(appended, size)
    }

    /// Resolves when a round or a checkpoint is wanted, or the store has ended.
    pub(super) async fn until_due(&self) {
        self.changed.until(|| self.is_work_due() || self.dir.status().has_ended()).await;
    }

    /// Called after each commit: lets producers go on, and starts a round if one is due.
    pub fn note_commit(&self) {
        self.dir.status().room().notify();
        if !self.is_busy.get() && self.is_work_due() {
            self.changed.notify();
        }
    }

    /// Asks for a round whatever the journal's size.
    pub fn request_round(&self) {
        self.is_overdue.set(true);
        self.changed.notify();
    }

    /// Asks for a round if any log has been appended to since the last began, and for none if not.
    pub(super) fn note_interval_passed(&self) {
        self.is_overdue.set(self.logs.dirty_count() > 0);
    }

    /// Says whether a round or a checkpoint is under way.
    pub(super) fn set_busy(&self, is_busy: bool) {
        self.is_busy.set(is_busy);
        if !is_busy {
            self.changed.notify();
            self.dir.status().room().notify();
        }
    }

    /// Resolves when none is.
    pub(super) async fn until_idle(&self) {
        self.changed.until(|| !self.is_busy.get()).await;
    }

    /// Gives the logs that a round is to flush.
    pub(super) fn begin_round(&self) -> Vec<Rc<LocalLog>> {
        let logs = self.logs.take_dirty();
        self.last_round_logs.set(logs.len());
        self.is_overdue.set(false);
        self.began_bytes.set(self.journal.used_bytes());
        logs
    }

    /// Sets the room that the round under way keeps from producers.
    pub(super) fn withhold(&self, bytes: u64) {
        self.withheld_bytes.set(bytes);
    }

    /// Notes that a round has written what the journal has before `end`.
    pub(super) fn note_flushed(&self, end: Address) {
        self.withhold(0);
        self.dir.status().room().notify();
        self.cache.borrow_mut().set_flushed(end);
        self.trim_cache();
    }

    /// Notes that the latest round has left nothing behind, and that its checkpoint is durable.
    pub(super) fn note_round_complete(&self) {
        self.freed_bytes.set(self.began_bytes.get());
    }

    /// Notes a durable checkpoint of `size`, begun when so many bytes had been appended.
    pub(super) fn note_checkpoint(&self, appended_bytes: u64, size: u64) {
        self.checkpointed.set((appended_bytes, size));
    }

    /// The size of the journal files that logs on their way out still need.
    pub fn pinned_bytes(&self) -> u64 {
        self.pinned_bytes.get()
    }

    /// Sets that.
    pub(super) fn set_pinned_bytes(&self, bytes: u64) {
        self.pinned_bytes.set(bytes);
    }

    /// Drops from the tail cache what neither consumers nor flushes are likely to need.
    pub fn trim_cache(&self) {
        let useful_bytes = self.policy.useful_cache_bytes(self.busy_logs());
        self.cache.borrow_mut().evict(self.journal.durable(), useful_bytes);
    }
}

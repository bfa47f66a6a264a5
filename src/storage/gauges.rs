//! Looks at all the parts of a store, and changes none.

use std::cell::RefCell;
use std::rc::Rc;

use super::cache::TailCache;
use super::dir::{Levels, Limits, Share, SpaceAccount};
use super::flush::Flusher;
use super::local::LogTable;
use super::read::ReadAhead;
use super::recorder::Recorder;
use super::segment::WriterResources;
use super::write::DirectWriter;

/// Says what a store holds at this moment.
pub struct Gauges {
    space: Rc<SpaceAccount>,
    recorder: Rc<Recorder>,
    cache: Rc<RefCell<TailCache>>,
    ahead: Rc<ReadAhead>,
    writers: Rc<WriterResources>,
    logs: Rc<LogTable>,
    flusher: Rc<Flusher>,
    direct: Rc<DirectWriter>,
}

impl Gauges {
    /// For the parts of one store.
    pub(super) fn new(
        space: &Rc<SpaceAccount>,
        recorder: &Rc<Recorder>,
        (cache, ahead): (&Rc<RefCell<TailCache>>, &Rc<ReadAhead>),
        writers: &Rc<WriterResources>,
        logs: &Rc<LogTable>,
        flusher: &Rc<Flusher>,
        direct: &Rc<DirectWriter>,
    ) -> Self {
        Self {
            space: space.clone(),
            recorder: recorder.clone(),
            cache: cache.clone(),
            ahead: ahead.clone(),
            writers: writers.clone(),
            logs: logs.clone(),
            flusher: flusher.clone(),
            direct: direct.clone(),
        }
    }

    /// Whether producers are refused for want of space.
    pub fn is_full(&self) -> bool {
        self.space.is_full()
    }

    /// For the metrics, beside the store's `limits`.
    pub fn levels(&self, limits: &Limits) -> Levels {
        let (used_bytes, limit_bytes) = (self.cache.borrow().bytes(), limits.cache_bytes);
        let cache = Share { name: "cache", used_bytes, limit_bytes };
        Levels {
            journal_file_bytes: self.recorder.journal().files().bytes(),
            journal_limit_bytes: limits.journal_bytes,
            undrained_bytes: self.logs.totals().unwritten_bytes,
            direct_logs: self.direct.count(),
            memory: [cache, self.flusher.memory(), self.writers.memory(), self.ahead.memory()],
        }
    }

    /// Panics unless every log is sound and every account is the sum of its parts. The simulation
    /// calls it after each step.
    pub fn check_invariants(&self) {
        let ((staged_bytes, direct), journal) =
            (self.logs.check_invariants(), self.recorder.journal());
        assert_eq!(self.recorder.staged_bytes(), staged_bytes, "the staged bytes are miscounted");
        assert!(direct <= self.direct.count(), "some of {direct} direct logs have no task");
        assert!(journal.durable() <= journal.open_frame().0, "the journal is durable past its end");
    }
}

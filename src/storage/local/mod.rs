//! The logs that one store holds, each with its files and its route to the disk.

mod route;
mod table;

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;

pub use self::route::Route;
pub use self::table::LogTable;
use super::log::Log;
use super::segment::{
    IndexReader, SegmentFiles, SegmentWriter, WriteMode, WriterLock, WriterResources,
};

/// A [`Log`] on a drive of this core. It dereferences to that log.
pub struct LocalLog {
    log: Log,
    writer: WriterLock,
    route: Route,
    /// Whether it is in the table's list for the next round.
    is_dirty: Cell<bool>,
    /// About how much a move under way has copied to it.
    arrived_bytes: Cell<u64>,
}

impl LocalLog {
    fn new(log: Log, resources: Rc<WriterResources>) -> Rc<Self> {
        let (writer, route) = (WriterLock::new(resources, &log), Route::default());
        Rc::new(Self {
            log,
            writer,
            route,
            is_dirty: Cell::new(false),
            arrived_bytes: Cell::new(0),
        })
    }

    /// Waits for the right to change the log's files.
    pub(super) async fn lock(&self) -> SegmentWriter<'_> {
        self.writer.lock(&self.log).await
    }

    /// For the little that needs no wait.
    pub(super) fn writer_lock(&self) -> &WriterLock {
        &self.writer
    }

    /// Its files, for reading.
    pub(super) fn files(&self) -> SegmentFiles<'_> {
        self.writer.files(&self.log)
    }

    /// Its offset and time indexes, for reading.
    pub(super) fn indexes(&self) -> IndexReader<'_> {
        self.writer.indexes(&self.log)
    }

    /// Whether its batches go through the journal.
    pub(super) fn route(&self) -> &Route {
        &self.route
    }

    /// What its route means for its segment writes.
    pub(super) fn write_mode(&self) -> WriteMode {
        if self.route.is_direct() { WriteMode::Direct } else { WriteMode::Flush }
    }

    /// Frees what was kept for the next write, if none is in sight.
    pub(super) fn shrink_if_idle(&self) {
        if !self.is_dirty.get() && !self.writer.is_unsynced() && !self.route.is_direct() {
            self.writer.drop_tail_block();
            self.forget_finished_commit();
        }
    }

    /// Changes the count of the bytes that a move has copied to it.
    pub(super) fn count_arrived(&self, change: impl FnOnce(u64) -> u64) {
        self.arrived_bytes.update(change);
    }

    /// Its size in bytes and its end. A copy has no end until it is whole.
    pub fn size_and_end(&self) -> (u64, i64) {
        let size = self.state().size();
        (if size == 0 { self.arrived_bytes.get() } else { size }, self.state().end.0)
    }
}

impl Deref for LocalLog {
    type Target = Log;

    fn deref(&self) -> &Log {
        &self.log
    }
}

impl std::fmt::Display for LocalLog {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.log.fmt(out)
    }
}

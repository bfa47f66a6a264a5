//! The lock that a log's files are written under, and the state that it guards.

use std::cell::RefCell;
use std::rc::Rc;

use super::files::SegmentFiles;
use super::index::IndexReader;
use super::indexer::Indexer;
use super::writer::{ActiveFile, SegmentWriter, WriterResources};
use crate::io::sync::Budget;
use crate::storage::log::Log;

/// One log's way to its [`SegmentWriter`]. Appends and reads go on beside whoever holds it.
///
/// Its other methods are all that may be done to the writer's state without waiting for it.
pub struct WriterLock {
    resources: Rc<WriterResources>,
    turn: Rc<Budget>,
    active: RefCell<ActiveFile>,
    indexer: RefCell<Indexer>,
}

impl WriterLock {
    /// For a log whose files are as its state says.
    pub fn new(resources: Rc<WriterResources>, log: &Log) -> Self {
        let indexer = RefCell::new(Indexer::resume(log.state().segments.last()));
        Self { resources, turn: Budget::new(1), active: RefCell::default(), indexer }
    }

    /// Waits for those who asked before. `log` must be the one that the lock was made for.
    pub async fn lock<'a>(&'a self, log: &'a Log) -> SegmentWriter<'a> {
        let permit = self.turn.reserve(1).await;
        SegmentWriter::new(&self.resources, log, (&self.active, &self.indexer), permit)
    }

    /// Whether [`WriterLock::lock`] would wait.
    pub fn is_held(&self) -> bool {
        self.turn.is_contended()
    }

    /// The log's files, for reading.
    pub fn files<'a>(&'a self, log: &'a Log) -> SegmentFiles<'a> {
        self.resources.files(log)
    }

    /// The log's indexes, with the entries that the writer has yet to write.
    pub fn indexes<'a>(&'a self, log: &'a Log) -> IndexReader<'a> {
        IndexReader::new(self.files(log), &self.indexer)
    }

    /// Whether the newest file has been written since it was last synced.
    pub fn is_unsynced(&self) -> bool {
        self.active.borrow().is_unsynced()
    }

    /// For a sync of the whole file system: false just before it starts, and true again if it
    /// fails. A write in flight sets the flag when it completes.
    pub fn set_unsynced(&self, is_unsynced: bool) {
        self.active.borrow_mut().set_unsynced(is_unsynced);
    }

    /// Frees the copy of the file's last block, which the next write then reads from the disk.
    pub fn drop_tail_block(&self) {
        self.active.borrow_mut().drop_tail_block();
    }
}

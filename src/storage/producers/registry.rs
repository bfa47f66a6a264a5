//! What memory knows of the files of producers, beyond the logs' states.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::filter::Filters;
use crate::storage::dir::{LogDir, Status};
use crate::storage::format::layout::LogId;
use crate::storage::log::Log;

/// The files that are being written, and the filters of the finished ones.
pub struct FileRegistry {
    status: Rc<Status>,
    /// By number. No log's state has them yet.
    drafts: RefCell<BTreeMap<i64, LogId>>,
    filters: RefCell<Filters>,
}

impl FileRegistry {
    /// With the memory for filters that the directory's limits give.
    pub fn new(dir: &LogDir) -> Rc<Self> {
        let filters = RefCell::new(Filters::new(dir.limits().producer_filter_bytes));
        Rc::new(Self { status: dir.status().clone(), drafts: RefCell::default(), filters })
    }

    /// The filters. The borrow must end before the next await.
    pub(super) fn filters(&self) -> RefMut<'_, Filters> {
        self.filters.borrow_mut()
    }

    /// Keeps a new file from being taken for a stray.
    pub(super) fn add_draft(&self, number: i64, log: LogId) {
        self.drafts.borrow_mut().insert(number, log);
    }

    /// For a draft that has been given to its log, or removed.
    pub(super) fn remove_draft(&self, number: i64) {
        self.drafts.borrow_mut().remove(&number);
    }

    /// Whether the log's directory has a file that may yet become part of its state.
    pub fn is_writing_for(&self, log: &Log) -> bool {
        !self.status.is_stopping() && self.drafts.borrow().values().any(|id| *id == log.id())
    }

    /// Whether the log's file of this number must stay.
    pub fn needs(&self, log: &Log, number: i64) -> bool {
        log.state().producers.files().iter().any(|file| file.number == number)
            || (!self.status.is_stopping() && self.drafts.borrow().contains_key(&number))
    }
}

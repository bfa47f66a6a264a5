//! A bounded cache of open files. An idle partition holds no descriptor.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use hashlink::LruCache;
use rustc_hash::FxBuildHasher;

use crate::io::{Disk, File, Mode, system};
use crate::record::Offset;
use crate::storage::error::{Action, Doing, Result};
use crate::storage::format::layout::{LogId, Part};

/// What a file is cached under.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FileKey {
    Segment(LogId, Offset, Part, Mode),
    Journal(u64),
}

/// Whether opening a file may make it.
#[derive(Clone, Copy, PartialEq)]
pub enum Open {
    Existing,
    OrCreate,
}

/// The files that a store has used last.
pub struct OpenFiles {
    disk: Rc<dyn Disk>,
    cached: RefCell<LruCache<FileKey, Rc<dyn File>, FxBuildHasher>>,
}

impl OpenFiles {
    /// It keeps `capacity` files open at most.
    pub fn new(disk: Rc<dyn Disk>, capacity: usize) -> Self {
        Self { disk, cached: RefCell::new(LruCache::with_hasher(capacity, FxBuildHasher)) }
    }

    /// The file, if it is open.
    pub fn get(&self, key: FileKey) -> Option<Rc<dyn File>> {
        self.cached.borrow_mut().get(&key).cloned()
    }

    /// Keeps a file open, in place of the one that has been unused for longest.
    pub fn keep(&self, key: FileKey, file: Rc<dyn File>) {
        self.cached.borrow_mut().insert(key, file);
    }

    /// Opens a file without keeping it. For want of a descriptor it closes all the others.
    pub async fn open(&self, path: PathBuf, mode: Mode, open: Open) -> Result<Rc<dyn File>> {
        let attempt = || match open {
            Open::Existing => self.disk.open(&path, mode),
            Open::OrCreate => self.disk.create(&path, mode),
        };
        let mut result = attempt().await;
        if result.as_ref().is_err_and(system::out_of_descriptors) {
            self.cached.borrow_mut().clear();
            result = attempt().await;
        }
        result.doing(Action::Open, || path)
    }

    /// Lets go of all the files of one segment.
    pub fn forget_segment(&self, log: LogId, base: Offset) {
        let mut cached = self.cached.borrow_mut();
        for part in Part::ALL {
            cached.remove(&FileKey::Segment(log, base, part, Mode::Direct));
            cached.remove(&FileKey::Segment(log, base, part, Mode::Buffered));
        }
    }

    /// Lets go of a journal file.
    pub fn forget_journal(&self, file: u64) {
        self.cached.borrow_mut().remove(&FileKey::Journal(file));
    }
}

//! A bounded cache of open files. An idle partition holds no descriptor.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use hashlink::LruCache;
use rustc_hash::FxBuildHasher;

use super::Store;
use super::error::{Doing, Result};
use super::layout::Part;
use super::log::{Log, LogId};
use crate::io::{File, Mode, system};
use crate::record::Offset;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Segment(LogId, Offset, Part, Mode),
    Journal(u64),
}

pub struct Files(RefCell<LruCache<Key, Rc<dyn File>, FxBuildHasher>>);

impl Files {
    pub fn new(capacity: usize) -> Self {
        Self(RefCell::new(LruCache::with_hasher(capacity, FxBuildHasher)))
    }

    fn get(&self, key: Key) -> Option<Rc<dyn File>> {
        self.0.borrow_mut().get(&key).cloned()
    }

    pub fn forget_segment(&self, log: LogId, base: Offset) {
        let mut files = self.0.borrow_mut();
        for part in Part::ALL {
            files.remove(&Key::Segment(log, base, part, Mode::Direct));
            files.remove(&Key::Segment(log, base, part, Mode::Buffered));
        }
    }

    pub fn forget_journal(&self, file: u64) {
        self.0.borrow_mut().remove(&Key::Journal(file));
    }
}

/// Whether opening a file may make it.
#[derive(Clone, Copy, PartialEq)]
pub enum Open {
    Existing,
    OrCreate,
}

impl Store {
    pub(super) fn directory(&self, log: &Log) -> PathBuf {
        self.layout.partition(&log.topic, log.id.partition)
    }

    pub(super) fn path(&self, log: &Log, base: Offset, part: Part) -> PathBuf {
        self.directory(log).join(part.file_name(base))
    }

    pub(super) async fn open_segment(
        &self,
        log: &Log,
        (base, part): (Offset, Part),
        mode: Mode,
        open: Open,
    ) -> Result<Rc<dyn File>> {
        let key = Key::Segment(log.id, base, part, mode);
        if let Some(file) = self.files.get(key) {
            return Ok(file);
        }
        let layout = log.live.borrow().layout;
        let file = self.open_path(self.path(log, base, part), mode, open).await?;
        // If files were replaced meanwhile, this may be an old one.
        if log.live.borrow().layout == layout {
            self.files.0.borrow_mut().insert(key, file.clone());
        }
        Ok(file)
    }

    pub(super) async fn open_journal(&self, id: u64) -> Result<Rc<dyn File>> {
        if let Some(file) = self.files.get(Key::Journal(id)) {
            return Ok(file);
        }
        let file =
            self.open_path(self.layout.journal_file(id), Mode::Direct, Open::Existing).await?;
        self.files.0.borrow_mut().insert(Key::Journal(id), file.clone());
        Ok(file)
    }

    async fn open_path(&self, path: PathBuf, mode: Mode, open: Open) -> Result<Rc<dyn File>> {
        let attempt = || match open {
            Open::Existing => self.disk.open(&path, mode),
            Open::OrCreate => self.disk.create(&path, mode),
        };
        let mut result = attempt().await;
        if result.as_ref().is_err_and(system::out_of_descriptors) {
            self.files.0.borrow_mut().clear();
            result = attempt().await;
        }
        result.doing("open", || path)
    }
}

//! A journal's files: made ready ahead of the commits, and used again once they are flushed,
//! because a sync over written blocks is the cheapest kind.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::file::JournalFile;
use crate::io::Mode;
use crate::io::sync::Promise;
use crate::storage::dir::{LogDir, SpaceAccount};
use crate::storage::error::{Action, Doing, Result};
use crate::storage::format::manifest::Geometry;

type Prepared = Promise<Result<Rc<JournalFile>>>;

/// The files that one journal writes, has written, and will write next.
pub struct FilePool {
    dir: Rc<LogDir>,
    space: Rc<SpaceAccount>,
    geometry: Geometry,
    newest: Cell<u64>,
    current: RefCell<Option<(u64, Rc<JournalFile>)>>,
    next: RefCell<Option<Rc<Prepared>>>,
    files: RefCell<Files>,
}

#[derive(Default)]
struct Files {
    /// This generation's files that a checkpoint may still need, oldest first.
    live: VecDeque<u64>,
    spare: Vec<u64>,
    /// How much has ever been written of each live or spare file that the journal has left.
    written: BTreeMap<u64, usize>,
    /// Live files that one large entry has stretched. Used again, they would stay that large.
    stretched: BTreeSet<u64>,
    /// Files of earlier generations that this store's logs still need.
    inherited: BTreeSet<u64>,
}

impl FilePool {
    /// It has no file yet.
    pub(super) fn new(dir: &Rc<LogDir>, space: &Rc<SpaceAccount>, geometry: Geometry) -> Rc<Self> {
        let (current, next, files) = Default::default();
        let newest = Cell::new(geometry.first_file());
        Rc::new(Self {
            dir: dir.clone(),
            space: space.clone(),
            geometry,
            newest,
            current,
            next,
            files,
        })
    }

    /// The files' numbers and sizes.
    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// The newest file that is known to exist.
    pub(super) fn newest(&self) -> u64 {
        self.newest.get()
    }

    /// The size of this generation's files, those kept for another use included.
    pub fn bytes(&self) -> u64 {
        let files = self.files.borrow();
        files.live.iter().chain(&files.spare).map(|id| self.geometry.file_bytes(*id) as u64).sum()
    }

    /// Makes the journal's first file, durably, and takes a hold on files of earlier generations.
    pub async fn create(&self, inherited: BTreeSet<u64>) -> Result<()> {
        inherited.iter().for_each(|file| self.dir.status().drive().retain(*file));
        self.files.borrow_mut().inherited = inherited;
        let id = self.geometry.first_file();
        let file = self.prepare(id).await?;
        self.current.replace(Some((id, file)));
        Ok(())
    }

    /// Starts on the file after the current one.
    pub fn prepare_next(self: &Rc<Self>) {
        let Some((current, _)) = *self.current.borrow() else { return };
        let (pool, ready) = (self.clone(), Promise::new());
        self.next.replace(Some(ready.clone()));
        self.dir.spawn(async move {
            let id = pool.geometry.file_after(current);
            ready.fulfil(pool.space.outlast_shortage(|| pool.prepare(id)).await);
        });
    }

    /// The file to write frames to, with space up to `end`. Files are asked for in order.
    pub(super) async fn writable(self: &Rc<Self>, id: u64, end: usize) -> Result<Rc<JournalFile>> {
        let current = self.current.borrow().clone();
        let file = match current {
            Some((current, file)) if current == id => file,
            left => {
                left.inspect(|(id, file)| self.note_left(*id, file));
                let file = self.next.take().expect("the next file is under way").take().await?;
                self.current.replace(Some((id, file.clone())));
                self.prepare_next();
                file
            }
        };
        if end > self.geometry.file_bytes(id) {
            self.files.borrow_mut().stretched.insert(id);
            let at = || self.dir.layout().journal_file(id);
            let stretch = || async { file.stretch(end).await.doing(Action::Allocate, at) };
            self.space.outlast_shortage(stretch).await?;
        }
        Ok(file)
    }

    fn note_left(&self, id: u64, file: &JournalFile) {
        let mut files = self.files.borrow_mut();
        // A checkpoint may have freed it already.
        if files.live.contains(&id) || files.spare.contains(&id) {
            files.written.insert(id, file.written());
        }
    }

    async fn prepare(&self, id: u64) -> Result<Rc<JournalFile>> {
        let (disk, layout) = (self.dir.disk(), self.dir.layout());
        let (path, bytes) = (layout.journal_file(id), self.geometry.file_bytes(id));
        let at = || path.clone();
        let spare = self.files.borrow_mut().spare.pop();
        let written = spare.and_then(|spare| self.files.borrow_mut().written.remove(&spare));
        if let Some(spare) = spare {
            disk.rename(&layout.journal_file(spare), &path).await.doing(Action::Rename, at)?;
            self.dir.stats().journal_wraps += 1;
        }
        let file = disk.create(&path, Mode::Direct).await.doing(Action::Create, at)?;
        if spare.is_none() {
            file.allocate(0, bytes as u64).await.doing(Action::Allocate, at)?;
            file.sync().await.doing(Action::Sync, at)?;
        }
        self.dir.sync_directory(layout.journal()).await?;
        self.files.borrow_mut().live.push_back(id);
        self.newest.set(id);
        Ok(Rc::new(JournalFile::new(file, bytes, written.unwrap_or(0))))
    }

    /// Lets go of the files before `replay_from` that are not `needed`. A checkpoint that says
    /// so must be durable. Up to `spare_bytes` of them are kept for another use.
    pub async fn free(
        &self,
        replay_from: u64,
        needed: &BTreeSet<u64>,
        spare_bytes: u64,
    ) -> Result<()> {
        for file in self.take_unwanted(replay_from, needed, spare_bytes) {
            self.files.borrow_mut().written.remove(&file);
            let path = self.dir.layout().journal_file(file);
            self.dir.disk().discard(&path).await.doing(Action::Remove, || path)?;
        }
        Ok(())
    }

    fn take_unwanted(
        &self,
        replay_from: u64,
        needed: &BTreeSet<u64>,
        spare_bytes: u64,
    ) -> Vec<u64> {
        let Files { live, spare, stretched, inherited, .. } = &mut *self.files.borrow_mut();
        let (mut unwanted, full_bytes) = (Vec::new(), self.geometry.file_max_bytes);
        inherited.retain(|file| {
            if !needed.contains(file) {
                self.dir.files().forget_journal(*file);
                unwanted.extend(self.dir.status().drive().release(*file).then_some(*file));
            }
            needed.contains(file)
        });
        live.retain(|file| {
            let is_free = *file < replay_from && !needed.contains(file);
            if is_free {
                self.dir.files().forget_journal(*file);
                match !stretched.remove(file) && self.geometry.file_bytes(*file) == full_bytes {
                    true => spare.push(*file),
                    false => unwanted.push(*file),
                }
            }
            !is_free
        });
        let keep = (spare_bytes as usize / full_bytes).min(spare.len());
        unwanted.extend(spare.drain(keep..));
        unwanted
    }
}

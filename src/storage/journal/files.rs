//! A journal's files: made ready ahead of the committer, and used again once they are drained,
//! because a sync over written blocks is the cheapest kind.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::file::JournalFile;
use crate::io::Mode;
use crate::io::sync::Promise;
use crate::storage::Store;
use crate::storage::error::{Doing, Result};

type Prepared = Promise<Result<Rc<JournalFile>>>;

#[derive(Default)]
pub struct Pool {
    current: RefCell<Option<(u64, Rc<JournalFile>)>>,
    next: RefCell<Option<Rc<Prepared>>>,
    /// This generation's files that a checkpoint may still need, oldest first.
    live: RefCell<VecDeque<u64>>,
    spare: RefCell<Vec<u64>>,
    /// How much has ever been written of each live or spare file that the committer has left.
    written: RefCell<BTreeMap<u64, usize>>,
    /// Live files that one large entry has stretched. Used again, they would stay that large.
    stretched: RefCell<BTreeSet<u64>>,
    /// Files of earlier generations that this store's logs still need.
    inherited: RefCell<BTreeSet<u64>>,
}

impl Store {
    /// Makes the journal's first file, durably.
    pub(in crate::storage) async fn create_journal(&self, inherited: BTreeSet<u64>) -> Result<()> {
        inherited.iter().for_each(|file| self.drive.retain(*file));
        self.journal.files.inherited.replace(inherited);
        let id = self.journal.geometry.first_file();
        let file = self.prepare_file(id).await?;
        self.journal.files.current.replace(Some((id, file)));
        Ok(())
    }

    /// The size of this generation's files, those kept for another use included.
    pub(in crate::storage) fn journal_file_bytes(&self) -> u64 {
        let (live, spare) = (self.journal.files.live.borrow(), self.journal.files.spare.borrow());
        live.iter().chain(&*spare).map(|id| self.journal.geometry.file_bytes(*id) as u64).sum()
    }

    /// Starts on the file after the current one.
    pub(in crate::storage) fn prepare_next_file(self: &Rc<Self>) {
        let Some((current, _)) = *self.journal.files.current.borrow() else { return };
        let (store, ready) = (self.clone(), Promise::new());
        self.journal.files.next.replace(Some(ready.clone()));
        self.spawn(async move {
            let id = store.journal.geometry.file_after(current);
            ready.fulfil(store.outlast_shortage(|| store.prepare_file(id)).await);
        });
    }

    /// The file to write frames to, with space up to `end`. Files are asked for in order.
    pub(super) async fn journal_file(
        self: &Rc<Self>,
        id: u64,
        end: usize,
    ) -> Result<Rc<JournalFile>> {
        let pool = &self.journal.files;
        let current = pool.current.borrow().clone();
        let file = match current {
            Some((current, file)) if current == id => file,
            left => {
                // A checkpoint may have freed it already.
                let left = left.filter(|(id, _)| {
                    pool.live.borrow().contains(id) || pool.spare.borrow().contains(id)
                });
                pool.written.borrow_mut().extend(left.map(|(id, file)| (id, file.written())));
                let file = pool.next.take().expect("the next file is under way").take().await?;
                pool.current.replace(Some((id, file.clone())));
                self.prepare_next_file();
                file
            }
        };
        if end > self.journal.geometry.file_bytes(id) {
            pool.stretched.borrow_mut().insert(id);
            let at = || self.layout.journal_file(id);
            self.outlast_shortage(|| async { file.stretch(end).await.doing("allocate", at) })
                .await?;
        }
        Ok(file)
    }

    async fn prepare_file(&self, id: u64) -> Result<Rc<JournalFile>> {
        let (pool, path) = (&self.journal.files, self.layout.journal_file(id));
        let (at, bytes) = (|| path.clone(), self.journal.geometry.file_bytes(id) as u64);
        let spare = pool.spare.borrow_mut().pop();
        let written = spare.and_then(|spare| pool.written.borrow_mut().remove(&spare));
        if let Some(spare) = spare {
            self.disk.rename(&self.layout.journal_file(spare), &path).await.doing("rename", at)?;
            self.stats.borrow_mut().journal_wraps += 1;
        }
        let file = self.disk.create(&path, Mode::Direct).await.doing("create", at)?;
        if spare.is_none() {
            file.allocate(0, bytes).await.doing("allocate", at)?;
            file.sync().await.doing("sync", at)?;
        }
        self.sync_directory(self.layout.journal()).await?;
        pool.live.borrow_mut().push_back(id);
        self.journal.builder.borrow_mut().newest_file = id;
        Ok(Rc::new(JournalFile::new(file, bytes as usize, written.unwrap_or(0))))
    }

    /// Lets go of the files before `replay_from` that are not `needed`. A checkpoint that says
    /// so must be durable. Up to `spare_bytes` of them are kept for another use.
    pub(in crate::storage) async fn free_journal_files(
        &self,
        replay_from: u64,
        needed: &BTreeSet<u64>,
        spare_bytes: u64,
    ) -> Result<()> {
        let (pool, geometry) = (&self.journal.files, &self.journal.geometry);
        let mut unwanted = Vec::new();
        pool.inherited.borrow_mut().retain(|file| {
            if !needed.contains(file) {
                self.files.forget_journal(*file);
                unwanted.extend(self.drive.release(*file).then_some(*file));
            }
            needed.contains(file)
        });
        pool.live.borrow_mut().retain(|file| {
            let free = *file < replay_from && !needed.contains(file);
            if free {
                self.files.forget_journal(*file);
                let stretched = pool.stretched.borrow_mut().remove(file);
                match !stretched && geometry.file_bytes(*file) == geometry.file_max_bytes {
                    true => pool.spare.borrow_mut().push(*file),
                    false => unwanted.push(*file),
                }
            }
            !free
        });
        let keep = (spare_bytes as usize / geometry.file_max_bytes).min(pool.spare.borrow().len());
        unwanted.extend(pool.spare.borrow_mut().drain(keep..));
        for file in unwanted {
            pool.written.borrow_mut().remove(&file);
            let path = self.layout.journal_file(file);
            self.disk.remove_file(&path).await.doing("remove", || path)?;
        }
        Ok(())
    }
}

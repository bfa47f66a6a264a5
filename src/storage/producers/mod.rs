//! Keeps the producers that memory has no room for, in sorted files beside their log's segments.
//!
//! The longest silent go first. A file is written and synced, and one journal entry then gives it to
//! the log and drops its producers from memory, so after any crash each is in one place or the
//! other. Files are merged in the background, and removed when all of their producers have expired.
//!
//! A file's range of ids and its filter rule out most searches, so a new producer costs no read.

mod evict;
mod file;
mod filter;
mod merge;
mod policy;
mod rebuild;
mod recall;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::Store;
use super::error::{Error, Result};
use super::layout::Part;
use super::log::{Change, Log, LogId};
use crate::io::Priority;
use crate::io::sync::{Notify, Permit};
use crate::partition::{ProducerFile, Refiling};
use crate::record::Offset;

pub(super) use recall::remembers;

type Logs = RefCell<BTreeMap<LogId, Rc<Log>>>;

/// What a store keeps in memory about its logs' files of producers.
pub struct ProducerArchive {
    /// Logs with more producers in memory than one log may have.
    overfull: Logs,
    /// Logs whose files may be due for a merge or for removal.
    unmerged: Logs,
    wake: Notify,
    /// Whether the last attempt to evict freed nothing, so that waiting for one is pointless.
    is_stalled: Cell<bool>,
    /// The files that are being written, which no log's state has yet.
    drafts: RefCell<BTreeMap<i64, LogId>>,
    filters: RefCell<filter::Filters>,
    queues: recall::Queues,
}

pub(super) fn start(store: &Rc<Store>) {
    store.spawn(evict::run(store.clone()));
    store.runtime.spawn(Priority::Background, Box::pin(merge::run(store.clone())));
}

impl ProducerArchive {
    pub fn new(filter_bytes: usize) -> Self {
        Self {
            overfull: Logs::default(),
            unmerged: Logs::default(),
            wake: Notify::default(),
            is_stalled: Cell::new(false),
            drafts: RefCell::default(),
            filters: RefCell::new(filter::Filters::new(filter_bytes)),
            queues: Default::default(),
        }
    }

    pub fn wake(&self) {
        self.wake.notify();
    }

    /// Called when the log may have one more producer in memory.
    pub fn note_growth(&self, store: &Store, log: &Rc<Log>) {
        if log.state().producers.entries().len() > store.limits.producers_per_log {
            self.overfull.borrow_mut().entry(log.id).or_insert_with(|| log.clone());
            self.wake();
        } else if is_crowded(store) {
            self.wake();
        }
    }

    /// Whether acknowledgements must wait for an eviction.
    pub fn is_behind(&self, store: &Store) -> bool {
        store.totals.get().producers > store.limits.producers
            && !self.is_stalled.get()
            && !store.stopping.get()
    }

    /// Whether the log's directory has a file that may yet become part of its state.
    pub fn is_writing_for(&self, store: &Store, log: &Log) -> bool {
        !store.stopping.get() && self.drafts.borrow().values().any(|id| *id == log.id)
    }

    pub fn needs(&self, store: &Store, log: &Log, number: i64) -> bool {
        log.state().producers.files().iter().any(|file| file.number == number)
            || (!store.stopping.get() && self.drafts.borrow().contains_key(&number))
    }

    fn list_for_merge(&self, log: &Rc<Log>) {
        self.unmerged.borrow_mut().insert(log.id, log.clone());
        self.wake();
    }
}

fn is_crowded(store: &Store) -> bool {
    store.totals.get().producers > store.limits.producers / 4 * 3
}

/// A producer that has been silent since before this is forgotten.
fn expired_ms(store: &Store) -> i64 {
    store.runtime.wall_ms().saturating_sub(store.limits.producer_expiry_ms.get())
}

/// Puts finished drafts in the place of `replaced`, durably, and removes those files.
///
/// `evicted` is asked at the moment of the change. False means that the log no longer has the
/// files as they were read.
async fn refile(
    store: &Store,
    (log, lock): (&Rc<Log>, &Permit),
    (replaced, drafts): (&[ProducerFile], &mut [file::Draft<'_>]),
    evicted: impl FnOnce() -> Vec<i64>,
) -> Result<bool> {
    let files: Vec<_> = drafts.iter().filter_map(file::Draft::summary).collect();
    if !files.is_empty() {
        store.check(log)?;
        log.live.borrow_mut().names_synced = false;
        store.sync_names(log).await?;
    }
    // A move between drives relies on a paused log's files to stay as they are.
    store.check_appendable(log)?;
    if !replaced.iter().all(|file| log.state().producers.files().contains(file)) {
        return Ok(false);
    }
    // Replay must see the log as this core does when the change is applied.
    store.spill(log, lock);
    let (numbers, evicted) = (replaced.iter().map(|file| file.number).collect(), evicted());
    store.stats.borrow_mut().producers_evicted += evicted.len() as u64;
    let refiling = Refiling { replaced: numbers, files, evicted };
    let commit = store.record(log, Change::Refile(Box::new(refiling)));
    drafts.iter_mut().for_each(file::Draft::keep);
    replaced.iter().for_each(|file| store.archive.filters.borrow_mut().remove(file.number));
    store.room.notify();
    commit.durable().await?;
    for file in replaced {
        remove_file(store, log, file.number).await;
    }
    Ok(true)
}

/// The log is untidy, so a file that stays is removed later.
async fn remove_file(store: &Store, log: &Log, number: i64) {
    store.files.forget_segment(log.id, Offset(number));
    let _ = store.disk.remove_file(&store.path(log, Offset(number), Part::Producers)).await;
    store.files.forget_segment(log.id, Offset(number));
}

/// A failed write takes the drive offline. Anything else only puts the work off.
fn settle(store: &Store, log: &Log, error: &Error) {
    match error {
        Error::Io { action: "write" | "sync", .. } if !error.is_shortage() => store.fail(error),
        Error::Io { .. } => tracing::warn!(partition = %log, "producers are not filed: {error}"),
        _ => {}
    }
}

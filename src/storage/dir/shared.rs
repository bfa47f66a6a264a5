//! The little that the cores share about a drive. Appends read one flag of it and take no lock.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use crate::protocol::Uuid;
use crate::storage::format::layout::Layout;

/// One data directory, as all the cores see it.
pub struct SharedDrive {
    id: Uuid,
    layout: Layout,
    failed: AtomicBool,
    has_ballast: AtomicBool,
    had_torn_tail: AtomicBool,
    slow_commits: AtomicU64,
    /// In milliseconds of the cores' clock.
    busy_until: AtomicU64,
    /// Bytes that the stores have acknowledged and have yet to write to segments.
    promised_bytes: AtomicU64,
    /// Bytes that replicas on their way to the drive have yet to bring.
    booked_bytes: AtomicU64,
    /// Journal files of earlier generations, each with the number of stores that still need it.
    inherited: Mutex<BTreeMap<u64, usize>>,
}

impl SharedDrive {
    /// For a directory that is in service. It touches no file.
    pub fn new(id: Uuid, root: PathBuf) -> Self {
        let (failed, has_ballast, promised_bytes, booked_bytes, inherited) = Default::default();
        Self {
            id,
            layout: Layout::new(root),
            failed,
            has_ballast,
            had_torn_tail: AtomicBool::new(false),
            slow_commits: AtomicU64::new(0),
            busy_until: AtomicU64::new(0),
            promised_bytes,
            booked_bytes,
            inherited,
        }
    }

    /// The directory's id, by which the metadata places partitions.
    pub fn id(&self) -> Uuid {
        self.id
    }

    /// Where each of its files is.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Whether any core has met a failed write or sync there.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Acquire)
    }

    /// Whether this was the first failure.
    pub fn fail(&self) -> bool {
        !self.failed.swap(true, Ordering::AcqRel)
    }

    /// Whether this start has dropped a write that was begun and is not whole. It cannot be told from
    /// the last acknowledged one, damaged.
    pub fn had_torn_tail(&self) -> bool {
        self.had_torn_tail.load(Ordering::Acquire)
    }

    /// Says that it has.
    pub fn note_torn_tail(&self) {
        self.had_torn_tail.store(true, Ordering::Release);
    }

    /// Tells the background work of every core that a commit has been delayed.
    pub(super) fn note_slow_commit(&self) {
        self.slow_commits.fetch_add(1, Ordering::Relaxed);
    }

    /// How often that has happened.
    pub(super) fn slow_commits(&self) -> u64 {
        self.slow_commits.load(Ordering::Relaxed)
    }

    /// Until when it counts as used by producers.
    pub(super) fn busy_until(&self) -> Duration {
        Duration::from_millis(self.busy_until.load(Ordering::Relaxed))
    }

    /// Sets that.
    pub(super) fn set_busy_until(&self, time: Duration) {
        self.busy_until.store(time.as_millis() as u64, Ordering::Relaxed);
    }

    /// Gives what was the case before.
    pub(in crate::storage) fn set_has_ballast(&self, has_ballast: bool) -> bool {
        self.has_ballast.swap(has_ballast, Ordering::AcqRel)
    }

    /// Replaces one store's promise, and gives the sum of them all.
    pub(in crate::storage) fn promise(&self, old: u64, new: u64) -> u64 {
        replace_share(&self.promised_bytes, old, new)
    }

    /// Replaces one move's booking, and gives the sum of them all.
    pub(in crate::storage) fn book(&self, old: u64, new: u64) -> u64 {
        replace_share(&self.booked_bytes, old, new)
    }

    fn inherited(&self) -> std::sync::MutexGuard<'_, BTreeMap<u64, usize>> {
        self.inherited.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Takes a hold on a journal file of an earlier generation.
    pub(in crate::storage) fn retain(&self, file: u64) {
        *self.inherited().entry(file).or_default() += 1;
    }

    /// Whether any store has a hold on it.
    pub(in crate::storage) fn is_retained(&self, file: u64) -> bool {
        self.inherited().contains_key(&file)
    }

    /// Whether the caller was the last to need the file.
    pub(in crate::storage) fn release(&self, file: u64) -> bool {
        let mut inherited = self.inherited();
        let count = inherited.get_mut(&file).expect("a file is released only by its holders");
        *count = count.checked_sub(1).expect("a holder releases a file once");
        *count == 0
    }
}

fn replace_share(sum: &AtomicU64, old: u64, new: u64) -> u64 {
    let change = new.wrapping_sub(old);
    let before = sum.fetch_add(change, Ordering::Relaxed);
    assert!(old <= before, "a share of {old} bytes was given up, out of {before} in all");
    before.wrapping_add(change)
}

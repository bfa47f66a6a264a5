//! One file: what a read sees, what is durable, and the unsynced changes that lie between.

use bytes::Bytes;
use fastrand::Rng;

use super::extents::Extents;
use super::loss::{Loss, SECTOR};

/// Orders a drive's changes. A sync covers those stamped before it started.
pub(super) type Stamp = u64;

enum Change {
    /// Whole sectors as a write left them, so that keeping any one gives a version that existed.
    Sectors(u64, Bytes),
    Grow(u64),
    Cut(u64),
}

#[derive(Clone, Default)]
struct Image {
    data: Extents,
    size: u64,
}

impl Image {
    fn apply(&mut self, change: &Change) {
        match *change {
            Change::Sectors(position, ref bytes) => self.data.write(position, bytes.clone()),
            Change::Grow(size) => self.size = self.size.max(size),
            Change::Cut(size) => {
                self.data.cut(size);
                self.size = size;
            }
        }
    }
}

/// A file's bytes as they are read, and as a power cut would leave them.
#[derive(Default)]
pub(super) struct Content {
    visible: Image,
    durable: Image,
    unsynced: Vec<(Stamp, Change)>,
    /// How often the page cache has lost the file.
    evictions: u64,
    /// The page cache has zeros from here on, whatever the file has.
    stale_from: Option<u64>,
    /// A sync of the whole drive has lost some of it, and no sync of its own has said so yet.
    has_unreported_error: bool,
}

impl Content {
    pub fn size(&self) -> u64 {
        self.visible.size
    }

    pub fn read(&self, position: u64, len: usize) -> Bytes {
        let len = self.size().saturating_sub(position).min(len as u64);
        self.visible.data.read(position, len as usize).into()
    }

    /// A read through the page cache.
    pub fn read_cached(&self, position: u64, len: usize) -> Bytes {
        let bytes = self.read(position, len);
        let Some(stale_from) = self.stale_from else { return bytes };
        let mut cached = bytes.to_vec();
        cached.truncate(stale_from.saturating_sub(position) as usize);
        cached.resize(bytes.len(), 0);
        cached.into()
    }

    pub fn make_stale(&mut self, position: u64) {
        self.stale_from = Some(position);
    }

    pub fn evict(&mut self) {
        (self.evictions, self.stale_from) = (self.evictions + 1, None);
    }

    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    /// Whether a power cut would leave the range as written blocks, and not merely allocated ones.
    pub fn has_written(&self, position: u64, len: usize) -> bool {
        self.durable.data.covers(position, len)
    }

    /// Copies `bytes`, as a drive does: sharing them would keep the caller's buffer alive.
    pub fn write(&mut self, stamp: Stamp, position: u64, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let lead = position as usize % SECTOR;
        let start = position - lead as u64;
        let mut sectors =
            self.visible.data.read(start, (lead + bytes.len()).next_multiple_of(SECTOR));
        sectors[lead..lead + bytes.len()].copy_from_slice(bytes);
        self.change(stamp, Change::Sectors(start, sectors.into()));
        self.grow(stamp, position + bytes.len() as u64);
    }

    pub fn grow(&mut self, stamp: Stamp, size: u64) {
        if size > self.size() {
            self.change(stamp, Change::Grow(size));
        }
    }

    pub fn set_size(&mut self, stamp: Stamp, size: u64) {
        if size < self.size() {
            self.change(stamp, Change::Cut(size));
        }
        self.grow(stamp, size);
    }

    fn change(&mut self, stamp: Stamp, change: Change) {
        self.visible.apply(&change);
        self.unsynced.push((stamp, change));
    }

    pub fn sync(&mut self, before: Stamp) {
        let covered = self.unsynced.partition_point(|(stamp, _)| *stamp < before);
        self.unsynced.drain(..covered).for_each(|(_, change)| self.durable.apply(&change));
    }

    /// Marks sectors clean without writing them, as Linux does when a sync fails.
    pub fn fail_sync(&mut self, before: Stamp) {
        self.unsynced
            .retain(|(stamp, change)| *stamp >= before || !matches!(change, Change::Sectors(..)));
    }

    /// Like [`Content::fail_sync`], and the file's own next sync fails if that lost anything.
    pub fn fail_write_back(&mut self, before: Stamp) {
        let changes = self.unsynced.len();
        self.fail_sync(before);
        self.has_unreported_error |= self.unsynced.len() < changes;
    }

    pub fn has_unreported_error(&self) -> bool {
        self.has_unreported_error
    }

    pub fn take_error(&mut self) -> bool {
        std::mem::take(&mut self.has_unreported_error)
    }

    pub fn lose_power(&mut self, loss: Loss, rng: &mut Rng) {
        for (_, change) in self.unsynced.drain(..) {
            if let Change::Sectors(position, bytes) = change {
                for part in loss.surviving(rng, position, bytes.len()) {
                    self.durable.data.write(position + part.start as u64, bytes.slice(part));
                }
            } else if loss.keeps(rng) {
                self.durable.apply(&change);
            }
        }
        self.durable.data.cut(self.durable.size);
        self.visible = self.durable.clone();
    }
}

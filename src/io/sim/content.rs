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

#[derive(Default)]
pub(super) struct Content {
    visible: Image,
    durable: Image,
    unsynced: Vec<(Stamp, Change)>,
}

impl Content {
    pub fn size(&self) -> u64 {
        self.visible.size
    }

    pub fn read(&self, position: u64, len: usize) -> Bytes {
        let len = self.size().saturating_sub(position).min(len as u64);
        self.visible.data.read(position, len as usize).into()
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

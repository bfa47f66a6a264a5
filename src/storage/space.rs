//! Keeps a full disk a refusal rather than a failure.
//!
//! Appends are refused while the free space is less than the reserve plus all that has been
//! acknowledged and not yet drained. If something else fills the disk, a ballast file is given up
//! so that drains, checkpoints and deletions can still finish.

use std::cell::Cell;

use super::Store;
use super::error::{Doing, Error, Result};
use super::layout::Layout;
use crate::io::{Disk, Mode};

/// Blocks that a drain may take beyond its bytes: padding, a directory and two indexes.
const BLOCKS_PER_DRAIN: u64 = 4;

#[derive(Default)]
pub struct Account {
    promised_bytes: Cell<u64>,
    /// What may still be appended before the free space is looked at again.
    spare_bytes: Cell<i64>,
    unchecked_bytes: Cell<u64>,
    full: Cell<bool>,
}

impl Store {
    /// Takes space for an append. Group offsets may use half of the reserve, so that consumers
    /// keep working while producers are refused.
    pub(super) fn take_space(&self, bytes: usize, essential: bool) -> Result<()> {
        let Account { spare_bytes, unchecked_bytes, .. } = &self.space;
        let floor = if essential { -(self.limits.reserve_bytes as i64 / 2) } else { 0 };
        // Once in the journal, and once in its segment.
        let left = spare_bytes.get() - 2 * bytes as i64;
        if left < floor {
            return Err(Error::Full);
        }
        spare_bytes.set(left);
        unchecked_bytes.set(unchecked_bytes.get() + bytes as u64);
        if self.space_is_stale() {
            self.backlog.wake.notify();
        }
        Ok(())
    }

    /// Other cores write to the drive too, so each looks again after a small part of the reserve.
    pub(super) fn space_is_stale(&self) -> bool {
        let cores = u64::from(self.journal.geometry.manifest.shards);
        self.space.unchecked_bytes.get() > self.limits.reserve_bytes / (8 * cores)
    }

    /// What may be written before producers are refused.
    pub(super) fn open_bytes(&self) -> u64 {
        self.space.spare_bytes.get().max(0) as u64
    }

    /// What background work may take without causing a refusal of essential writes.
    pub(super) fn spare_bytes(&self) -> u64 {
        (self.space.spare_bytes.get() + self.limits.reserve_bytes as i64 / 4).max(0) as u64
    }

    pub(super) async fn measure_space(&self) -> Result<()> {
        self.space.unchecked_bytes.set(0);
        let space = self.disk.space().await.doing("measure", || self.layout.0.clone())?;
        let totals = self.totals.get();
        let overhead =
            totals.undrained_logs as u64 * BLOCKS_PER_DRAIN * self.disk.block_size() as u64;
        let promise = totals.unwritten_bytes + overhead;
        let promised = self.drive.promise(self.space.promised_bytes.replace(promise), promise);
        let spare = space.available as i64 - (self.limits.reserve_bytes + promised) as i64;
        self.space.spare_bytes.set(spare);
        if self.space.full.replace(spare <= 0) != (spare <= 0) && self.journal.geometry.shard == 0 {
            let (drive, available) = (self.layout.root().display(), space.available);
            if spare <= 0 {
                tracing::warn!(%drive, available, "{}", Error::Full);
            } else {
                tracing::info!(%drive, available, "the disk has room again");
            }
        }
        if spare > 0 {
            self.lay_ballast().await;
        }
        Ok(())
    }

    /// Lays the ballast if any core has given it up. Without it a full disk is only harder to
    /// leave, so a failure waits for the next call.
    pub(super) async fn lay_ballast(&self) {
        // Marked first, so that a removal while it is being laid is not missed.
        if self.journal.geometry.shard != 0 || self.drive.set_has_ballast(true) {
            return;
        }
        let reserve_bytes = self.limits.reserve_bytes;
        let is_laid = if self.disk.space().await.is_ok_and(|it| it.available > reserve_bytes)
            && let Ok(file) = self.disk.create(&self.layout.ballast(), Mode::Buffered).await
        {
            file.allocate(0, (reserve_bytes / 4).clamp(1, 64 << 20)).await.is_ok()
        } else {
            false
        };
        if !is_laid {
            self.drive.set_has_ballast(false);
        }
    }

    pub fn is_full(&self) -> bool {
        self.space.full.get()
    }

    pub(super) async fn note_shortage(&self, error: &Error) {
        tracing::warn!("{error}; trying again shortly");
        if !matches!(error, Error::Io { source, .. } if crate::io::system::out_of_descriptors(source))
        {
            self.space.spare_bytes.set(i64::MIN / 2);
            drop_ballast(&*self.disk, &self.layout).await;
            self.drive.set_has_ballast(false);
        }
    }
}

pub async fn drop_ballast(disk: &dyn Disk, layout: &Layout) {
    let _ = disk.remove_file(&layout.ballast()).await;
}

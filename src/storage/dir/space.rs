//! Keeps a full disk a refusal rather than a failure.
//!
//! Appends are refused while the free space is less than the reserve plus all that has been
//! acknowledged and not yet flushed. If something else fills the disk, a ballast file is given up
//! so that flushes, checkpoints and deletions can still finish.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::LogDir;
use crate::io::sync::Notify;
use crate::io::{Disk, Mode, system};
use crate::storage::error::{Action, Doing, Error, Result};
use crate::storage::format::layout::Layout;

/// Blocks that a flush may take beyond its bytes: padding, a directory and two indexes.
const BLOCKS_PER_FLUSH: u64 = 4;
/// How long work waits before it tries again for space or a descriptor.
const SHORTAGE_WAIT: Duration = Duration::from_millis(250);

/// One store's reckoning of the free space, between two looks at the file system.
pub struct SpaceAccount {
    dir: Rc<LogDir>,
    /// The first core keeps the ballast, and logs the changes.
    is_first_core: bool,
    cores: u64,
    promised_bytes: Cell<u64>,
    /// What may still be appended before the free space is looked at again.
    spare_bytes: Cell<i64>,
    unchecked_bytes: Cell<u64>,
    is_full: Cell<bool>,
    went_stale: Rc<Notify>,
}

impl SpaceAccount {
    /// The account of one of `cores` stores. It has no space until [`SpaceAccount::measure`].
    pub fn new(dir: &Rc<LogDir>, core: usize, cores: u32) -> Rc<Self> {
        Rc::new(Self {
            is_first_core: core == 0,
            cores: cores.into(),
            promised_bytes: Cell::new(0),
            spare_bytes: Cell::new(0),
            unchecked_bytes: Cell::new(0),
            is_full: Cell::new(false),
            went_stale: dir.status().new_signal(),
            dir: dir.clone(),
        })
    }

    fn reserve_bytes(&self) -> u64 {
        self.dir.limits().reserve_bytes
    }

    /// Takes space for an append. Group offsets may use half of the reserve, so that consumers
    /// keep working while producers are refused.
    pub fn take(&self, bytes: usize, essential: bool) -> Result<()> {
        let floor = if essential { -(self.reserve_bytes() as i64 / 2) } else { 0 };
        // Once in the journal, and once in its segment.
        let left = self.spare_bytes.get() - 2 * bytes as i64;
        if left < floor {
            return Err(Error::Full);
        }
        self.spare_bytes.set(left);
        self.unchecked_bytes.update(|unchecked| unchecked + bytes as u64);
        if self.is_stale() {
            self.went_stale.notify();
        }
        Ok(())
    }

    /// Other cores write to the drive too, so each looks again after a small part of the reserve.
    fn is_stale(&self) -> bool {
        self.unchecked_bytes.get() > self.reserve_bytes() / (8 * self.cores)
    }

    /// Resolves when it is time to measure again, or the store has ended.
    pub async fn until_stale(&self) {
        self.went_stale.until(|| self.is_stale() || self.dir.status().has_ended()).await;
    }

    /// Whether the last measurement left nothing for producers.
    pub fn is_full(&self) -> bool {
        self.is_full.get()
    }

    /// What may be written before producers are refused.
    pub fn producer_bytes(&self) -> u64 {
        self.spare_bytes.get().max(0) as u64
    }

    /// What background work may take without causing a refusal of essential writes.
    pub fn background_bytes(&self) -> u64 {
        (self.spare_bytes.get() + self.reserve_bytes() as i64 / 4).max(0) as u64
    }

    /// Asks the file system, and sets aside what every store has yet to flush. `unflushed` gives
    /// this one's bytes, and the number of logs that they are in.
    pub async fn measure(&self, unflushed: impl FnOnce() -> (u64, usize)) -> Result<()> {
        let (disk, root) = (self.dir.disk(), self.dir.layout().root());
        self.unchecked_bytes.set(0);
        let space = disk.space().await.doing(Action::Measure, || root.to_owned())?;
        let (bytes, logs) = unflushed();
        let promise = bytes + logs as u64 * BLOCKS_PER_FLUSH * disk.block_size() as u64;
        let drive = self.dir.status().drive();
        let promised = drive.promise(self.promised_bytes.replace(promise), promise);
        let spare = space.available as i64 - (self.reserve_bytes() + promised) as i64;
        self.spare_bytes.set(spare);
        if self.is_full.replace(spare <= 0) != (spare <= 0) && self.is_first_core {
            let (drive, available) = (root.display(), space.available);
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
    pub async fn lay_ballast(&self) {
        let (disk, drive) = (self.dir.disk(), self.dir.status().drive());
        // Marked first, so that a removal while it is being laid is not missed.
        if !self.is_first_core || drive.set_has_ballast(true) {
            return;
        }
        let is_laid = if disk.space().await.is_ok_and(|it| it.available > self.reserve_bytes())
            && let Ok(file) = disk.create(&drive.layout().ballast(), Mode::Buffered).await
        {
            file.allocate(0, (self.reserve_bytes() / 4).clamp(1, 64 << 20)).await.is_ok()
        } else {
            false
        };
        if !is_laid {
            drive.set_has_ballast(false);
        }
    }

    /// Logs a shortage. If it is of space, appends are refused and the ballast is given up.
    pub async fn note_shortage(&self, error: &Error) {
        tracing::warn!("{error}; trying again shortly");
        if !matches!(error, Error::Io { source, .. } if system::out_of_descriptors(source)) {
            self.spare_bytes.set(i64::MIN / 2);
            drop_ballast(&**self.dir.disk(), self.dir.layout()).await;
            self.dir.status().drive().set_has_ballast(false);
        }
    }

    /// Runs `work` until it ends with anything but a shortage of space or descriptors.
    pub async fn outlast_shortage<T, F: Future<Output = Result<T>>>(
        &self,
        mut work: impl FnMut() -> F,
    ) -> Result<T> {
        loop {
            match work().await {
                Err(error) if error.is_shortage() && !self.dir.status().is_stopping() => {
                    self.note_shortage(&error).await;
                    self.dir.runtime().sleep(SHORTAGE_WAIT).await;
                    if self.dir.status().has_failed() {
                        return Err(Error::Offline);
                    }
                }
                result => return result,
            }
        }
    }
}

/// Removes the ballast file, if there is one.
pub async fn drop_ballast(disk: &dyn Disk, layout: &Layout) {
    let _ = disk.remove_file(&layout.ballast()).await;
}

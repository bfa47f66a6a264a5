//! Recovers what a direct log wrote after the last frame that vouches for it.

use std::rc::Rc;

use crate::io::Mode;
use crate::record::Offset;
use crate::storage::Store;
use crate::storage::error::{Doing, Error, Result};
use crate::storage::files::Open;
use crate::storage::layout::Part;
use crate::storage::log::{Change, Log, Segment};
use crate::storage::reshape::Tails;
use crate::storage::segment::Walk;

impl Store {
    /// Copies the tail into the new journal, which makes it durable whatever state its file is
    /// in, and then cuts the file back to what is vouched for.
    pub(super) async fn recover_tail(&self, log: &Rc<Log>) -> Result<()> {
        let last = log.state().segments.last().copied().filter(|_| !log.state().must_roll);
        if let Some(last) = last {
            self.copy_batches(log, last.base, last.size).await?;
        }
        loop {
            let end = log.state().end;
            self.copy_batches(log, end, 0).await?;
            if log.state().end == end {
                break;
            }
        }
        self.flush_journal().await?;
        self.tidy(log, Tails::Cut).await?;
        self.record(log, Change::Direct(false));
        Ok(())
    }

    /// Appends the batches from `position` on for as long as checksum, offset and epoch continue.
    async fn copy_batches(&self, log: &Rc<Log>, base: Offset, position: u32) -> Result<()> {
        let path = self.path(log, base, Part::Log);
        let file =
            match self.open_segment(log, (base, Part::Log), Mode::Direct, Open::Existing).await {
                Err(error) if error.is_not_found() => return Ok(()),
                file => file?,
            };
        let written =
            file.size().await.doing("measure", || path.clone())?.min(i32::MAX as u64) as u32;
        let segment = Segment { written, ..Segment::empty(base, 0) };
        let mut walk = Walk::new(
            file.clone(),
            path.clone(),
            (segment, Offset(i64::MAX)),
            self.disk.block_size(),
        );
        walk.seek(position);
        let mut end;
        loop {
            end = walk.position as usize;
            let roll = end == 0;
            let batch = match walk.batch().await {
                Ok(Some(batch)) => batch,
                Ok(None) | Err(Error::Damaged(_)) => break,
                Err(error) => return Err(error),
            };
            let (header, now_ms) = (batch.header, self.runtime.wall_ms());
            let latest = log.state().epochs.latest();
            if header.base_offset != log.state().end || Some(header.leader_epoch) < latest {
                break;
            }
            let address = self.journal.builder.borrow_mut().append(log, &batch, roll);
            self.update(log, |state| {
                state.append((&header, batch.marker()), roll, address, now_ms)
            });
            self.list_for_drain(log);
            if self.journal.sealed_bytes() > self.journal.durable_bytes.get() {
                self.flush_journal().await?;
            }
        }
        // Zeros follow the last batch, unless another was begun.
        let (block, lead) = (self.disk.block_size(), end % self.disk.block_size());
        let rest = file.read((end - lead) as u64, 2 * block).await.doing("read", || path)?;
        if rest.iter().skip(lead).any(|byte| *byte != 0) {
            self.drive.note_torn_tail();
        }
        Ok(())
    }
}

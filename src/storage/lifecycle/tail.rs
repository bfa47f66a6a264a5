//! Recovers what a direct log wrote after the last frame that vouches for it.

use std::rc::Rc;

use crate::io::Mode;
use crate::record::Offset;
use crate::storage::dir::{LogDir, Open};
use crate::storage::edit::{LogEditor, Tails};
use crate::storage::error::{Action, Doing, Error, Result};
use crate::storage::format::layout::Part;
use crate::storage::local::LocalLog;
use crate::storage::log::{Change, Segment};
use crate::storage::recorder::Recorder;
use crate::storage::segment::{SegmentCursor, SegmentWriter};

/// Takes logs that were direct at a crash back to the journal.
pub struct TailRecovery {
    dir: Rc<LogDir>,
    recorder: Rc<Recorder>,
    editor: Rc<LogEditor>,
}

impl TailRecovery {
    /// For the logs of one store.
    pub fn new(dir: &Rc<LogDir>, recorder: &Rc<Recorder>, editor: &Rc<LogEditor>) -> Self {
        Self { dir: dir.clone(), recorder: recorder.clone(), editor: editor.clone() }
    }

    /// Copies the tail into the new journal, which makes it durable whatever state its file is
    /// in, and then cuts the file back to what is vouched for.
    pub(super) async fn recover(
        &self,
        log: &Rc<LocalLog>,
        writer: &SegmentWriter<'_>,
    ) -> Result<()> {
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
        self.recorder.journal().sync().await?;
        self.editor.tidy(log, writer, Tails::Cut).await?;
        self.recorder.record(log, Change::Direct(false));
        Ok(())
    }

    /// Appends the batches from `position` on for as long as checksum, offset and epoch continue.
    async fn copy_batches(&self, log: &Rc<LocalLog>, base: Offset, position: u32) -> Result<()> {
        let path = log.files().path(base, Part::Log);
        let file = match log.files().open((base, Part::Log), Mode::Direct, Open::Existing).await {
            Err(error) if error.is_not_found() => return Ok(()),
            file => file?,
        };
        let written =
            file.size().await.doing(Action::Measure, || path.clone())?.min(i32::MAX as u64) as u32;
        let segment = Segment { written, ..Segment::empty(base, 0) };
        let mut cursor = SegmentCursor::new(
            file.clone(),
            path.clone(),
            (segment, Offset(i64::MAX)),
            self.dir.disk().block_size(),
        );
        cursor.seek(position);
        let mut end;
        loop {
            end = cursor.position() as usize;
            let roll = end == 0;
            let batch = match cursor.batch().await {
                Ok(Some(batch)) => batch,
                Ok(None) | Err(Error::Damaged(_)) => break,
                Err(error) => return Err(error),
            };
            let (header, now_ms) = (batch.header, self.dir.runtime().wall_ms());
            let latest = log.state().epochs.latest();
            if header.base_offset != log.state().end || Some(header.leader_epoch) < latest {
                break;
            }
            let address = self.recorder.journal_batch(log, &batch, roll);
            log.update(|state| state.append((&header, batch.marker()), roll, address, now_ms));
            if self.recorder.journal().unsynced_bytes() > 0 {
                self.recorder.journal().sync().await?;
            }
        }
        // Zeros follow the last batch, unless another was begun.
        let (block, lead) = (self.dir.disk().block_size(), end % self.dir.disk().block_size());
        let rest = file.read((end - lead) as u64, 2 * block).await.doing(Action::Read, || path)?;
        if rest.iter().skip(lead).any(|byte| *byte != 0) {
            self.dir.status().drive().note_torn_tail();
        }
        Ok(())
    }
}

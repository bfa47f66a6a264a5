//! Finds and opens the files of one log.

use std::path::PathBuf;
use std::rc::Rc;

use super::cursor::SegmentCursor;
use crate::io::{File, Mode};
use crate::record::Offset;
use crate::storage::dir::{FileKey, LogDir, Open};
use crate::storage::error::{Action, Damage, Doing, Result};
use crate::storage::format::layout::Part;
use crate::storage::log::{Log, Segment};

/// A log together with the data directory that has its files.
#[derive(Clone, Copy)]
pub struct SegmentFiles<'a> {
    dir: &'a LogDir,
    log: &'a Log,
}

impl<'a> SegmentFiles<'a> {
    /// It opens nothing yet.
    pub fn new(dir: &'a LogDir, log: &'a Log) -> Self {
        Self { dir, log }
    }

    /// The data directory.
    pub(super) fn dir(self) -> &'a LogDir {
        self.dir
    }

    /// The log whose files these are.
    pub(super) fn log(self) -> &'a Log {
        self.log
    }

    /// The partition's own directory.
    pub fn directory(self) -> PathBuf {
        self.dir.layout().partition(self.log.topic(), self.log.id().partition)
    }

    /// Where one file of the segment at `base` is.
    pub fn path(self, base: Offset, part: Part) -> PathBuf {
        self.directory().join(part.file_name(base))
    }

    /// Opens a file through the cache of descriptors. One that it makes is not durable.
    pub async fn open(
        self,
        (base, part): (Offset, Part),
        mode: Mode,
        open: Open,
    ) -> Result<Rc<dyn File>> {
        let key = FileKey::Segment(self.log.id(), base, part, mode);
        if let Some(file) = self.dir.files().get(key) {
            return Ok(file);
        }
        let version = self.log.files_version();
        let file = self.dir.files().open(self.path(base, part), mode, open).await?;
        // If files were replaced meanwhile, this may be an old one.
        if self.log.files_version() == version {
            self.dir.files().keep(key, file.clone());
        }
        Ok(file)
    }

    /// Drops the files of the segment at `base` from the cache of descriptors.
    pub fn forget(self, base: Offset) {
        self.dir.files().forget_segment(self.log.id(), base);
    }

    /// Opens a segment's file, and checks that it holds what was written to it.
    pub async fn open_written(self, segment: &Segment, mode: Mode) -> Result<Rc<dyn File>> {
        let at = || self.path(segment.base, Part::Log);
        let file = match self.open((segment.base, Part::Log), mode, Open::Existing).await {
            Err(error) if error.is_not_found() => Err(Damage::new(at(), 0, "it is missing"))?,
            file => file?,
        };
        let (size, written) = (file.size().await.doing(Action::Measure, at)?, segment.written);
        if size < written.min(segment.damaged_from.unwrap_or(u32::MAX)).into() {
            let cause = format!("it has been cut short of the {written} bytes written to it");
            return Err(Damage::new(at(), size, cause).into());
        }
        Ok(file)
    }

    /// A cursor at the segment's first batch.
    pub async fn cursor(self, segment: Segment, mode: Mode) -> Result<SegmentCursor> {
        let file = self.open_written(&segment, mode).await?;
        let end = self.log.state().end_of_segment_at(segment.base);
        let span = (segment, end.min(self.log.state().written_end()));
        let (path, disk) = (self.path(segment.base, Part::Log), self.dir.disk());
        Ok(match mode {
            Mode::Direct => SegmentCursor::new(file, path, span, disk.block_size()),
            Mode::Buffered => SegmentCursor::buffered(file, path, span, disk.clone()),
        })
    }
}

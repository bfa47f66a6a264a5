//! Goes through the batches of a segment file, trusting nothing that it reads.

use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;

use crate::io::{Disk, File, Mode, Pacer, Runtime};
use crate::record::{Batch, BatchHeader, HEADER_BYTES, Offset};
use crate::storage::dir::LogDir;
use crate::storage::error::{Action, Damage, Doing, Error, Result};
use crate::storage::log::{Log, Segment};

const HEADERS_READ_BYTES: usize = 8 << 10;
const BATCHES_READ_BYTES: usize = 256 << 10;

/// A place among the batches of one segment, with the bytes that have been read around it.
pub struct SegmentCursor {
    file: Rc<dyn File>,
    path: PathBuf,
    /// The cursor ends at its written length.
    segment: Segment,
    /// The exclusive end of the offsets that the segment may hold.
    end: Offset,
    /// The start of the next batch.
    position: u32,
    /// The next batch starts at this offset or later.
    floor: Offset,
    /// Reads start and end on multiples of this.
    alignment: usize,
    window: Bytes,
    window_position: usize,
    /// No read goes past this for the sake of later batches.
    read_end: usize,
    /// While the cursor goes through the page cache, the way to open the file past it.
    disk: Option<Rc<dyn Disk>>,
    /// If its reads wait for the background budget, the directory that has that.
    background: Option<Rc<LogDir>>,
}

/// Where a cursor stands.
#[derive(Clone, Copy)]
pub struct Bookmark {
    pub position: u32,
    /// The next batch starts at this offset or later.
    pub floor: Offset,
}

impl SegmentCursor {
    /// For a file that is read in multiples of `alignment`. The offsets end before `end`.
    pub fn new(
        file: Rc<dyn File>,
        path: PathBuf,
        (segment, end): (Segment, Offset),
        alignment: usize,
    ) -> Self {
        Self {
            position: 0,
            floor: segment.base,
            window: Bytes::new(),
            window_position: 0,
            read_end: usize::MAX,
            disk: None,
            background: None,
            file,
            path,
            segment,
            end,
            alignment,
        }
    }

    /// For a file that is read through the page cache.
    pub(super) fn buffered(
        file: Rc<dyn File>,
        path: PathBuf,
        span: (Segment, Offset),
        disk: Rc<dyn Disk>,
    ) -> Self {
        Self { disk: Some(disk), ..Self::new(file, path, span, 1) }
    }

    /// Makes its reads give way to commits.
    pub fn in_background(self, dir: &Rc<LogDir>) -> Self {
        Self { background: Some(dir.clone()), ..self }
    }

    /// The segment's file, as it is being read.
    pub fn file(&self) -> &Rc<dyn File> {
        &self.file
    }

    /// The segment as it was when the cursor was made.
    pub fn segment(&self) -> Segment {
        self.segment
    }

    /// The start of the next batch.
    pub fn position(&self) -> u32 {
        self.position
    }

    /// Where it stands, to come back to.
    pub fn bookmark(&self) -> Bookmark {
        Bookmark { position: self.position, floor: self.floor }
    }

    /// Goes back, or on, to where it has stood.
    pub fn resume(&mut self, bookmark: Bookmark) {
        (self.position, self.floor) = (bookmark.position, bookmark.floor);
    }

    /// Says that no batch will be wanted that ends past `stop`.
    pub fn limit_reads(&mut self, stop: u32) {
        self.read_end = stop as usize + HEADER_BYTES;
    }

    /// Gives the cursor bytes of the file that have been read for another purpose.
    pub fn supply(&mut self, position: usize, bytes: Bytes) {
        (self.window_position, self.window) = (position, bytes);
    }

    /// The size of its last read.
    pub fn window_bytes(&self) -> usize {
        self.window.len()
    }

    /// The bytes that it has read from the next batch on.
    pub fn held(&self) -> Bytes {
        let at = (self.position as usize).checked_sub(self.window_position);
        at.filter(|at| *at <= self.window.len())
            .map(|at| self.window.slice(at..))
            .unwrap_or_default()
    }

    /// Whether it reads through the page cache.
    pub fn is_buffered(&self) -> bool {
        self.disk.is_some()
    }

    /// Goes on past the page cache, unless the cursor does already. A page that was read beside a
    /// direct write to it can be stale, so only the drive's word is taken for damage.
    async fn leave_cache(&mut self) -> Result<bool> {
        let Some(disk) = self.disk.take() else { return Ok(false) };
        // If the pages stay, the next cursor comes here too.
        let _ = self.file.evict().await;
        self.file = match disk.open(&self.path, Mode::Direct).await {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Err(self.damage("the file is missing"));
            }
            file => file.doing(Action::Open, || self.path.clone())?,
        };
        (self.alignment, self.window) = (disk.block_size(), Bytes::new());
        Ok(true)
    }

    /// Moves to the batch that starts at `position`, whatever its offset.
    pub fn seek(&mut self, position: u32) {
        (self.position, self.floor) = (position, self.segment.base);
    }

    /// Moves to where an index says that the batch ending at `last_offset` is. False if it is not.
    pub async fn jump(&mut self, position: u32, last_offset: Offset) -> Result<bool> {
        self.seek(position);
        match self.header().await {
            Ok(header) => Ok(header.is_some_and(|header| header.last_offset() == last_offset)),
            // Rot that is known is for the caller to report; the index may well be right.
            Err(Error::Damaged(_)) => {
                Ok(self.segment.damaged_from.is_some_and(|from| position >= from))
            }
            Err(error) => Err(error),
        }
    }

    /// The error for damage at the next batch.
    pub fn damage(&self, cause: impl std::fmt::Display) -> Error {
        let cause = format!("{cause}, at or after offset {}", self.floor);
        Damage::new(self.path.clone(), self.position.into(), cause).into()
    }

    /// The next `len` bytes, or fewer if the file ends first. Batches within them are then
    /// checked from these very bytes.
    pub async fn peek(&mut self, len: usize, read_bytes: usize) -> Result<Bytes> {
        let position = self.position as usize;
        let held = self.window_position..=self.window_position + self.window.len();
        if !held.contains(&position) || !held.contains(&(position + len)) {
            let start = position / self.alignment * self.alignment;
            let ahead = (position + read_bytes).min(self.segment.written as usize);
            let end = ahead.min(self.read_end).max(position + len);
            // Freed first, so that the read can have the same memory.
            self.window = Bytes::new();
            let len = end.next_multiple_of(self.alignment) - start;
            let _admitted = match &self.background {
                Some(dir) => Some(dir.background().admit(len).await),
                None => None,
            };
            self.window = self
                .file
                .read(start as u64, len)
                .await
                .doing(Action::Read, || self.path.clone())?;
            self.window_position = start;
        }
        let at = (position - self.window_position).min(self.window.len());
        Ok(self.window.slice(at..self.window.len().min(at + len)))
    }

    async fn bytes(&mut self, len: usize, read_bytes: usize) -> Result<Bytes> {
        let bytes = self.peek(len, read_bytes).await?;
        if bytes.len() == len { Ok(bytes) } else { Err(self.damage("the file has been cut short")) }
    }

    /// The header of the next batch, which stays the next.
    pub async fn header(&mut self) -> Result<Option<BatchHeader>> {
        // The kernel reads nothing ahead, so a walk over small batches reads more each time.
        let (position, len) = (self.position as usize, self.window.len());
        let is_walking = (self.window_position..self.window_position + 2 * len).contains(&position);
        let read_bytes = if is_walking { 2 * len } else { 0 };
        self.header_reading(read_bytes.clamp(HEADERS_READ_BYTES, BATCHES_READ_BYTES)).await
    }

    async fn header_reading(&mut self, read_bytes: usize) -> Result<Option<BatchHeader>> {
        if self.segment.damaged_from.is_some_and(|from| self.position >= from) {
            return Err(self.damage("this part of the file failed a check"));
        }
        if self.position >= self.segment.written {
            return Ok(None);
        }
        let header = match self.read_header(read_bytes).await {
            Err(Error::Damaged(_)) if self.leave_cache().await? => {
                self.read_header(read_bytes).await?
            }
            header => header?,
        };
        let stop = u64::from(self.position) + header.size() as u64;
        if self.segment.damaged_from.is_some_and(|from| stop > from.into()) {
            return Err(self.damage("a part of this batch failed a check"));
        }
        Ok(Some(header))
    }

    async fn read_header(&mut self, read_bytes: usize) -> Result<BatchHeader> {
        let bytes = self.bytes(HEADER_BYTES, read_bytes).await?;
        let header = BatchHeader::parse(&bytes).map_err(|error| self.damage(error))?;
        if header.size() > (self.segment.written - self.position) as usize {
            return Err(self.damage("a batch runs past the end of the segment"));
        }
        if header.base_offset < self.floor || header.next_offset() > self.end {
            return Err(self.damage(format_args!("a batch claims offset {}", header.base_offset)));
        }
        Ok(header)
    }

    /// Whether the next batch claims to start before the end of the last one.
    async fn overlaps_next(&mut self) -> Result<bool> {
        if self.position >= self.segment.written {
            return Ok(false);
        }
        let header = BatchHeader::parse(&self.bytes(HEADER_BYTES, BATCHES_READ_BYTES).await?);
        Ok(header.is_ok_and(|header| header.base_offset < self.floor))
    }

    /// Makes sure that a gap before the next batch is compaction's work. Rot in the offsets of that
    /// batch, or of one passed since the position `from`, would look the same.
    pub async fn check_gap(&mut self, from: u32) -> Result<()> {
        let here = self.position;
        self.seek(from);
        while self.position < here && self.batch().await?.is_some() {}
        let Some(header) = self.header().await? else { return Ok(()) };
        self.skip(&header);
        let overlaps = self.overlaps_next().await?;
        self.seek(here);
        if overlaps {
            Err(self.damage(format_args!("a batch claims offset {}", header.base_offset)))
        } else {
            Ok(())
        }
    }

    /// Moves past the next batch, whose header this is.
    pub fn skip(&mut self, header: &BatchHeader) {
        (self.position, self.floor) = (self.position + header.size() as u32, header.next_offset());
    }

    /// Stops before the first batch that is `wanted`.
    pub async fn find(
        &mut self,
        runtime: &dyn Runtime,
        mut wanted: impl FnMut(&BatchHeader) -> bool,
    ) -> Result<Option<BatchHeader>> {
        let mut pacer = Pacer::new(runtime);
        while let Some(header) = self.header().await? {
            if wanted(&header) {
                return Ok(Some(header));
            }
            self.skip(&header);
            pacer.breathe().await;
        }
        Ok(None)
    }

    /// Passes the batches that start before `end` and within `bytes`, one at least. Gives the
    /// offset that it has reached, unless that is the segment's end. Damage only stops it.
    pub async fn pass(
        &mut self,
        runtime: &dyn Runtime,
        end: Offset,
        bytes: usize,
    ) -> Result<Option<Offset>> {
        let (start, mut passed) = (self.position, 0);
        let is_beyond = |batch: &BatchHeader| {
            let is_beyond = batch.base_offset >= end || passed >= bytes.max(1);
            passed += batch.size();
            is_beyond
        };
        match self.find(runtime, is_beyond).await {
            Err(Error::Damaged(_)) if self.position > start => Ok(Some(self.floor)),
            next => Ok(next?.map(|next| next.base_offset)),
        }
    }

    /// The next batch, with its CRC checked.
    pub async fn batch(&mut self) -> Result<Option<Batch>> {
        loop {
            let Some(header) = self.header_reading(BATCHES_READ_BYTES).await? else {
                return Ok(None);
            };
            // Whole batches of a size that is typical just now, and the header after them.
            let ahead = (BATCHES_READ_BYTES / header.size()).max(1) * header.size() + HEADER_BYTES;
            let bytes = self.bytes(header.size(), ahead).await?;
            match Batch::from_bytes(bytes) {
                Ok(batch) => {
                    self.skip(&batch.header);
                    return Ok(Some(batch));
                }
                Err(_) if self.leave_cache().await? => {}
                Err(error) => return Err(self.damage(error)),
            }
        }
    }

    /// Like [`SegmentCursor::batch`], and it checks the offset and the epoch, which no checksum covers.
    /// After an error the batch stays the next.
    pub async fn verified_batch(&mut self, log: &Log) -> Result<Option<Batch>> {
        let before = self.bookmark();
        let Some(batch) = self.batch().await? else { return Ok(None) };
        let (offset, epoch) = (batch.header.base_offset, batch.header.leader_epoch);
        // An offset that has grown leaves a gap before its batch, as compaction does, but also
        // runs into the batch after it.
        let overlaps = if offset > before.floor { self.overlaps_next().await } else { Ok(false) };
        if matches!(overlaps, Ok(false)) && log.state().has_epoch_of(&batch.header) {
            return Ok(Some(batch));
        }
        self.resume(before);
        Err(match overlaps? {
            true => self.damage(format_args!("a batch claims offset {offset}")),
            false => self.damage(format_args!("a batch claims epoch {epoch}")),
        })
    }
}

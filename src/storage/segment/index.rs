//! A segment's offset and time indexes.
//!
//! They are hints. They are never synced, they may have gaps, every entry is checked against the
//! segment when it is used, and one that fails has its index rebuilt.

use std::cell::RefCell;

use bytes::{Buf, Bytes};

use super::cursor::SegmentCursor;
use super::files::SegmentFiles;
use super::indexer::{Indexer, OFFSET_ENTRY_BYTES, TIME_ENTRY_BYTES};
use crate::io::{File, Mode};
use crate::record::Offset;
use crate::storage::dir::Open;
use crate::storage::error::{Action, Doing, Error, Result};
use crate::storage::format::layout::Part;
use crate::storage::log::Segment;

/// A log that writes less than this at a time gets index entries only this often, so that with
/// very many partitions a flush stays one write.
pub(super) const GAP_BYTES: u32 = 512 << 10;
/// A direct log keeps entries in memory for this much of its segment.
pub(super) const DIRECT_GAP_BYTES: u32 = 16 << 20;
const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
enum Index {
    Offsets,
    Times,
}

/// What an index is sorted by, and what it gives for that.
type Entry = (i64, u32);

impl Index {
    fn part(self) -> Part {
        match self {
            Index::Offsets => Part::Index,
            Index::Times => Part::TimeIndex,
        }
    }

    fn entry_bytes(self) -> usize {
        match self {
            Index::Offsets => OFFSET_ENTRY_BYTES,
            Index::Times => TIME_ENTRY_BYTES,
        }
    }

    fn entries(self, bytes: &[u8]) -> impl DoubleEndedIterator<Item = Entry> {
        bytes.chunks_exact(self.entry_bytes()).map(move |mut entry| match self {
            Index::Offsets => (entry.get_u32().into(), entry.get_u32()),
            Index::Times => (entry.get_i64(), entry.get_u32()),
        })
    }

    /// The last entry whose key is at most `key`.
    async fn search(self, file: &dyn File, key: i64) -> std::io::Result<Option<Entry>> {
        let width = self.entry_bytes() as u64;
        let (mut low, mut high, mut best) = (0, file.size().await? / width, None);
        while low < high {
            let count = (high - low).min(PAGE_BYTES / width);
            let from = low + (high - low - count) / 2;
            let page = file.read(from * width, (count * width) as usize).await?;
            let below = self.entries(&page).take_while(|entry| entry.0 <= key);
            match below.enumerate().last() {
                None => high = from,
                Some((index, entry)) if index as u64 + 1 < count => return Ok(Some(entry)),
                Some((_, entry)) => (low, best) = (from + count, Some(entry)),
            }
        }
        Ok(best)
    }
}

/// Searches one log's indexes. Any other call may run beside it.
pub struct IndexReader<'a> {
    files: SegmentFiles<'a>,
    /// The newest segment's entries that are in memory alone.
    waiting: &'a RefCell<Indexer>,
}

impl<'a> IndexReader<'a> {
    /// `waiting` is the writer's indexer.
    pub(super) fn new(files: SegmentFiles<'a>, waiting: &'a RefCell<Indexer>) -> Self {
        Self { files, waiting }
    }

    async fn search(&self, base: Offset, index: Index, key: i64) -> Result<Option<Entry>> {
        if self.files.log().state().newest_written().is_some_and(|newest| newest.base == base) {
            let indexer = self.waiting.borrow();
            let waiting = indexer.waiting()[index as usize];
            if let Some(entry) = index.entries(waiting).rfind(|entry| entry.0 <= key) {
                return Ok(Some(entry));
            }
        }
        let at = || self.files.path(base, index.part());
        match self.files.open((base, index.part()), Mode::Buffered, Open::Existing).await {
            Err(error) if error.is_not_found() => Ok(None),
            file => index.search(&*file?, key).await.doing(Action::Read, at),
        }
    }

    /// Moves `cursor` as near as the indexes allow to the batch with `offset`, never past it.
    /// False means that they are wrong.
    pub async fn jump_to_offset(&self, cursor: &mut SegmentCursor, offset: Offset) -> Result<bool> {
        let base = cursor.segment().base;
        let Some((delta, position)) = self.search(base, Index::Offsets, offset - base).await?
        else {
            cursor.seek(0);
            return Ok(true);
        };
        cursor.jump(position, base + delta).await
    }

    /// Likewise, to the first batch that reaches `timestamp`.
    pub async fn jump_to_time(&self, cursor: &mut SegmentCursor, timestamp: i64) -> Result<bool> {
        let base = cursor.segment().base;
        let Some((time, delta)) = self.search(base, Index::Times, timestamp - 1).await? else {
            return Ok(true);
        };
        let (offset, runtime) = (base + i64::from(delta), self.files.dir().runtime());
        if !self.jump_to_offset(cursor, offset).await? {
            return Ok(false);
        }
        let found = cursor.find(&**runtime, |batch| batch.last_offset() >= offset).await?;
        Ok(found.is_some_and(|batch| batch.last_offset() == offset && batch.max_timestamp == time))
    }

    /// Whether the segment is too long to be without entries, and has none.
    pub async fn is_missing(&self, segment: &Segment) -> bool {
        let interval = {
            let config = self.files.log().config();
            config.index_interval_bytes + config.max_message_bytes as u64
        };
        if u64::from(segment.written) <= u64::from(GAP_BYTES) + 2 * interval {
            return false;
        }
        matches!(self.search(segment.base, Index::Offsets, i64::MAX).await, Ok(None))
    }
}

/// Writes one log's indexes. Only the segment writer gives one out. Nothing is durable on return.
pub struct IndexWriter<'a>(SegmentFiles<'a>);

impl<'a> IndexWriter<'a> {
    /// For the holder of the log's lock.
    pub(super) fn new(files: SegmentFiles<'a>) -> Self {
        Self(files)
    }

    /// Adds entries from an [`Indexer`] to a segment's two files. An error only costs the entries.
    pub async fn extend(&self, base: Offset, entries: [Vec<u8>; 2]) {
        for (index, entries) in [Index::Offsets, Index::Times].into_iter().zip(entries) {
            if let Err(error) = self.extend_one(base, index, entries.into()).await {
                tracing::warn!("{error}; lookups there will be slower");
            }
        }
    }

    async fn extend_one(&self, base: Offset, index: Index, entries: Bytes) -> Result<()> {
        let (at, width) = (|| self.0.path(base, index.part()), index.entry_bytes());
        let file = self.0.open((base, index.part()), Mode::Buffered, Open::OrCreate).await?;
        let size = file.size().await.doing(Action::Measure, at)? / width as u64 * width as u64;
        let last = file.read(size.saturating_sub(width as u64), width).await;
        // After a crash the same batches are written again, and may be in the index already.
        let last = index.entries(&last.doing(Action::Read, at)?).next();
        let known =
            index.entries(&entries).take_while(|new| last.is_some_and(|last| new.0 <= last.0));
        let fresh = entries.slice(known.count() * width..);
        file.write(size, fresh).await.doing(Action::Write, at)
    }

    /// Writes a segment's indexes afresh, as far as it can be read.
    pub async fn rebuild(&self, base: Offset) -> Result<()> {
        let (files, log) = (self.0, self.0.log());
        let found = log.state().segments.iter().find(|segment| segment.base == base).copied();
        let Some(segment) = found.filter(|segment| segment.written > 0) else { return Ok(()) };
        for part in [Part::Index, Part::TimeIndex] {
            let file = files.open((base, part), Mode::Buffered, Open::OrCreate).await?;
            file.set_size(0).await.doing(Action::Trim, || files.path(base, part))?;
        }
        let mut cursor = files.cursor(segment, Mode::Buffered).await?;
        let (mut indexer, mut pacer) = (Indexer::resume(None), files.dir().pacer());
        let interval = log.config().index_interval_bytes;
        loop {
            match cursor.header().await {
                Ok(Some(header)) => {
                    indexer.observe(base, cursor.position(), &header, interval);
                    cursor.skip(&header);
                }
                Ok(None) | Err(Error::Damaged(_)) => break,
                Err(error) => return Err(error),
            }
            if indexer.waiting()[0].len() >= 64 << 10 {
                self.extend(base, indexer.take()).await;
            }
            pacer.breathe().await;
        }
        if cursor.position() == segment.size {
            indexer.close(&segment);
        }
        self.extend(base, indexer.take()).await;
        Ok(())
    }
}

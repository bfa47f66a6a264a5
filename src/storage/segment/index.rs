//! A segment's offset and time indexes.
//!
//! They are hints. They are never synced, they may have gaps, every entry is checked against the
//! segment when it is used, and one that fails has its index rebuilt.

use std::rc::Rc;

use bytes::{Buf, Bytes};

use super::indexer::{Indexer, OFFSET_ENTRY_BYTES, TIME_ENTRY_BYTES};
use super::walk::Walk;
use crate::io::{File, Mode, Pacer};
use crate::record::Offset;
use crate::storage::Store;
use crate::storage::error::{Doing, Error, Result};
use crate::storage::files::Open;
use crate::storage::layout::Part;
use crate::storage::log::{Log, Segment};

/// A log that writes less than this at a time gets index entries only this often, so that with
/// very many partitions a drain stays one write.
const GAP_BYTES: u32 = 512 << 10;
/// A direct log keeps entries in memory for this much of its segment.
const DIRECT_GAP_BYTES: u32 = 16 << 20;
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

impl Store {
    /// The caller holds the log's lock.
    pub(in crate::storage) async fn flush_index_if_due(&self, log: &Log) {
        self.file_aborted(log, false).await;
        let Some(segment) = self.newest_written(log) else { return };
        let direct = log.live.borrow().direct.is_some();
        let gap = if direct { DIRECT_GAP_BYTES } else { GAP_BYTES };
        if log.live.borrow().indexer.unflushed_bytes() >= gap {
            self.flush_index(log, segment.base).await;
        } else if !direct {
            log.live.borrow_mut().indexer.discard();
        }
    }

    pub(super) async fn flush_index(&self, log: &Log, base: Offset) {
        let entries = log.live.borrow_mut().indexer.take();
        self.extend_indexes(log, base, entries).await;
    }

    pub(in crate::storage) async fn extend_indexes(
        &self,
        log: &Log,
        base: Offset,
        entries: [Vec<u8>; 2],
    ) {
        for (index, entries) in [Index::Offsets, Index::Times].into_iter().zip(entries) {
            if let Err(error) = self.extend_index(log, base, index, entries.into()).await {
                tracing::warn!("{error}; lookups there will be slower");
            }
        }
    }

    async fn extend_index(
        &self,
        log: &Log,
        base: Offset,
        index: Index,
        entries: Bytes,
    ) -> Result<()> {
        let (at, width) = (|| self.path(log, base, index.part()), index.entry_bytes());
        let file =
            self.open_segment(log, (base, index.part()), Mode::Buffered, Open::OrCreate).await?;
        let size = file.size().await.doing("measure", at)? / width as u64 * width as u64;
        let last = file.read(size.saturating_sub(width as u64), width).await.doing("read", at)?;
        // After a crash the same batches are written again, and may be in the index already.
        let last = index.entries(&last).next();
        let known =
            index.entries(&entries).take_while(|new| last.is_some_and(|last| new.0 <= last.0));
        let fresh = entries.slice(known.count() * width..);
        file.write(size, fresh).await.doing("write", at)
    }

    async fn search_index(
        &self,
        log: &Log,
        base: Offset,
        index: Index,
        key: i64,
    ) -> Result<Option<Entry>> {
        if self.newest_written(log).is_some_and(|newest| newest.base == base) {
            let indexer = &log.live.borrow().indexer;
            let waiting = [&indexer.offsets, &indexer.times][index as usize];
            if let Some(entry) = index.entries(waiting).rfind(|entry| entry.0 <= key) {
                return Ok(Some(entry));
            }
        }
        let at = || self.path(log, base, index.part());
        match self.open_segment(log, (base, index.part()), Mode::Buffered, Open::Existing).await {
            Err(error) if error.is_not_found() => Ok(None),
            file => index.search(&*file?, key).await.doing("read", at),
        }
    }

    /// Moves `walk` as near as the indexes allow to the batch with `offset`, never past it.
    /// False means that they are wrong.
    async fn jump_to_offset(&self, log: &Log, walk: &mut Walk, offset: Offset) -> Result<bool> {
        let base = walk.segment.base;
        let Some((delta, position)) =
            self.search_index(log, base, Index::Offsets, offset - base).await?
        else {
            walk.seek(0);
            return Ok(true);
        };
        walk.jump(position, base + delta).await
    }

    /// Likewise, to the first batch that reaches `timestamp`.
    async fn jump_to_time(&self, log: &Log, walk: &mut Walk, timestamp: i64) -> Result<bool> {
        let base = walk.segment.base;
        let Some((time, delta)) = self.search_index(log, base, Index::Times, timestamp - 1).await?
        else {
            return Ok(true);
        };
        let offset = base + i64::from(delta);
        if !self.jump_to_offset(log, walk, offset).await? {
            return Ok(false);
        }
        let found = walk.find(&*self.runtime, |batch| batch.last_offset() >= offset).await?;
        Ok(found.is_some_and(|batch| batch.last_offset() == offset && batch.max_timestamp == time))
    }

    /// A walk through the segment from at or before the first batch that reaches `offset`, or
    /// `timestamp` if there is one. It takes the log's lock if an index needs rebuilding.
    pub(in crate::storage) async fn walk_near(
        &self,
        log: &Log,
        segment: Segment,
        offset: Offset,
        timestamp: Option<i64>,
    ) -> Result<Walk> {
        let mut walk = self.walk(log, segment).await?;
        for last_try in [false, true] {
            let sound = match timestamp {
                Some(timestamp) => self.jump_to_time(log, &mut walk, timestamp).await?,
                None if offset <= segment.base => return Ok(walk),
                None => self.jump_to_offset(log, &mut walk, offset).await?,
            };
            let absent = walk.position == 0 && self.lacks_index(log, &segment).await;
            if sound && !absent {
                break;
            }
            walk.seek(0);
            if !last_try {
                let rebuild = async move |store: &Self, log: &Rc<Log>| {
                    let _lock = log.lock().await;
                    store.check(log)?;
                    tracing::warn!(partition = %log, base = %segment.base, "rebuilding a segment's indexes");
                    store.rebuild_index(log, segment.base).await
                };
                self.detach(log, rebuild).await?;
            }
        }
        Ok(walk)
    }

    /// Whether the segment is too long to be without entries, and has none.
    async fn lacks_index(&self, log: &Log, segment: &Segment) -> bool {
        let interval = log.config().index_interval_bytes + log.config().max_message_bytes as u64;
        if u64::from(segment.written) <= u64::from(GAP_BYTES) + 2 * interval {
            return false;
        }
        let any = self.search_index(log, segment.base, Index::Offsets, i64::MAX).await;
        matches!(any, Ok(None))
    }

    /// Writes a segment's indexes afresh, as far as it can be read. The caller holds the lock.
    pub(in crate::storage) async fn rebuild_index(&self, log: &Log, base: Offset) -> Result<()> {
        let found = log.state().segments.iter().find(|segment| segment.base == base).copied();
        let Some(segment) = found.filter(|segment| segment.written > 0) else { return Ok(()) };
        for part in [Part::Index, Part::TimeIndex] {
            let file = self.open_segment(log, (base, part), Mode::Buffered, Open::OrCreate).await?;
            file.set_size(0).await.doing("trim", || self.path(log, base, part))?;
        }
        let (mut walk, mut indexer) = (self.walk(log, segment).await?, Indexer::resume(None));
        let (mut pacer, interval) = (Pacer::new(&*self.runtime), log.config().index_interval_bytes);
        loop {
            match walk.header().await {
                Ok(Some(header)) => {
                    indexer.observe(base, walk.position, &header, interval);
                    walk.skip(&header);
                }
                Ok(None) | Err(Error::Damaged(_)) => break,
                Err(error) => return Err(error),
            }
            if indexer.offsets.len() >= 64 << 10 {
                self.extend_indexes(log, base, indexer.take()).await;
            }
            pacer.breathe().await;
        }
        if walk.position == segment.size {
            indexer.close(&segment);
        }
        self.extend_indexes(log, base, indexer.take()).await;
        Ok(())
    }
}

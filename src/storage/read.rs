//! Reading for a fetch: from memory if the batches are recent, from the journal if that alone has
//! them, and otherwise as a range of a segment file. No read blocks the core.

use std::future::Future;

use bytes::{Bytes, BytesMut};

use super::Store;
use super::address::Address;
use super::error::{Doing, Error, Result};
use super::layout::Part;
use super::log::{Extent, Log};
use crate::io::Chunk;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{BatchHeader, Offset};

/// Less than this is cheaper to copy than to send from its file.
const LEND_MIN_BYTES: usize = 32 << 10;
/// The most that one read copies from a disk into memory, beyond its first batch.
const COPY_MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct ReadLimit {
    pub max_bytes: usize,
    /// Whether the first batch is given whole even if it is larger.
    pub at_least_one: bool,
    /// Whether the answer may hold a descriptor.
    pub may_lend: bool,
}

/// Batches from the one that holds the wanted offset. The last may be cut short.
#[derive(Debug, Default)]
pub struct Read {
    pub chunks: Vec<Chunk>,
    pub bytes: usize,
    pub first_batch_bytes: usize,
    /// Whether there is more below the high watermark.
    pub more: bool,
}

impl Read {
    fn push(&mut self, chunk: Chunk) {
        self.bytes += chunk.len();
        self.chunks.push(chunk);
    }
}

impl ReadLimit {
    fn allows(&self, bytes_so_far: usize, len: u32) -> bool {
        bytes_so_far + len as usize <= self.max_bytes || (self.at_least_one && bytes_so_far == 0)
    }
}

impl Store {
    /// Reads below the high watermark. Any other call may run beside it.
    pub async fn read(&self, log: &Log, offset: Offset, limit: ReadLimit) -> Result<Read> {
        self.check_offset(log, offset)?;
        if offset >= log.high_watermark() {
            return Ok(Read::default());
        }
        if let Some(read) = self.read_memory(log, offset, limit) {
            return Ok(read);
        }
        // Boxed, so that the state of a slow read does not weigh on the fast one.
        Box::pin(self.undisturbed(log, || async {
            self.check_offset(log, offset)?;
            let in_journal = offset >= log.state().written_end();
            match self.read_memory(log, offset, limit) {
                Some(read) => Ok(Some(read)),
                None if in_journal => self.read_journal(log, offset, limit).await,
                None => self.read_segments(log, offset, limit).await.map(Some),
            }
        }))
        .await
    }

    fn check_offset(&self, log: &Log, offset: Offset) -> Result<()> {
        self.check(log)?;
        let state = log.state();
        if (state.start..=state.end).contains(&offset) { Ok(()) } else { Err(Error::OutOfRange) }
    }

    /// Runs a read of the log's files until it gives an answer with no file replaced under it.
    pub(super) async fn undisturbed<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        log: &Log,
        mut read: impl FnMut() -> F,
    ) -> Result<T> {
        loop {
            if log.state().swap.is_some() {
                drop(log.lock().await);
            }
            self.check(log)?;
            // A swap outlasts the lock only if the store stopped before it could be finished.
            if log.state().swap.is_some() {
                return Err(Error::Offline);
            }
            let layout = log.live.borrow().layout;
            match read().await {
                _ if log.live.borrow().layout != layout => {}
                Ok(None) => {}
                Ok(Some(answer)) => return Ok(answer),
                Err(error) => return Err(self.report(log, error)),
            }
        }
    }

    /// Takes note of damage that a read has met, and gives the error for the client.
    pub(super) fn report(&self, log: &Log, error: Error) -> Error {
        let Error::Damaged(damage) = &error else {
            if matches!(error, Error::Io { .. }) {
                tracing::warn!(partition = %log, "{error}");
            }
            return error;
        };
        let name = damage.file.file_name().and_then(|name| name.to_str());
        let Some((base, _)) = name.and_then(Part::parse) else {
            self.settle(log, &error);
            return error;
        };
        let position = damage.position.min(u32::MAX.into()) as u32;
        self.update(log, |state| {
            let index = state.segment_of(base);
            let end = state.segment_end(index);
            if let Some(segment) = state.segments.get_mut(index)
                && segment.damaged_from.is_none_or(|known| position < known)
            {
                segment.damaged_from = Some(position);
                self.stats.borrow_mut().damage_found += 1;
                tracing::error!(partition = %log, %base, %end, "the rest of a segment is fenced: {error}");
            }
        });
        Error::Refused(ApiError::new(ErrorCode::CORRUPT_MESSAGE, error.to_string()))
    }

    fn read_memory(&self, log: &Log, offset: Offset, limit: ReadLimit) -> Option<Read> {
        let (state, end) = (log.state(), log.high_watermark());
        if offset < state.extents.front()?.base_offset && offset < state.written_end() {
            return None;
        }
        let first = state.extents.partition_point(|extent| extent.next_offset() <= offset);
        let mut read =
            Read { first_batch_bytes: state.extents.get(first)?.len as usize, ..Read::default() };
        for (index, extent) in state.extents.range(first..).enumerate() {
            if extent.base_offset >= end {
                break;
            }
            let allowed = limit.allows(read.bytes, extent.len);
            let from_end = state.extents.len() - first - index;
            match allowed.then(|| self.in_memory(log, extent, from_end)) {
                Some(Some(bytes)) => read.push(Chunk::Memory(bytes)),
                Some(None) if index == 0 => return None,
                _ => {
                    read.more = true;
                    break;
                }
            }
        }
        self.stats.borrow_mut().memory_reads += 1;
        Some(read)
    }

    fn in_memory(&self, log: &Log, extent: &Extent, from_end: usize) -> Option<Bytes> {
        let (address, len) = (extent.address, extent.len as usize);
        if address == Address::STAGED {
            let live = log.live.borrow();
            let (staged, mut bytes) = (&live.direct.as_ref()?.staged, BytesMut::with_capacity(len));
            staged[staged.len() - from_end].0.write_to(&mut bytes);
            return Some(bytes.freeze());
        }
        let unsealed = || {
            self.journal.builder.borrow().bytes_at(address, len).filter(|_| address.is_journal())
        };
        self.cache.borrow().get(address, len).or_else(unsealed)
    }

    async fn read_journal(
        &self,
        log: &Log,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Option<Read>> {
        let (mut bytes, end) = (0, log.high_watermark());
        let limit = ReadLimit {
            max_bytes: limit.max_bytes.min(COPY_MAX_BYTES),
            at_least_one: true,
            ..limit
        };
        let wanted = |extent: &&Extent| {
            let allowed = limit.allows(bytes, extent.len);
            bytes += extent.len as usize;
            allowed && extent.base_offset < end && extent.address < self.journal.durable.get()
        };
        let behind = |extent: &&Extent| extent.next_offset() <= offset;
        let extents: Vec<_> = log
            .state()
            .unwritten_extents()
            .skip_while(behind)
            .take_while(wanted)
            .copied()
            .collect();
        let (Some(first), Some(last)) = (extents.first(), extents.last()) else {
            return Ok(Some(Read::default()));
        };
        let (loaded, outcome) = self.read_back(extents.clone()).await;
        // Once the batches are in their segment, the journal file may be put to another use.
        if log.state().written_end() > first.base_offset {
            return Ok(None);
        }
        outcome?;
        let more = last.next_offset() < end;
        let mut read = Read { first_batch_bytes: first.len as usize, more, ..Read::default() };
        let batches =
            extents.iter().filter_map(|extent| loaded.get(extent.address, extent.len as usize));
        batches.for_each(|bytes| read.push(Chunk::Memory(bytes)));
        self.stats.borrow_mut().journal_reads += 1;
        Ok(Some(read))
    }

    async fn read_segments(&self, log: &Log, offset: Offset, limit: ReadLimit) -> Result<Read> {
        let (mut index, end) = (log.state().segment_of(offset), log.high_watermark());
        let layout = log.live.borrow().layout;
        // Some clients stall on a reply of empty batches alone, so one is sent only at the end.
        let wanted = |batch: &BatchHeader| {
            batch.last_offset() >= offset && (batch.record_count > 0 || batch.next_offset() >= end)
        };
        let (mut walk, first, written_end) = loop {
            let (segment, written_end) =
                (log.state().segments.get(index).copied(), log.state().written_end());
            let Some(segment) = segment.filter(|segment| segment.written > 0) else {
                // Compaction has left a gap up to batches that are not in a segment yet.
                return match written_end < end {
                    true => Box::pin(self.read(log, written_end.max(offset), limit)).await,
                    false => Ok(Read::default()),
                };
            };
            let written_end = written_end.min(log.state().segment_end(index));
            let mut walk = self.walk_near(log, segment, offset, None).await?;
            match walk.find(&*self.runtime, wanted).await? {
                Some(first) => break (walk, first, written_end),
                // The rest of this segment may have been written since, and must not be passed.
                None if segment.written < segment.size => {
                    return Box::pin(self.read(log, written_end.max(offset), limit)).await;
                }
                None => index += 1,
            }
        };
        let mut read = Read { first_batch_bytes: first.size(), more: true, ..Read::default() };
        if first.base_offset >= end || !limit.allows(0, first.size() as u32) {
            return Ok(read);
        }
        let (start, segment) = (walk.position, walk.segment);
        let mut stop = segment.written.min(segment.damaged_from.unwrap_or(u32::MAX));
        if end < written_end {
            walk.find(&*self.runtime, |batch| batch.base_offset >= end).await?;
            stop = walk.position;
        }
        // The caller will read again, and the file may no longer hold the range.
        if log.live.borrow().layout != layout {
            return Ok(read);
        }
        let max_bytes =
            if limit.may_lend { limit.max_bytes } else { limit.max_bytes.min(COPY_MAX_BYTES) };
        let available = (stop - start) as usize;
        let len = available.min(max_bytes).max(first.size());
        read.more = len < available || written_end < end;
        read.push(if limit.may_lend && len >= LEND_MIN_BYTES {
            walk.file.lend(start.into(), len)
        } else {
            let bytes = walk.file.read(start.into(), len).await;
            Chunk::Memory(bytes.doing("read", || self.path(log, segment.base, Part::Log))?)
        });
        self.stats.borrow_mut().segment_reads += 1;
        Ok(read)
    }
}

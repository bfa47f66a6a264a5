//! Reading for a fetch: from memory if the batches are recent, from the journal if that alone has
//! them, and otherwise as a verified range of a segment file. No read blocks the core.

use std::future::Future;

use bytes::Bytes;

use super::Store;
use super::aborted;
use super::address::Address;
use super::error::{Damage, Error, Result};
use super::layout::Part;
use super::log::{Extent, Log, URGENT};
use super::segment::{Sound, Walk};
use crate::io::{Chunk, buffer};
use crate::partition::Aborted;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{BatchHeader, Offset};

/// Less than this is cheaper to copy than to send from its file.
const LEND_MIN_BYTES: usize = 32 << 10;
/// The most that one read copies from a disk into memory, beyond its first batch.
const COPY_MAX_BYTES: usize = 1 << 20;
/// The most that one read lends. Its reply waits until all of that has been verified.
const LEND_MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct ReadLimit {
    pub max_bytes: usize,
    /// Whether the first batch is given whole even if it is larger.
    pub at_least_one: bool,
    pub reader: Reader,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// It reads below the high watermark. `may_lend` says whether the answer may hold a descriptor.
    Consumer { may_lend: bool },
    /// A consumer that reads below `stable`, which the last stable offset has been.
    Committed { may_lend: bool, stable: Offset },
    /// It reads to the log's end, in whole batches that have been checked. It gets copies, because
    /// a cut could change a file's pages on their way to a socket.
    Follower,
}

/// Batches from the one that holds the wanted offset. The last may be cut short.
#[derive(Debug, Default)]
pub struct Read {
    pub chunks: Vec<Chunk>,
    pub bytes: usize,
    pub first_batch_bytes: usize,
    /// Whether the reader could have had more.
    pub more: bool,
    /// For a follower, where to read next. For others, no batch reaches past it.
    pub next_offset: Option<Offset>,
    /// For a reader of committed records, the transactions that it must skip.
    pub aborted: Vec<Aborted>,
}

impl Read {
    fn push(&mut self, chunk: Chunk) {
        self.bytes += chunk.len();
        self.chunks.push(chunk);
    }
}

impl ReadLimit {
    fn end(&self, log: &Log) -> Offset {
        match self.reader {
            Reader::Consumer { .. } => log.high_watermark(),
            Reader::Committed { stable, .. } => log.high_watermark().min(stable),
            Reader::Follower => log.state().end,
        }
    }

    /// Whether the answer may have to name aborted transactions.
    fn must_filter(&self, log: &Log, offset: Offset) -> bool {
        matches!(self.reader, Reader::Committed { .. }) && aborted::any_from(&log.state(), offset)
    }

    fn allows(&self, bytes_so_far: usize, len: u32) -> bool {
        bytes_so_far + len as usize <= self.max_bytes || (self.at_least_one && bytes_so_far == 0)
    }
}

impl Store {
    /// Any other call may run beside it.
    pub async fn read(&self, log: &Log, offset: Offset, limit: ReadLimit) -> Result<Read> {
        if !limit.must_filter(log, offset) {
            return self.read_batches(log, offset, limit).await;
        }
        // Compaction forgets a transaction with its records, so both must be of one layout.
        Box::pin(self.undisturbed(log, || async {
            let mut read = self.read_batches(log, offset, limit).await?;
            if read.bytes > 0 {
                let end = read.next_offset.unwrap_or(limit.end(log));
                read.aborted = self.aborted_within(log, offset, end).await?;
            }
            Ok(Some(read))
        }))
        .await
    }

    async fn read_batches(&self, log: &Log, offset: Offset, limit: ReadLimit) -> Result<Read> {
        self.check_offset(log, offset)?;
        if offset >= limit.end(log) {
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
        self.check_present(log)?;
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
            self.check_present(log)?;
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
                && segment.base == base
                && segment.damaged_from.is_none_or(|known| position < known)
            {
                segment.damaged_from = Some(position);
                self.stats.borrow_mut().damage_found += 1;
                tracing::error!(partition = %log, %base, %end, "the rest of a segment is fenced: {error}");
            }
        });
        log.signal(URGENT);
        Error::Refused(ApiError::new(ErrorCode::CORRUPT_MESSAGE, error.to_string()))
    }

    fn read_memory(&self, log: &Log, offset: Offset, limit: ReadLimit) -> Option<Read> {
        let (state, end) = (log.state(), limit.end(log));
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
            match allowed.then(|| self.take_from_memory(log, extent, from_end, &mut read)) {
                Some(Some(())) => read.next_offset = Some(extent.next_offset()),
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

    fn take_from_memory(
        &self,
        log: &Log,
        extent: &Extent,
        from_end: usize,
        read: &mut Read,
    ) -> Option<()> {
        let (address, len) = (extent.address, extent.len as usize);
        if address == Address::STAGED {
            let live = log.live.borrow();
            let staged = &live.direct.as_ref()?.staged;
            let (batch, _) = &staged[staged.len() - from_end];
            read.push(Chunk::Memory(Bytes::copy_from_slice(&batch.header.to_bytes())));
            read.push(Chunk::Memory(batch.body.clone()));
            return Some(());
        }
        let unsealed = || {
            self.journal.builder.borrow().bytes_at(address, len).filter(|_| address.is_journal())
        };
        let bytes = self.cache.borrow().get(address, len).or_else(unsealed)?;
        read.push(Chunk::Memory(buffer::hand_out(bytes)));
        Some(())
    }

    async fn read_journal(
        &self,
        log: &Log,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Option<Read>> {
        let (mut bytes, end) = (0, limit.end(log));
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
        let (first_batch_bytes, next_offset) = (first.len as usize, Some(last.next_offset()));
        let mut read = Read { first_batch_bytes, more, next_offset, ..Read::default() };
        for Extent { address, len, .. } in extents {
            let Some(bytes) = loaded.get(address, len as usize) else { break };
            // Only the frame's checksum covers the epoch, and a batch is read back without it.
            if !BatchHeader::parse(&bytes).is_ok_and(|header| log.state().has_epoch_of(&header)) {
                let (file, position) =
                    (self.layout.journal_file(address.file()), address.position());
                return Err(
                    Damage::new(file, position as u64, "a batch has the wrong epoch").into()
                );
            }
            read.push(Chunk::Memory(buffer::hand_out(bytes)));
        }
        self.stats.borrow_mut().journal_reads += 1;
        Ok(Some(read))
    }

    async fn read_segments(&self, log: &Log, offset: Offset, limit: ReadLimit) -> Result<Read> {
        let (mut index, end) = (log.state().segment_of(offset), limit.end(log));
        let layout = log.live.borrow().layout;
        // Some clients stall on a reply of empty batches alone, so one is sent only at the end.
        let wanted = |batch: &BatchHeader| {
            let skipped = batch.record_count == 0
                && batch.next_offset() < end
                && limit.reader != Reader::Follower;
            batch.last_offset() >= offset && !skipped
        };
        let (walk, first, written_end) = loop {
            let (segment, written_end) =
                (log.state().segments.get(index).copied(), log.state().written_end());
            let Some(segment) = segment.filter(|segment| segment.written > 0) else {
                // Compaction has left a gap up to batches that are not in a segment yet.
                return match written_end < end {
                    true => Box::pin(self.read_batches(log, written_end.max(offset), limit)).await,
                    false => Ok(Read::default()),
                };
            };
            let written_end = written_end.min(log.state().segment_end(index));
            let mut walk = self.walk_near(log, segment, offset, None).await?;
            let from = walk.position;
            let found = walk.find(&*self.runtime, wanted).await?;
            if found.map_or(written_end, |first| first.base_offset) > offset {
                walk.check_gap(from).await?;
            }
            match found {
                Some(first) => break (walk, first, written_end),
                // The rest of this segment may have been written since, and must not be passed.
                None if segment.written < segment.size => {
                    return Box::pin(self.read_batches(log, written_end.max(offset), limit)).await;
                }
                None => index += 1,
            }
        };
        self.read_segment(log, walk, (first, offset), (written_end, end), layout, limit).await
    }

    /// Lends or copies what follows `first`, where `walk` stands. `layout` is the log's as of the
    /// start of the read, and `written_end` is how far the segment went when it was opened.
    async fn read_segment(
        &self,
        log: &Log,
        mut walk: Walk,
        (first, offset): (BatchHeader, Offset),
        (written_end, end): (Offset, Offset),
        layout: u64,
        limit: ReadLimit,
    ) -> Result<Read> {
        let mut read = Read { first_batch_bytes: first.size(), more: true, ..Read::default() };
        if first.base_offset >= end || !limit.allows(0, first.size() as u32) {
            return Ok(read);
        }
        let (start, segment) = (walk.bookmark(), walk.segment);
        let may_lend = matches!(
            limit.reader,
            Reader::Consumer { may_lend: true } | Reader::Committed { may_lend: true, .. }
        );
        let max_bytes = limit.max_bytes.min(if may_lend { LEND_MAX_BYTES } else { COPY_MAX_BYTES });
        let mut stop = segment.written.min(segment.damaged_from.unwrap_or(u32::MAX));
        let mut reach = written_end;
        if end < written_end || limit.must_filter(log, offset) {
            reach = walk.pass(&*self.runtime, end, max_bytes).await?.unwrap_or(written_end);
            (stop, read.next_offset) = (walk.position, Some(reach));
        }
        // The caller will read again, and the file may no longer hold the range.
        if log.live.borrow().layout != layout {
            return Ok(read);
        }
        let available = stop.saturating_sub(start.position) as usize;
        let len = |most: usize| available.min(max_bytes).min(most).max(first.size());
        walk.resume(start);
        let lent = match may_lend && len(usize::MAX) >= LEND_MIN_BYTES {
            true => self.verifier.lend(log, &mut walk, len(usize::MAX)).await?,
            false => None,
        };
        let Sound { chunk, next_offset, problem } = match lent {
            Some(lent) => lent,
            None => self.verifier.copy(log, &mut walk, len(COPY_MAX_BYTES)).await?,
        };
        if let Some(problem) = problem.filter(|_| log.live.borrow().layout == layout) {
            self.report(log, problem);
        }
        read.next_offset = next_offset.or(read.next_offset);
        read.more = chunk.len() < available || reach < end;
        read.push(chunk);
        self.stats.borrow_mut().segment_reads += 1;
        Ok(read)
    }
}

//! Reads batches from their segments.

use std::rc::Rc;

use super::ahead::{Access, ReadAhead};
use super::request::{COPY_MAX_BYTES, Read, ReadLimit, Reader};
use super::seek::{Target, cursor_near};
use super::verifier::{Sound, Verifier};
use crate::io::Mode;
use crate::record::{BatchHeader, HEADER_BYTES, Offset};
use crate::storage::dir::LogDir;
use crate::storage::error::Result;
use crate::storage::local::LocalLog;
use crate::storage::segment::SegmentCursor;

/// Less than this is cheaper to copy than to send from its file.
const LEND_MIN_BYTES: usize = 32 << 10;
/// The most that one read lends. Its reply waits until all of that has been verified.
const LEND_MAX_BYTES: usize = 16 << 20;

/// What the segments had for a read.
pub enum Outcome {
    Read(Read),
    /// Nothing, so the read goes on from this offset, which was in no segment.
    NoneBefore(Offset),
}

/// Serves verified ranges and copies of segment files.
pub struct SegmentReader {
    dir: Rc<LogDir>,
    verifier: Verifier,
    ahead: Rc<ReadAhead>,
}

impl SegmentReader {
    /// For the logs of one store.
    pub fn new(dir: &Rc<LogDir>, ahead: &Rc<ReadAhead>) -> Self {
        Self {
            verifier: Verifier::new(dir.runtime().clone()),
            dir: dir.clone(),
            ahead: ahead.clone(),
        }
    }

    /// Batches of one segment. The answer holds only if the log's files have not changed meanwhile.
    pub async fn read(
        &self,
        log: &Rc<LocalLog>,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Outcome> {
        let (mut index, end) = (log.state().segment_of(offset), limit.end(log));
        let version = log.files_version();
        // Some clients stall on a reply of empty batches alone, so one is sent only at the end.
        let wanted = |batch: &BatchHeader| {
            let skipped = batch.record_count == 0
                && batch.next_offset() < end
                && limit.reader != Reader::Follower;
            batch.last_offset() >= offset && !skipped
        };
        let (cursor, first, written_end) = loop {
            let (segment, written_end) =
                (log.state().segments.get(index).copied(), log.state().written_end());
            let Some(segment) = segment.filter(|segment| segment.written > 0) else {
                // Compaction has left a gap up to batches that are not in a segment yet.
                return match written_end < end {
                    true => Ok(Outcome::NoneBefore(written_end.max(offset))),
                    false => Ok(Outcome::Read(Read::default())),
                };
            };
            let written_end = written_end.min(log.state().segment_end(index));
            let mut cursor = match self.ahead.resume(log, segment, offset).await? {
                Some(cursor) => cursor,
                None => cursor_near(&self.dir, log, segment, Target::Offset(offset)).await?,
            };
            let from = cursor.position();
            let found = cursor.find(&**self.dir.runtime(), wanted).await?;
            if found.map_or(written_end, |first| first.base_offset) > offset {
                cursor.check_gap(from).await?;
            }
            match found {
                Some(first) => break (cursor, first, written_end),
                // The rest of this segment may have been written since, and must not be passed.
                None if segment.written < segment.size => {
                    return Ok(Outcome::NoneBefore(written_end.max(offset)));
                }
                None => index += 1,
            }
        };
        self.read_segment(log, cursor, (first, offset), (written_end, end), version, limit)
            .await
            .map(Outcome::Read)
    }

    /// Lends or copies what follows `first`, where `cursor` stands. `version` is that of the files as of the
    /// start of the read, and `written_end` is how far the segment went when it was opened.
    async fn read_segment(
        &self,
        log: &Rc<LocalLog>,
        mut cursor: SegmentCursor,
        (first, offset): (BatchHeader, Offset),
        (written_end, end): (Offset, Offset),
        version: u64,
        limit: ReadLimit,
    ) -> Result<Read> {
        let mut read = Read { first_batch_bytes: first.size(), more: true, ..Read::default() };
        if first.base_offset >= end || !limit.allows(0, first.size() as u32) {
            return Ok(read);
        }
        let (start, segment) = (cursor.bookmark(), cursor.segment());
        let may_lend = matches!(
            limit.reader,
            Reader::Consumer { may_lend: true } | Reader::Committed { may_lend: true, .. }
        );
        let mut max_bytes =
            limit.max_bytes.min(if may_lend { LEND_MAX_BYTES } else { COPY_MAX_BYTES });
        let (mut copy_max_bytes, mut held) = (COPY_MAX_BYTES, cursor.held());
        let access = self.ahead.classify(log, &cursor, max_bytes);
        let bypasses_cache = access == Access::PastCache;
        let ahead_bytes =
            bypasses_cache.then(|| self.ahead.read_bytes(limit.max_bytes, first.size()));
        if let Some(ahead_bytes) = ahead_bytes {
            if cursor.is_buffered() {
                cursor = log.files().cursor(segment, Mode::Direct).await?;
                held.clear();
            }
            // What was read ahead is given as it is, rather than read again with more.
            let is_ready = held.len() >= first.size() + HEADER_BYTES;
            copy_max_bytes = if is_ready { held.len() } else { ahead_bytes };
            max_bytes = limit.max_bytes.min(copy_max_bytes);
            cursor = cursor.in_background(&self.dir);
            cursor.resume(start);
        }
        let mut stop = segment.written.min(segment.damaged_from.unwrap_or(u32::MAX));
        let mut reach = written_end;
        if end < written_end || limit.must_filter(log, offset) {
            reach =
                cursor.pass(&**self.dir.runtime(), end, max_bytes).await?.unwrap_or(written_end);
            (stop, read.next_offset) = (cursor.position(), Some(reach));
        }
        // The caller will read again, and the file may no longer hold the range.
        if log.files_version() != version {
            return Ok(read);
        }
        let available = stop.saturating_sub(start.position) as usize;
        let len = |most: usize| available.min(max_bytes).min(most).max(first.size());
        cursor.resume(start);
        if bypasses_cache {
            cursor.supply(start.position as usize, held);
        }
        let lent = match may_lend && len(usize::MAX) >= LEND_MIN_BYTES {
            true => self.verifier.lend(log, &mut cursor, len(usize::MAX)).await?,
            false => None,
        };
        let Sound { chunk, next_offset, problem } = match lent {
            Some(lent) => lent,
            None => self.verifier.copy(log, &mut cursor, len(copy_max_bytes)).await?,
        };
        match (problem, ahead_bytes) {
            _ if log.files_version() != version => {}
            (Some(problem), _) => drop(log.on_read_error(problem)),
            (None, Some(len)) => self.ahead.read_on(log, &cursor, len, limit.max_bytes.min(len)),
            (None, None) if access == Access::First => {}
            (None, None) => self.read_into_cache(&cursor, chunk.len()),
        }
        read.next_offset = next_offset.or(read.next_offset);
        read.more = chunk.len() < available || reach < end;
        read.push(chunk);
        self.dir.stats().segment_reads += 1;
        Ok(read)
    }

    /// Starts on what the next fetch will want, if this one has taken `len` and much is left.
    fn read_into_cache(&self, cursor: &SegmentCursor, len: usize) {
        let (file, position) = (cursor.file().clone(), u64::from(cursor.position()));
        let left = cursor.segment().written.saturating_sub(cursor.position()) as usize;
        let min_bytes = self.dir.limits().read_ahead_min_bytes;
        let len = (len + HEADER_BYTES).min(left);
        if cursor.is_buffered() && left >= min_bytes && !file.is_cached(position, len) {
            let reading = file.read_ahead(position, (2 * len).max(min_bytes).min(left));
            self.dir.spawn(async { drop(reading.await) });
        }
    }
}

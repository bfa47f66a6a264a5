//! Reads batches from their segments.

use std::rc::Rc;

use super::request::{COPY_MAX_BYTES, Read, ReadLimit, Reader};
use super::seek::{Target, cursor_near};
use super::verifier::{Sound, Verifier};
use crate::record::{BatchHeader, Offset};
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
}

impl SegmentReader {
    /// For the logs of one store.
    pub fn new(dir: &Rc<LogDir>) -> Self {
        Self { verifier: Verifier::new(dir.runtime().clone()), dir: dir.clone() }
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
            let mut cursor = cursor_near(&self.dir, log, segment, Target::Offset(offset)).await?;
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
        log: &LocalLog,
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
        let max_bytes = limit.max_bytes.min(if may_lend { LEND_MAX_BYTES } else { COPY_MAX_BYTES });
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
        let lent = match may_lend && len(usize::MAX) >= LEND_MIN_BYTES {
            true => self.verifier.lend(log, &mut cursor, len(usize::MAX)).await?,
            false => None,
        };
        let Sound { chunk, next_offset, problem } = match lent {
            Some(lent) => lent,
            None => self.verifier.copy(log, &mut cursor, len(COPY_MAX_BYTES)).await?,
        };
        if let Some(problem) = problem.filter(|_| log.files_version() == version) {
            log.on_read_error(problem);
        }
        read.next_offset = next_offset.or(read.next_offset);
        read.more = chunk.len() < available || reach < end;
        read.push(chunk);
        self.dir.stats().segment_reads += 1;
        Ok(read)
    }
}

//! The aborted transactions of a log: in memory at first, and then in Kafka's `.txnindex` files.
//!
//! A reader that missed an entry would be given aborted records, so unlike the other indexes these
//! files are synced and the log's state has their checksums. One that fails is made again.

use std::ops::Range;

use bytes::BytesMut;

use super::files::SegmentFiles;
use crate::io::Mode;
use crate::partition::{self, Aborted, Transactions};
use crate::record::{Offset, crc_append};
use crate::storage::dir::Open;
use crate::storage::error::{Action, Doing, Error, Result};
use crate::storage::format::layout::Part;
use crate::storage::format::stored::Stored;
use crate::storage::log::{AbortFile, LogState};

const VERSION: i16 = 0;
const ENTRY_BYTES: usize = 34;
/// A file is read whole, so a segment rolls when it has this many.
const ENTRIES_MAX: usize = 8192;
/// Fewer than this are cheaper to keep in checkpoints than to sync in a file of their own.
const ENTRIES_WORTH_FILING: usize = 128;

/// Whether the segment at `base` may take no more transactions.
pub fn is_txn_index_full(state: &LogState, base: Offset) -> bool {
    let filed = state.abort_files.last().filter(|file| file.base == base);
    filed.map_or(0, |file| file.entries as usize) + state.transactions.aborted_from(base).len()
        >= ENTRIES_MAX
}

/// The oldest entries, if they are due for their segment's file. Only committed markers are filed,
/// so that an ordinary cut touches no file.
fn due(state: &LogState, closing: bool) -> Option<(Offset, Vec<Aborted>)> {
    let index = state.segment_of(state.transactions.aborted.front()?.marker);
    let end = state.segment_end(index).min(state.written_end()).min(state.high_watermark);
    let count = state.transactions.aborted.partition_point(|aborted| aborted.marker < end);
    let is_last = closing || index + 1 < state.segments.len();
    let base = state.segments.get(index)?.base;
    (count >= if is_last { 1 } else { ENTRIES_WORTH_FILING })
        .then(|| (base, state.transactions.aborted.range(..count).copied().collect()))
}

fn decode(mut entry: &[u8]) -> Option<Aborted> {
    i16::get(&mut entry).filter(|version| *version == VERSION).and(Aborted::get(&mut entry))
}

fn empty_file(base: Offset) -> AbortFile {
    AbortFile { base, entries: 0, crc: Some(0), first: Offset(i64::MAX), last: base }
}

fn size_of_file(file: &AbortFile) -> u64 {
    u64::from(file.entries) * ENTRY_BYTES as u64
}

/// The entries of one file, or `None` if it is not what was written.
pub async fn read_txn_index(
    files: SegmentFiles<'_>,
    known: AbortFile,
) -> Result<Option<Vec<Aborted>>> {
    let at = || files.path(known.base, Part::TxnIndex);
    let file = match files.open((known.base, Part::TxnIndex), Mode::Buffered, Open::Existing).await
    {
        Err(error) if error.is_not_found() => return Ok(None),
        file => file?,
    };
    let len = size_of_file(&known).min(file.size().await.doing(Action::Measure, at)?);
    let bytes = file.read(0, len as usize).await.doing(Action::Read, at)?;
    let is_whole =
        bytes.len() as u64 == size_of_file(&known) && known.crc == Some(crc_append(0, &bytes));
    Ok(bytes.chunks_exact(ENTRY_BYTES).map(decode).collect::<Option<_>>().filter(|_| is_whole))
}

/// Writes one log's transaction indexes. Only the segment writer gives one out.
pub struct TxnIndexWriter<'a>(SegmentFiles<'a>);

impl<'a> TxnIndexWriter<'a> {
    /// For the holder of the log's lock.
    pub(super) fn new(files: SegmentFiles<'a>) -> Self {
        Self(files)
    }

    /// Moves the entries that are due from memory to their files, durably. When `closing`, however
    /// few are due. It deals with its own errors.
    pub async fn write_due(&self, closing: bool) {
        let log = self.0.log();
        while log.check().is_ok() {
            let Some((base, entries)) = due(&log.state(), closing) else { return };
            let known = log.state().abort_files.last().copied().filter(|file| file.base == base);
            match self.extend(known.unwrap_or(empty_file(base)), &entries).await {
                Ok(file) => log.update(|state| {
                    state.transactions.aborted.drain(..entries.len());
                    state.abort_files.pop_if(|known| known.base == base);
                    state.abort_files.push(file);
                }),
                Err(error) => return log.on_write_error(&error),
            }
        }
    }

    async fn extend(&self, old: AbortFile, entries: &[Aborted]) -> Result<AbortFile> {
        let (mut new, mut bytes) = (old, BytesMut::with_capacity(entries.len() * ENTRY_BYTES));
        for aborted in entries {
            VERSION.put(&mut bytes);
            aborted.put(&mut bytes);
            (new.first, new.last) =
                (new.first.min(aborted.first).min(aborted.stable), aborted.marker);
        }
        new.entries = old.entries.saturating_add(entries.len() as u32);
        new.crc = old.crc.map(|crc| crc_append(crc, &bytes));
        let (files, at) = (self.0, || self.0.path(old.base, Part::TxnIndex));
        let file = files.open((old.base, Part::TxnIndex), Mode::Buffered, Open::OrCreate).await?;
        file.write(size_of_file(&old), bytes.freeze()).await.doing(Action::Write, at)?;
        file.set_size(size_of_file(&new)).await.doing(Action::Trim, at)?;
        files.dir().stats().syncs += 1;
        file.sync().await.doing(Action::Sync, at)?;
        if old.entries == 0 {
            files.dir().sync_directory(files.directory()).await?;
        }
        Ok(new)
    }

    /// The entries of the segment at `base`. A file that is wrong is first made again, durably.
    pub async fn rebuild(&self, base: Offset) -> Result<Vec<Aborted>> {
        let log = self.0.log();
        log.check_running()?;
        // It may have gone with its segment, or been mended by another reader.
        let index = log.state().abort_files.iter().position(|file| file.base == base);
        let Some(index) = index else { return Ok(Vec::new()) };
        let old = log.state().abort_files[index];
        if let Some(entries) = read_txn_index(self.0, old).await? {
            return Ok(entries);
        }
        tracing::warn!(partition = %log, %base, "rebuilding a segment's index of aborted transactions");
        let mut entries = Vec::new();
        let note = |aborted: Aborted| entries.extend((aborted.marker >= base).then_some(aborted));
        self.scan(old.first..old.last + 1, note).await?;
        let empty = AbortFile { first: old.first, last: old.last, ..empty_file(base) };
        let new = self.extend(empty, &entries).await.inspect_err(|it| log.on_write_error(it))?;
        log.update(|state| state.abort_files[index] = new);
        Ok(entries)
    }

    /// Follows the transactions of some written batches, and gives those that are left open.
    pub async fn scan(
        &self,
        offsets: Range<Offset>,
        mut on_aborted: impl FnMut(Aborted),
    ) -> Result<Vec<partition::Open>> {
        let (log, mut pacer) = (self.0.log(), self.0.dir().pacer());
        let segments = log.state().segments_within(offsets.start, offsets.end);
        let mut transactions = Transactions::default();
        for segment in segments {
            let mut cursor = self.0.cursor(segment, Mode::Buffered).await?;
            // Whole batches, because only a batch's checksum vouches for its producer.
            while cursor.header().await?.is_some_and(|next| next.base_offset < offsets.end) {
                let batch = cursor.verified_batch(log).await?.ok_or(Error::OutOfRange)?;
                transactions.observe(&batch.header, batch.marker());
                transactions.forget_committed(offsets.end);
                transactions.aborted.drain(..).for_each(&mut on_aborted);
                pacer.breathe().await;
            }
        }
        Ok(transactions.open)
    }
}

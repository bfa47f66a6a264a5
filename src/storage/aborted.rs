//! The aborted transactions of a log: in memory at first, and then in Kafka's `.txnindex` files.
//!
//! A reader that missed an entry would be given aborted records, so unlike the other indexes these
//! files are synced and the log's state has their checksums. One that fails is made again.

use std::ops::Range;
use std::rc::Rc;

use bytes::BytesMut;

use super::error::Doing;
use super::files::Open as Opening;
use super::layout::Part;
use super::log::AbortFile;
use super::stored::Stored;
use super::{Error, Log, LogState, Result, Store};
use crate::io::{Mode, Pacer};
use crate::partition::{Aborted, Open, Transactions};
use crate::record::{Offset, crc_append};

const VERSION: i16 = 0;
const ENTRY_BYTES: usize = 34;
/// A file is read whole, so a segment rolls when it has this many.
const ENTRIES_MAX: usize = 8192;
/// Fewer than this are cheaper to keep in checkpoints than to sync in a file of their own.
const ENTRIES_WORTH_FILING: usize = 128;

pub(super) fn is_full(state: &LogState, base: Offset) -> bool {
    let filed = state.abort_files.last().filter(|file| file.base == base);
    filed.map_or(0, |file| file.entries as usize) + state.transactions.aborted_from(base).len()
        >= ENTRIES_MAX
}

/// Whether any transaction is aborted at `offset` or after.
pub(super) fn any_from(state: &LogState, offset: Offset) -> bool {
    let unfiled = state.transactions.aborted.back().map(|aborted| aborted.marker);
    unfiled.or(state.abort_files.last().map(|file| file.last)) >= Some(offset)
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

impl Store {
    /// Moves entries from memory to their files, durably. The caller holds the log's lock.
    pub(super) async fn file_aborted(&self, log: &Log, closing: bool) {
        while self.check(log).is_ok() {
            let Some((base, entries)) = due(&log.state(), closing) else { return };
            let known = log.state().abort_files.last().copied().filter(|file| file.base == base);
            let file = known.unwrap_or(AbortFile::empty(base));
            match self.extend_abort_file(log, file, &entries).await {
                Ok(file) => self.update(log, |state| {
                    state.transactions.aborted.drain(..entries.len());
                    state.abort_files.pop_if(|known| known.base == base);
                    state.abort_files.push(file);
                }),
                Err(error) => return self.settle(log, &error),
            }
        }
    }

    async fn extend_abort_file(
        &self,
        log: &Log,
        old: AbortFile,
        entries: &[Aborted],
    ) -> Result<AbortFile> {
        let (mut new, mut bytes) = (old, BytesMut::with_capacity(entries.len() * ENTRY_BYTES));
        for aborted in entries {
            VERSION.put(&mut bytes);
            aborted.put(&mut bytes);
            (new.first, new.last) =
                (new.first.min(aborted.first).min(aborted.stable), aborted.marker);
        }
        new.entries = old.entries.saturating_add(entries.len() as u32);
        new.crc = old.crc.map(|crc| crc_append(crc, &bytes));
        let (part, at) = ((old.base, Part::TxnIndex), || self.path(log, old.base, Part::TxnIndex));
        let file = self.open_segment(log, part, Mode::Buffered, Opening::OrCreate).await?;
        file.write(old.bytes(), bytes.freeze()).await.doing("write", at)?;
        file.set_size(new.bytes()).await.doing("trim", at)?;
        self.stats.borrow_mut().syncs += 1;
        file.sync().await.doing("sync", at)?;
        if old.entries == 0 {
            self.sync_directory(self.directory(log)).await?;
        }
        Ok(new)
    }

    /// The transactions that a reader of `from..to` must skip, all of which must have ended. It
    /// holds only if the log's layout is the same afterwards. It may take the log's lock.
    pub(super) async fn aborted_within(
        &self,
        log: &Log,
        from: Offset,
        to: Offset,
    ) -> Result<Vec<Aborted>> {
        let wanted = |aborted: &Aborted| aborted.overlaps(from, to);
        // Both are taken at once, because entries may move from memory to a file meanwhile.
        let (files, unfiled): (Vec<_>, Vec<_>) = {
            let state = log.state();
            let files = state.abort_files.iter().filter(|it| it.last >= from && it.first < to);
            let unfiled = state.transactions.aborted_from(from).copied().filter(wanted);
            (files.copied().collect(), unfiled.collect())
        };
        let mut found = Vec::new();
        for file in files {
            let entries = match self.read_abort_file(log, file).await? {
                Some(entries) => entries,
                None => {
                    let mend = async move |store: &Self, log: &Rc<Log>| {
                        store.mend_abort_file(log, file.base).await
                    };
                    self.detach(log, mend).await?
                }
            };
            found.extend(entries.into_iter().filter(|it| wanted(it) && it.marker <= file.last));
        }
        found.extend(unfiled);
        Ok(found)
    }

    /// `None` if the file is not what was written.
    async fn read_abort_file(&self, log: &Log, known: AbortFile) -> Result<Option<Vec<Aborted>>> {
        let (part, at) =
            ((known.base, Part::TxnIndex), || self.path(log, known.base, Part::TxnIndex));
        let file = match self.open_segment(log, part, Mode::Buffered, Opening::Existing).await {
            Err(error) if error.is_not_found() => return Ok(None),
            file => file?,
        };
        let len = known.bytes().min(file.size().await.doing("measure", at)?);
        let bytes = file.read(0, len as usize).await.doing("read", at)?;
        let is_whole =
            bytes.len() as u64 == known.bytes() && known.crc == Some(crc_append(0, &bytes));
        Ok(bytes.chunks_exact(ENTRY_BYTES).map(decode).collect::<Option<_>>().filter(|_| is_whole))
    }

    async fn mend_abort_file(&self, log: &Log, base: Offset) -> Result<Vec<Aborted>> {
        let _lock = log.lock().await;
        self.check_running(log)?;
        // It may have gone with its segment, or been mended by another reader.
        let index = log.state().abort_files.iter().position(|file| file.base == base);
        let Some(index) = index else { return Ok(Vec::new()) };
        let old = log.state().abort_files[index];
        if let Some(entries) = self.read_abort_file(log, old).await? {
            return Ok(entries);
        }
        tracing::warn!(partition = %log, %base, "rebuilding a segment's index of aborted transactions");
        let mut entries = Vec::new();
        let note = |aborted: Aborted| entries.extend((aborted.marker >= base).then_some(aborted));
        self.scan_transactions(log, old.first..old.last + 1, note).await?;
        let empty = AbortFile { first: old.first, last: old.last, ..AbortFile::empty(base) };
        let new = self.extend_abort_file(log, empty, &entries).await;
        let new = new.inspect_err(|error| self.settle(log, error))?;
        self.update(log, |state| state.abort_files[index] = new);
        Ok(entries)
    }

    /// Follows the transactions of some written batches, and gives those that are left open. The
    /// caller holds the log's lock.
    pub(super) async fn scan_transactions(
        &self,
        log: &Log,
        offsets: Range<Offset>,
        mut on_aborted: impl FnMut(Aborted),
    ) -> Result<Vec<Open>> {
        let (mut transactions, mut pacer) = (Transactions::default(), Pacer::new(&*self.runtime));
        for segment in self.segments_within(log, offsets.start, offsets.end) {
            let mut walk = self.walk(log, segment).await?;
            // Whole batches, because only a batch's checksum vouches for its producer.
            while walk.header().await?.is_some_and(|next| next.base_offset < offsets.end) {
                let batch = walk.verified_batch(log).await?.ok_or(Error::OutOfRange)?;
                transactions.observe(&batch.header, batch.marker());
                transactions.settle(offsets.end);
                transactions.aborted.drain(..).for_each(&mut on_aborted);
                pacer.breathe().await;
            }
        }
        Ok(transactions.open)
    }
}

impl AbortFile {
    fn empty(base: Offset) -> Self {
        Self { base, entries: 0, crc: Some(0), first: Offset(i64::MAX), last: base }
    }

    fn bytes(&self) -> u64 {
        u64::from(self.entries) * ENTRY_BYTES as u64
    }
}

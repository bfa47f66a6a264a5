//! Reads a log's newest batches, from memory or from the journal.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;

use super::request::{COPY_MAX_BYTES, Read, ReadLimit};
use crate::io::{Chunk, buffer};
use crate::record::{BatchHeader, Offset};
use crate::storage::cache::TailCache;
use crate::storage::dir::LogDir;
use crate::storage::error::{Damage, Result};
use crate::storage::format::address::{Address, Extent};
use crate::storage::journal::JournalReader;
use crate::storage::local::LocalLog;
use crate::storage::recorder::LogJournal;

/// Serves the batches that a log still has extents for.
pub struct RecentReader {
    dir: Rc<LogDir>,
    journal: Rc<LogJournal>,
    journal_reader: JournalReader,
    cache: Rc<RefCell<TailCache>>,
}

impl RecentReader {
    /// For the logs of one store.
    pub fn new(dir: &Rc<LogDir>, journal: &Rc<LogJournal>, cache: &Rc<RefCell<TailCache>>) -> Self {
        Self {
            journal_reader: JournalReader::new(dir),
            dir: dir.clone(),
            journal: journal.clone(),
            cache: cache.clone(),
        }
    }

    /// Shared slices of the buffers that were written, unless the first batch has left them.
    pub fn read_memory(&self, log: &LocalLog, offset: Offset, limit: ReadLimit) -> Option<Read> {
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
        self.dir.stats().memory_reads += 1;
        Some(read)
    }

    fn take_from_memory(
        &self,
        log: &LocalLog,
        extent: &Extent,
        from_end: usize,
        read: &mut Read,
    ) -> Option<()> {
        let (address, len) = (extent.address, extent.len as usize);
        if address == Address::STAGED {
            let batch = log.route().staged_from_end(from_end)?;
            read.push(Chunk::Memory(Bytes::copy_from_slice(&batch.header.to_bytes())));
            read.push(Chunk::Memory(batch.body));
            return Some(());
        }
        let unsealed = || self.journal.uncommitted(address, len);
        let bytes = self.cache.borrow().get(address, len).or_else(unsealed)?;
        read.push(Chunk::Memory(buffer::hand_out(bytes)));
        Some(())
    }

    /// Checked copies of batches that are in no segment. `None` means that they are in one by now.
    pub async fn read_journal(
        &self,
        log: &LocalLog,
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
            allowed && extent.base_offset < end && extent.address < self.journal.durable()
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
        let (loaded, outcome) = self.journal_reader.read(extents.clone()).await;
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
                    (self.dir.layout().journal_file(address.file()), address.position());
                return Err(
                    Damage::new(file, position as u64, "a batch has the wrong epoch").into()
                );
            }
            read.push(Chunk::Memory(buffer::hand_out(bytes)));
        }
        self.dir.stats().journal_reads += 1;
        Ok(Some(read))
    }
}

//! Writes batches to their segments, for both routes. Every method here needs the log's lock.
//!
//! Batches are not aligned, so each write starts with the partial block at the end of the file.
//! That block is rewritten with the same prefix, which no torn write can harm.

use std::path::PathBuf;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};

use crate::io::{File, Mode, buffer};
use crate::record::{BatchHeader, Offset};
use crate::storage::Store;
use crate::storage::address::Address;
use crate::storage::cache::Spans;
use crate::storage::error::{Damage, Doing, Result};
use crate::storage::files::Open;
use crate::storage::layout::Part;
use crate::storage::log::{Extent, Log, Segment};

const WRITE_BYTES: usize = 4 << 20;
const PREALLOCATION_BYTES: u64 = 32 << 20;

/// A write that has completed and is not yet in the log's state.
pub struct Write {
    pub file: Rc<dyn File>,
    pub base: Offset,
    pub buffer: Bytes,
    /// How many bytes at the front of the buffer were in the file already.
    lead: usize,
    /// How many batches follow them.
    pub count: usize,
    /// Where the cache keeps the buffer, if it does.
    pub address: Option<Address>,
}

impl Store {
    /// The oldest unwritten batches below `end` that make one write, and their segment's index.
    fn plan_write(&self, log: &Log, end: Offset) -> (usize, Vec<Extent>) {
        let state = log.state();
        let index = state.segment_of(state.written_end());
        let end = end.min(state.segment_end(index));
        let (mut bytes, limit) = (0, WRITE_BYTES.min(self.limits.write_buffer_bytes));
        let extents = state.unwritten_extents().take_while(|extent| {
            let first = bytes == 0;
            bytes += extent.len as usize;
            extent.base_offset < end && (first || bytes <= limit)
        });
        (index, extents.copied().collect())
    }

    /// Writes some of the unwritten batches below `end`, at least one. It is not durable on
    /// return. Batches that memory has dropped are taken from `loaded`, or else read back.
    pub(in crate::storage) async fn write_segment(
        &self,
        log: &Log,
        end: Offset,
        loaded: &Spans,
    ) -> Result<Write> {
        let (index, extents) = self.plan_write(log, end);
        let segment = log.state().segments[index];
        let (block, at) = (self.disk.block_size(), || self.path(log, segment.base, Part::Log));
        let file = match segment.written {
            0 => self.start_segment(log, index).await?,
            _ => self.open_written(log, &segment, Mode::Direct).await?,
        };
        let lead = self.last_block(log, &segment, &*file).await?;
        let len = lead.len() + extents.iter().map(|extent| extent.len as usize).sum::<usize>();
        let mut buffer = buffer::aligned(len.next_multiple_of(block));
        buffer.extend_from_slice(&lead);
        self.gather(log, &extents, loaded, &mut buffer).await?;
        buffer::pad(&mut buffer, block);

        let (buffer, position) = (buffer.freeze(), u64::from(segment.written) - lead.len() as u64);
        self.preallocate(log, &*file, position + buffer.len() as u64).await;
        log.live.borrow_mut().open_ended = true;
        file.write(position, buffer.clone()).await.doing("write", at)?;
        self.stats.borrow_mut().segment_bytes += buffer.len() as u64;
        let (base, lead, count) = (segment.base, lead.len(), extents.len());
        Ok(Write { file, base, buffer, lead, count, address: None })
    }

    async fn gather(
        &self,
        log: &Log,
        extents: &[Extent],
        loaded: &Spans,
        out: &mut BytesMut,
    ) -> Result<()> {
        let journalled = extents.partition_point(|extent| extent.address != Address::STAGED);
        let mut reread = Spans::default();
        for (index, extent) in extents[..journalled].iter().enumerate() {
            let (address, len) = (extent.address, extent.len as usize);
            let cached = self.cache.borrow_mut().get_to_drain(address, len);
            let mut bytes =
                cached.or_else(|| loaded.get(address, len)).or_else(|| reread.get(address, len));
            if bytes.is_none() {
                let rest = extents[index..journalled].iter();
                let evicted = rest.take_while(|extent| !self.cache.borrow().holds(extent.address));
                let outcome;
                (reread, outcome) = self.read_back(evicted.copied().collect()).await;
                outcome?;
                bytes = reread.get(address, len);
            }
            out.extend_from_slice(&bytes.expect("a durable batch is in memory or was just read"));
        }
        if let Some(direct) = &log.live.borrow().direct {
            let staged = direct.staged.iter().take(extents.len() - journalled);
            staged.for_each(|(batch, _)| batch.write_to(out));
        }
        Ok(())
    }

    /// Enters a write in the log's state, so that reads may use the file.
    pub(in crate::storage) fn finish_write(&self, log: &Log, write: Write) {
        let mut live = log.live.borrow_mut();
        let (interval, mut at) = (live.config.index_interval_bytes, write.lead);
        self.update(log, |state| {
            let first = state.first_unwritten();
            let start = state.segments[state.segment_of(write.base)].written as usize - write.lead;
            for extent in state.extents.range_mut(first..first + write.count) {
                let header = BatchHeader::parse(&write.buffer[at..]).expect("it was parsed before");
                assert_eq!(header.base_offset, extent.base_offset, "{log} gathered a wrong batch");
                live.indexer.observe(write.base, (start + at) as u32, &header, interval);
                if let Some(address) = write.address {
                    extent.address = address + at;
                }
                at += extent.len as usize;
            }
            state.mark_written(write.count);
            self.trim_cache();
            let cache = self.cache.borrow();
            state.trim_extents(|extent| !cache.holds(extent.address));
        });
        let partial = &write.buffer[at - at % self.disk.block_size()..at];
        live.tail_block = None;
        let permit = self.tail_blocks.take_up_to(partial.len());
        if permit.amount() == partial.len() || live.direct.is_some() {
            live.tail_block = Some((Bytes::copy_from_slice(partial), permit));
        }
        live.unsynced = true;
    }

    /// Opens a segment's file, and checks that it holds what was written to it.
    pub(in crate::storage) async fn open_written(
        &self,
        log: &Log,
        segment: &Segment,
        mode: Mode,
    ) -> Result<Rc<dyn File>> {
        let at = || self.path(log, segment.base, Part::Log);
        let file =
            match self.open_segment(log, (segment.base, Part::Log), mode, Open::Existing).await {
                Err(error) if error.is_not_found() => Err(Damage::new(at(), 0, "it is missing"))?,
                file => file?,
            };
        let (size, written) = (file.size().await.doing("measure", at)?, segment.written);
        if size < written.min(segment.damaged_from.unwrap_or(u32::MAX)).into() {
            let cause = format!("it has been cut short of the {written} bytes written to it");
            return Err(Damage::new(at(), size, cause).into());
        }
        Ok(file)
    }

    async fn last_block(&self, log: &Log, segment: &Segment, file: &dyn File) -> Result<Bytes> {
        let (block, written) = (self.disk.block_size(), segment.written as usize);
        let len = written % block;
        match &log.live.borrow().tail_block {
            _ if len == 0 => return Ok(Bytes::new()),
            Some((kept, _)) => return Ok(kept.clone()),
            None => {}
        }
        let at = || self.path(log, segment.base, Part::Log);
        let bytes = file.read((written - len) as u64, block).await.doing("read", at)?;
        match bytes.len() >= len {
            true => Ok(bytes.slice(..len)),
            false => Err(Damage::new(at(), written as u64, "it has been cut short").into()),
        }
    }

    /// Closes the segment before the one at `index`, durably, and makes that one's file.
    async fn start_segment(&self, log: &Log, index: usize) -> Result<Rc<dyn File>> {
        let base = log.state().segments[index].base;
        let previous = index.checked_sub(1).map(|index| log.state().segments[index]);
        match previous {
            Some(previous) if previous.damaged_from.is_some() => {}
            Some(previous) => {
                let file = self.close_segment(log, &previous).await?;
                self.sync_file(log, previous.base, &*file).await?;
            }
            None => {
                let directory = self.directory(log);
                self.disk.create_dir(&directory).await.doing("create", || directory)?;
            }
        }
        log.live.borrow_mut().leave_file();
        log.live.borrow_mut().names_synced = false;
        self.open_segment(log, (base, Part::Log), Mode::Direct, Open::OrCreate).await
    }

    /// Trims a fully written segment to its length and completes its indexes, as Kafka's tools
    /// expect. Neither is durable on return, and nothing depends on that.
    pub(in crate::storage) async fn close_segment(
        &self,
        log: &Log,
        segment: &Segment,
    ) -> Result<Rc<dyn File>> {
        let file = self.open_written(log, segment, Mode::Direct).await?;
        let at = || self.path(log, segment.base, Part::Log);
        file.set_size(segment.written.into()).await.doing("trim", at)?;
        log.live.borrow_mut().indexer.close(segment);
        self.flush_index(log, segment.base).await;
        let mut live = log.live.borrow_mut();
        (live.open_ended, live.allocated) = (false, 0);
        Ok(file)
    }

    /// A write within allocated space needs no kernel worker, and its sync is cheaper.
    async fn preallocate(&self, log: &Log, file: &dyn File, end: u64) {
        let (allocated, segment_bytes) = {
            let live = log.live.borrow();
            if live.direct.is_none() || end <= live.allocated {
                return;
            }
            (live.allocated, live.config.segment_bytes)
        };
        let ahead = PREALLOCATION_BYTES.min(end * 2).min(self.spare_bytes() / 256);
        let target = (end + ahead).min(segment_bytes).max(end);
        let from = allocated.max(end.saturating_sub(2 * WRITE_BYTES as u64));
        // If there is no space, the write itself will say so.
        if file.allocate(from, target - from).await.is_ok() {
            log.live.borrow_mut().allocated = target;
        }
    }

    /// The segment that the latest write went to.
    pub(in crate::storage) fn newest_written(&self, log: &Log) -> Option<Segment> {
        log.state().segments.iter().rfind(|segment| segment.written > 0).copied()
    }

    pub(in crate::storage) async fn release_preallocation(&self, log: &Log) -> Result<()> {
        let allocated = std::mem::take(&mut log.live.borrow_mut().allocated);
        let Some(segment) = self.newest_written(log).filter(|_| allocated > 0) else {
            return Ok(());
        };
        let file = self.open_written(log, &segment, Mode::Direct).await?;
        let at = || self.path(log, segment.base, Part::Log);
        file.set_size(segment.written.into()).await.doing("trim", at)
    }

    pub(in crate::storage) async fn sync_file(
        &self,
        log: &Log,
        base: Offset,
        file: &dyn File,
    ) -> Result<()> {
        self.stats.borrow_mut().syncs += 1;
        file.sync().await.doing("sync", || self.path(log, base, Part::Log))
    }

    pub(in crate::storage) async fn sync_directory(&self, directory: PathBuf) -> Result<()> {
        self.stats.borrow_mut().syncs += 1;
        match self.disk.sync_dir(&directory).await {
            Err(error) if crate::io::system::out_of_descriptors(&error) => {
                Err(error).doing("open", || directory)
            }
            result => result.doing("sync", || directory),
        }
    }

    /// Makes the names of the log's directory and files durable.
    pub(in crate::storage) async fn sync_names(&self, log: &Log) -> Result<()> {
        if !log.live.borrow().names_synced {
            self.sync_directory(self.directory(log)).await?;
            self.sync_directory(self.layout.segments()).await?;
            log.live.borrow_mut().names_synced = true;
        }
        Ok(())
    }

    /// Makes all that has been written to the log's files durable.
    pub(in crate::storage) async fn sync_log(&self, log: &Log) -> Result<()> {
        let Some(segment) = self.newest_written(log) else { return Ok(()) };
        if !log.live.borrow().unsynced {
            return self.sync_names(log).await;
        }
        // What is left of a file that has been cut short is synced before that is reported.
        let file = self.open_written(log, &Segment { written: 0, ..segment }, Mode::Direct).await?;
        self.sync_file(log, segment.base, &*file).await?;
        self.sync_names(log).await?;
        log.live.borrow_mut().unsynced = false;
        self.open_written(log, &segment, Mode::Direct).await.map(drop)
    }
}

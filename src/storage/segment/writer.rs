//! Writes batches to their segments, for both routes.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};

use super::files::SegmentFiles;
use super::index::{DIRECT_GAP_BYTES, GAP_BYTES, IndexWriter};
use super::indexer::Indexer;
use super::txn_index::TxnIndexWriter;
use super::write::SegmentWrite;
use crate::io::sync::{Budget, Permit};
use crate::io::{File, Mode, buffer};
use crate::record::{BatchHeader, Offset};
use crate::storage::commit::Commit;
use crate::storage::dir::{LogDir, Open, Share, SpaceAccount};
use crate::storage::error::{Action, Damage, Doing, Result};
use crate::storage::format::address::{Address, Extent};
use crate::storage::format::layout::Part;
use crate::storage::log::{Log, Segment};

const WRITE_BYTES: usize = 4 << 20;
const PREALLOCATION_BYTES: u64 = 32 << 20;

/// What all the segment writers of one store draw on.
pub struct WriterResources {
    dir: Rc<LogDir>,
    space: Rc<SpaceAccount>,
    tail_blocks: Rc<Budget>,
}

impl WriterResources {
    /// With the memory for last blocks that the store's limits give.
    pub fn new(dir: &Rc<LogDir>, space: &Rc<SpaceAccount>) -> Rc<Self> {
        Rc::new(Self {
            tail_blocks: Budget::new(dir.limits().tail_block_bytes),
            dir: dir.clone(),
            space: space.clone(),
        })
    }

    /// The memory that copies of last blocks take.
    pub fn memory(&self) -> Share {
        Share::of("tail_blocks", &self.tail_blocks)
    }

    /// The files of one of the store's logs.
    pub(super) fn files<'a>(&'a self, log: &'a Log) -> SegmentFiles<'a> {
        SegmentFiles::new(&self.dir, log)
    }
}

/// What is known of the file that a log is writing to.
#[derive(Default)]
pub(super) struct ActiveFile {
    /// The partial block at its end, kept for as long as the log stays busy.
    tail_block: Option<(Bytes, Permit)>,
    allocated_bytes: u64,
    is_unsynced: bool,
    /// Whether the names of the log's directory and files are known to be durable.
    are_names_synced: bool,
    /// Whether it needs trimming and indexing at a clean stop.
    is_open_ended: bool,
}

impl ActiveFile {
    /// Whether it has been written since it was last synced.
    pub(super) fn is_unsynced(&self) -> bool {
        self.is_unsynced
    }

    /// Says whether it needs a sync.
    pub(super) fn set_unsynced(&mut self, is_unsynced: bool) {
        self.is_unsynced = is_unsynced;
    }

    /// Frees the copy of its last block.
    pub(super) fn drop_tail_block(&mut self) {
        self.tail_block = None;
    }
}

/// How soon the log will write again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    /// In a later round, so little is kept in memory for it.
    Flush,
    /// At once, so space is allocated ahead, and the last block and index entries stay in memory.
    Direct,
}

/// The sole right to change one log's files, until it is dropped.
pub struct SegmentWriter<'a> {
    resources: &'a WriterResources,
    log: &'a Log,
    active: &'a RefCell<ActiveFile>,
    indexer: &'a RefCell<Indexer>,
    turn: Permit,
}

impl<'a> SegmentWriter<'a> {
    /// For the log's lock to give out.
    pub(super) fn new(
        resources: &'a WriterResources,
        log: &'a Log,
        (active, indexer): (&'a RefCell<ActiveFile>, &'a RefCell<Indexer>),
        turn: Permit,
    ) -> Self {
        Self { resources, log, active, indexer, turn }
    }

    fn files(&self) -> SegmentFiles<'_> {
        self.resources.files(self.log)
    }

    fn dir(&self) -> &LogDir {
        &self.resources.dir
    }

    /// Whether another task is waiting for the lock.
    pub fn is_wanted(&self) -> bool {
        self.turn.is_awaited()
    }

    /// Writes the offset and time indexes, for as long as the lock is held.
    pub fn indexes(&self) -> IndexWriter<'_> {
        IndexWriter::new(self.files())
    }

    /// Writes the indexes of aborted transactions, for as long as the lock is held.
    pub fn txn_indexes(&self) -> TxnIndexWriter<'_> {
        TxnIndexWriter::new(self.files())
    }

    /// Gathers the oldest unwritten batches below `end` for one write: at least one, and at most
    /// `max_bytes`. `gather` adds their bytes to the buffer.
    pub async fn prepare(
        &self,
        (end, max_bytes): (Offset, usize),
        mode: WriteMode,
        gather: impl AsyncFnOnce(&[Extent], &mut BytesMut) -> Result<()>,
    ) -> Result<SegmentWrite> {
        let index = self.log.state().segment_of(self.log.state().written_end());
        let (extents, segment) =
            (self.plan(index, 0, end, max_bytes), self.log.state().segments[index]);
        let file = match segment.written {
            0 => self.roll(index).await?,
            _ => self.files().open_written(&segment, Mode::Direct).await?,
        };
        let mut buffer = self.begin_buffer(&self.last_block(&segment, &*file).await?, &extents);
        gather(&extents, &mut buffer).await?;
        let write = self.seal((file, segment.base, segment.written.into()), buffer, &extents);
        if mode == WriteMode::Direct {
            self.preallocate(&*write.file, write.position + write.buffer.len() as u64).await;
        }
        Ok(write)
    }

    /// Likewise for the batches behind those of `previous` and the writes before it, which are
    /// `skipped` in all. `gather` is told how many it is to add. `None` if they start a segment, or
    /// need more space: where allocating means setting the length, it could cut off a write in flight.
    pub fn prepare_after(
        &self,
        (previous, skipped): (&SegmentWrite, usize),
        end: Offset,
        gather: impl FnOnce(usize, &mut BytesMut),
    ) -> Option<SegmentWrite> {
        let index = self.log.state().segment_of(previous.base);
        let extents =
            Some(self.plan(index, skipped, end, usize::MAX)).filter(|it| !it.is_empty())?;
        let written = previous.position + previous.added.end as u64;
        let reach = written + extents.iter().map(|extent| u64::from(extent.len)).sum::<u64>();
        if reach.next_multiple_of(self.block_bytes() as u64) > self.active.borrow().allocated_bytes
        {
            return None;
        }
        let mut buffer = self.begin_buffer(previous.last_block(self.block_bytes()), &extents);
        gather(extents.len(), &mut buffer);
        Some(self.seal((previous.file.clone(), previous.base, written), buffer, &extents))
    }

    fn block_bytes(&self) -> usize {
        self.dir().disk().block_size()
    }

    /// The unwritten batches of the segment at `index` that make one write, but for the oldest `skipped`.
    fn plan(&self, index: usize, skipped: usize, end: Offset, max_bytes: usize) -> Vec<Extent> {
        let (state, mut bytes) = (self.log.state(), 0);
        let end = end.min(state.segment_end(index));
        let limit = max_bytes.min(WRITE_BYTES).min(self.dir().limits().write_buffer_bytes);
        let extents = state.unwritten_extents().skip(skipped).take_while(|extent| {
            let first = bytes == 0;
            bytes += extent.len as usize;
            extent.base_offset < end && (first || bytes <= limit)
        });
        extents.copied().collect()
    }

    fn begin_buffer(&self, lead: &[u8], extents: &[Extent]) -> BytesMut {
        let len = lead.len() + extents.iter().map(|extent| extent.len as usize).sum::<usize>();
        let mut buffer = buffer::aligned(len.next_multiple_of(self.block_bytes()));
        buffer.extend_from_slice(lead);
        buffer
    }

    /// `written` is where in the file the first of `extents` goes.
    fn seal(
        &self,
        (file, base, written): (Rc<dyn File>, Offset, u64),
        mut buffer: BytesMut,
        extents: &[Extent],
    ) -> SegmentWrite {
        let lead = written as usize % self.block_bytes();
        let added = lead..lead + extents.iter().map(|extent| extent.len as usize).sum::<usize>();
        assert_eq!(
            buffer.len(),
            added.end,
            "{} has gathered other batches than it planned",
            self.log
        );
        buffer::pad(&mut buffer, self.block_bytes());
        SegmentWrite {
            position: written - lead as u64,
            buffer: buffer.freeze(),
            batches: extents.len(),
            end: extents[extents.len() - 1].next_offset(),
            ended: Commit::default(),
            file,
            base,
            added,
        }
    }

    /// Makes a write, which `previous` may still be in flight before. It is not durable on return,
    /// nor entered in the log's state.
    pub fn write<'s>(
        &'s self,
        write: &SegmentWrite,
        previous: Option<&SegmentWrite>,
    ) -> impl Future<Output = Result<()>> + use<'s, 'a> {
        let (write, previous) = (write.clone(), previous.map(|previous| previous.ended.clone()));
        async move {
            self.active.borrow_mut().is_open_ended = true;
            let at = || self.files().path(write.base, Part::Log);
            write.perform(self.block_bytes(), previous).await.doing(Action::Write, at)?;
            self.dir().stats().segment_bytes += write.buffer.len() as u64;
            Ok(())
        }
    }

    async fn last_block(&self, segment: &Segment, file: &dyn File) -> Result<Bytes> {
        let (block, written) = (self.dir().disk().block_size(), segment.written as usize);
        let len = written % block;
        match &self.active.borrow().tail_block {
            _ if len == 0 => return Ok(Bytes::new()),
            Some((kept, _)) => return Ok(kept.clone()),
            None => {}
        }
        let at = || self.files().path(segment.base, Part::Log);
        let bytes = file.read((written - len) as u64, block).await.doing(Action::Read, at)?;
        match bytes.len() >= len {
            true => Ok(bytes.slice(..len)),
            false => Err(Damage::new(at(), written as u64, "it has been cut short").into()),
        }
    }

    /// Closes the segment before the one at `index`, durably, and makes that one's file.
    async fn roll(&self, index: usize) -> Result<Rc<dyn File>> {
        let base = self.log.state().segments[index].base;
        let previous = index.checked_sub(1).map(|index| self.log.state().segments[index]);
        match previous {
            Some(previous) if previous.damaged_from.is_some() => {}
            Some(previous) => {
                let file = self.close(&previous).await?;
                self.sync_file(previous.base, &*file).await?;
            }
            None => {
                let directory = self.files().directory();
                self.dir()
                    .disk()
                    .create_dir(&directory)
                    .await
                    .doing(Action::Create, || directory)?;
            }
        }
        self.leave_file(None);
        self.active.borrow_mut().are_names_synced = false;
        self.files().open((base, Part::Log), Mode::Direct, Open::OrCreate).await
    }

    /// A write within allocated space needs no kernel worker, and its sync is cheaper.
    async fn preallocate(&self, file: &dyn File, end: u64) {
        let allocated = self.active.borrow().allocated_bytes;
        if end <= allocated {
            return;
        }
        let affordable = self.resources.space.background_bytes() / 256;
        let ahead = PREALLOCATION_BYTES.min(end * 2).min(affordable);
        let target = (end + ahead).min(self.log.config().segment_bytes).max(end);
        let from = allocated.max(end.saturating_sub(2 * WRITE_BYTES as u64));
        // If there is no space, the write itself will say so.
        if file.allocate(from, target - from).await.is_ok() {
            self.active.borrow_mut().allocated_bytes = target;
        }
    }

    /// A write that has completed, all before it, and the file's name are durable on return.
    pub fn sync_through<'s>(
        &'s self,
        write: &SegmentWrite,
    ) -> impl Future<Output = Result<()>> + use<'s, 'a> {
        let (base, file) = (write.base, write.file.clone());
        async move {
            self.sync_file(base, &*file).await?;
            self.sync_names().await
        }
    }

    /// Enters the oldest write in the log's state, so that reads may use the file. `synced_at` is for
    /// one that has been synced: the address at which the tail cache keeps its buffer.
    pub fn finish(&self, write: &SegmentWrite, mode: WriteMode, synced_at: Option<Address>) {
        let (base, buffer, batches, lead) =
            (write.base, &write.buffer, write.batches, write.added.start);
        let (log, mut indexer, mut at) = (self.log, self.indexer.borrow_mut(), lead);
        let interval = log.config().index_interval_bytes;
        log.update(|state| {
            let first = state.first_unwritten();
            let start = state.segments[state.segment_of(base)].written as usize - lead;
            assert_eq!(start as u64, write.position, "{log} has finished its writes out of order");
            for extent in state.extents.range_mut(first..first + batches) {
                let header = BatchHeader::parse(&buffer[at..]).expect("it was parsed before");
                assert_eq!(header.base_offset, extent.base_offset, "{log} gathered a wrong batch");
                indexer.observe(base, (start + at) as u32, &header, interval);
                if let Some(address) = synced_at {
                    extent.address = address + at;
                }
                at += extent.len as usize;
            }
            state.mark_written(batches);
        });
        let partial = write.last_block(self.block_bytes());
        let mut active = self.active.borrow_mut();
        active.tail_block = None;
        let permit = self.resources.tail_blocks.take_up_to(partial.len());
        if permit.amount() == partial.len() || mode == WriteMode::Direct {
            active.tail_block = Some((Bytes::copy_from_slice(partial), permit));
        }
        active.is_unsynced = synced_at.is_none();
    }

    /// Writes the index entries that have built up, if they are worth a write.
    pub async fn update_indexes(&self, mode: WriteMode) {
        self.txn_indexes().write_due(false).await;
        let Some(segment) = self.log.state().newest_written() else { return };
        let gap = if mode == WriteMode::Direct { DIRECT_GAP_BYTES } else { GAP_BYTES };
        if self.indexer.borrow().unflushed_bytes() >= gap {
            self.write_index_entries(segment.base).await;
        } else if mode == WriteMode::Flush {
            self.indexer.borrow_mut().discard();
        }
    }

    async fn write_index_entries(&self, base: Offset) {
        let entries = self.indexer.borrow_mut().take();
        self.indexes().extend(base, entries).await;
    }

    /// Forgets what was known of the file that the log was writing to. It goes on with `next`, if
    /// that has batches already.
    pub fn leave_file(&self, next: Option<&Segment>) {
        self.indexer.replace(Indexer::resume(next));
        let mut active = self.active.borrow_mut();
        (active.tail_block, active.allocated_bytes) = (None, 0);
    }

    /// Whether the newest file has been written since it was last closed.
    pub fn is_open_ended(&self) -> bool {
        self.active.borrow().is_open_ended
    }

    /// Trims a fully written segment to its length and completes its indexes, as Kafka's tools
    /// expect. Neither is durable on return, and nothing depends on that.
    pub async fn close(&self, segment: &Segment) -> Result<Rc<dyn File>> {
        let file = self.trim(segment).await?;
        self.indexer.borrow_mut().close(segment);
        self.write_index_entries(segment.base).await;
        let mut active = self.active.borrow_mut();
        (active.is_open_ended, active.allocated_bytes) = (false, 0);
        Ok(file)
    }

    async fn trim(&self, segment: &Segment) -> Result<Rc<dyn File>> {
        let file = self.files().open_written(segment, Mode::Direct).await?;
        let at = || self.files().path(segment.base, Part::Log);
        file.set_size(segment.written.into()).await.doing(Action::Trim, at)?;
        Ok(file)
    }

    /// Cuts from the newest file whatever is past its written length, durably.
    pub async fn cut_tail(&self) -> Result<()> {
        let Some(segment) = self.log.state().newest_written() else { return Ok(()) };
        self.sync_file(segment.base, &*self.trim(&segment).await?).await
    }

    /// Gives back the space that was allocated ahead. That is not durable on return.
    pub async fn release_preallocation(&self) -> Result<()> {
        let allocated = std::mem::take(&mut self.active.borrow_mut().allocated_bytes);
        let newest = self.log.state().newest_written().filter(|_| allocated > 0);
        let Some(segment) = newest else { return Ok(()) };
        self.trim(&segment).await.map(drop)
    }

    async fn sync_file(&self, base: Offset, file: &dyn File) -> Result<()> {
        self.dir().stats().syncs += 1;
        file.sync().await.doing(Action::Sync, || self.files().path(base, Part::Log))
    }

    async fn sync_names(&self) -> Result<()> {
        if !self.active.borrow().are_names_synced {
            self.dir().sync_directory(self.files().directory()).await?;
            self.dir().sync_directory(self.dir().layout().segments()).await?;
            self.active.borrow_mut().are_names_synced = true;
        }
        Ok(())
    }

    /// For a caller that has made a file in the log's directory. The names of the directory and of
    /// all its files are durable on return.
    pub async fn sync_new_names(&self) -> Result<()> {
        self.active.borrow_mut().are_names_synced = false;
        self.sync_names().await
    }

    /// All that has been written to the log's files is durable on return.
    pub async fn sync(&self) -> Result<()> {
        let Some(segment) = self.log.state().newest_written() else { return Ok(()) };
        if !self.active.borrow().is_unsynced {
            return self.sync_names().await;
        }
        // What is left of a file that has been cut short is synced before that is reported.
        let file =
            self.files().open_written(&Segment { written: 0, ..segment }, Mode::Direct).await?;
        self.sync_file(segment.base, &*file).await?;
        self.sync_names().await?;
        self.active.borrow_mut().is_unsynced = false;
        self.files().open_written(&segment, Mode::Direct).await.map(drop)
    }
}

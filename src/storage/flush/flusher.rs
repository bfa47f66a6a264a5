//! Brings logs' unwritten batches to their segment writers, from wherever the batches are.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::BytesMut;
use futures_util::future::join_all;

use super::backlog::Backlog;
use super::policy::READ_AHEAD_BYTES;
use crate::io::sync::Budget;
use crate::record::Offset;
use crate::storage::cache::{Spans, TailCache};
use crate::storage::dir::{LogDir, Share, SpaceAccount};
use crate::storage::error::{Error, Result};
use crate::storage::format::address::{Address, Extent};
use crate::storage::journal::JournalReader;
use crate::storage::local::{LocalLog, LogTable};
use crate::storage::recorder::LogJournal;
use crate::storage::segment::{SegmentWrite, SegmentWriter};

/// Whether a flush gives way to commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Each write waits for the drive's background budget.
    Gentle,
    /// Something is waiting for it, or soon will be.
    Hurried,
}

/// Writes batches to their segments. It syncs nothing: the journal has them until a checkpoint does.
pub struct Flusher {
    dir: Rc<LogDir>,
    journal: Rc<LogJournal>,
    reader: JournalReader,
    cache: Rc<RefCell<TailCache>>,
    logs: Rc<LogTable>,
    space: Rc<SpaceAccount>,
    backlog: Rc<Backlog>,
    write_buffers: Rc<Budget>,
}

impl Flusher {
    /// With the memory for buffers that the directory's limits give.
    pub fn new(
        dir: &Rc<LogDir>,
        space: &Rc<SpaceAccount>,
        journal: &Rc<LogJournal>,
        cache: &Rc<RefCell<TailCache>>,
        logs: &Rc<LogTable>,
        backlog: &Rc<Backlog>,
    ) -> Rc<Self> {
        let write_buffers = Budget::new(dir.limits().write_buffer_bytes);
        let reader = JournalReader::new(dir);
        Rc::new(Self {
            dir: dir.clone(),
            journal: journal.clone(),
            reader,
            cache: cache.clone(),
            logs: logs.clone(),
            space: space.clone(),
            backlog: backlog.clone(),
            write_buffers,
        })
    }

    /// The memory that its buffers take.
    pub fn memory(&self) -> Share {
        Share::of("write_buffers", &self.write_buffers)
    }

    /// Writes the logs' durable batches to their segments. It takes their locks. False means that
    /// one met a shortage, and has been listed for the next round.
    pub async fn flush(&self, logs: &[Rc<LocalLog>], urgency: Urgency) -> bool {
        let ahead = |log: &Rc<LocalLog>| log.state().unwritten_bytes.min(READ_AHEAD_BYTES) as usize;
        let _memory = self.write_buffers.reserve(2 * logs.iter().map(ahead).sum::<usize>()).await;
        let mut evicted = Vec::new();
        for log in logs.iter().filter(|log| log.check().is_ok()) {
            let (state, cache, mut bytes) = (log.state(), self.cache.borrow(), 0);
            evicted.extend(state.unwritten_extents().take_while(|extent| {
                bytes += u64::from(extent.len);
                let is_on_disk_alone =
                    extent.address < self.journal.durable() && !cache.holds(extent.address);
                is_on_disk_alone && bytes <= READ_AHEAD_BYTES
            }));
        }
        // Whatever is wrong with a batch comes up again when its own log needs it.
        let (loaded, _) = self.reader.read(evicted).await;
        let flushed = join_all(logs.iter().map(|log| self.flush_log(log, &loaded, urgency))).await;
        flushed.into_iter().all(|is_complete| is_complete)
    }

    async fn flush_log(&self, log: &Rc<LocalLog>, loaded: &Spans, urgency: Urgency) -> bool {
        let Err(error) = self.write_durable(log, loaded, urgency).await else { return true };
        log.on_write_error(&error);
        if error.is_shortage() {
            self.logs.mark_dirty(log);
            self.space.note_shortage(&error).await;
        }
        !error.is_shortage()
    }

    /// On return every batch that was appended before the call is durable, and in its segment. It
    /// takes the log's lock.
    pub async fn flush_to_end(&self, log: &Rc<LocalLog>) -> Result<()> {
        if let Some(commit) = log.last_commit().filter(|commit| !commit.is_finished()) {
            self.journal.sync().await?;
            commit.durable().await?;
        }
        match self.flush(std::slice::from_ref(log), Urgency::Hurried).await {
            true => log.check(),
            false => Err(Error::Full),
        }
    }

    /// Writes all of the log's durable batches, for a caller that has its writer.
    pub async fn flush_locked(&self, log: &LocalLog, writer: &SegmentWriter<'_>) -> Result<()> {
        while log.state().written_end() < log.durable_end() {
            self.write_next(log, writer, (log.durable_end(), usize::MAX), &Spans::default())
                .await?;
        }
        Ok(())
    }

    /// A gentle flush takes the lock for each write, so that it never holds it while it waits.
    async fn write_durable(&self, log: &LocalLog, loaded: &Spans, urgency: Urgency) -> Result<()> {
        let (wanted, mut held) = (log.durable_end(), None);
        // A cut may lower it.
        let end = || wanted.min(log.durable_end());
        while log.state().written_end() < end() {
            let mut admitted = None;
            if urgency == Urgency::Gentle {
                let bytes = log.state().unwritten_bytes as usize;
                held = None;
                admitted = Some(self.dir.background().admit_up_to(bytes).await);
            }
            let max_bytes = admitted.as_ref().map_or(usize::MAX, |it| it.bytes());
            // Whoever has the lock may keep it for long, and readers would wait behind this turn.
            admitted.take_if(|_| log.writer_lock().is_held());
            let writer = match &mut held {
                Some(writer) => writer,
                none => none.insert(log.lock().await),
            };
            if log.state().written_end() < end() {
                self.write_next(log, writer, (end(), max_bytes), loaded).await?;
            }
        }
        Ok(())
    }

    async fn write_next(
        &self,
        log: &LocalLog,
        writer: &SegmentWriter<'_>,
        bounds: (Offset, usize),
        loaded: &Spans,
    ) -> Result<()> {
        log.check()?;
        let write = self.prepare(log, writer, bounds, loaded).await?;
        writer.write(&write, None).await?;
        writer.finish(&write, log.write_mode(), None);
        let is_small_part = write.end() < bounds.0 && bounds.1 != usize::MAX;
        drop(write);
        self.forget_written(log);
        // Or else each part would be too little to be worth its index entries.
        if !is_small_part {
            writer.update_indexes(log.write_mode()).await;
        }
        Ok(())
    }

    /// Gathers the oldest unwritten batches for one write, within an offset and a size. Those that
    /// memory has dropped are taken from `loaded`, or else read back from the journal.
    pub async fn prepare(
        &self,
        log: &LocalLog,
        writer: &SegmentWriter<'_>,
        bounds: (Offset, usize),
        loaded: &Spans,
    ) -> Result<SegmentWrite> {
        let gather = async |extents: &[Extent], out: &mut BytesMut| {
            let journalled = extents.partition_point(|extent| extent.address != Address::STAGED);
            self.gather(&extents[..journalled], loaded, out).await?;
            log.route().copy_staged(0..extents.len() - journalled, out);
            Ok(())
        };
        writer.prepare(bounds, log.write_mode(), gather).await
    }

    async fn gather(&self, extents: &[Extent], loaded: &Spans, out: &mut BytesMut) -> Result<()> {
        let mut reread = Spans::default();
        for (index, extent) in extents.iter().enumerate() {
            let (address, len) = (extent.address, extent.len as usize);
            let cached = self.cache.borrow_mut().get_to_flush(address, len);
            let mut bytes =
                cached.or_else(|| loaded.get(address, len)).or_else(|| reread.get(address, len));
            if bytes.is_none() {
                let rest = extents[index..].iter();
                let evicted = rest.take_while(|extent| !self.cache.borrow().holds(extent.address));
                let outcome;
                (reread, outcome) = self.reader.read(evicted.copied().collect()).await;
                outcome?;
                bytes = reread.get(address, len);
            }
            out.extend_from_slice(&bytes.expect("a durable batch is in memory or was just read"));
        }
        Ok(())
    }

    /// After a finished write: frees the memory, and the addresses, that only that write needed.
    pub fn forget_written(&self, log: &LocalLog) {
        self.backlog.trim_cache();
        let cache = self.cache.borrow();
        log.update(|state| state.trim_extents(|extent| !cache.holds(extent.address)));
    }
}

//! Moves a log's start, for DeleteRecords, and its end, for a replica that must follow its leader.

use std::rc::Rc;

use super::editor::{LogEditor, Tails};
use crate::io::Mode;
use crate::io::sync::Notify;
use crate::record::Offset;
use crate::storage::dir::LogDir;
use crate::storage::error::{Error, Result};
use crate::storage::flush::Flusher;
use crate::storage::local::LocalLog;
use crate::storage::log::{Change, Peak, Presence};
use crate::storage::producers::snapshot;
use crate::storage::recorder::Recorder;
use crate::storage::segment::SegmentWriter;

/// Drops batches from either end of a log. Each change is durable on return, and takes the log's lock.
pub struct Truncator {
    dir: Rc<LogDir>,
    recorder: Rc<Recorder>,
    flusher: Rc<Flusher>,
    editor: Rc<LogEditor>,
    resumed: Notify,
}

impl Truncator {
    /// For the logs of one store.
    pub(in crate::storage) fn new(
        dir: &Rc<LogDir>,
        recorder: &Rc<Recorder>,
        flusher: &Rc<Flusher>,
        editor: &Rc<LogEditor>,
    ) -> Rc<Self> {
        Rc::new(Self {
            dir: dir.clone(),
            recorder: recorder.clone(),
            flusher: flusher.clone(),
            editor: editor.clone(),
            resumed: Notify::default(),
        })
    }

    /// Moves the log's start up to `start`, at most the high watermark, and frees the segments
    /// that are wholly before it.
    pub async fn advance_start(&self, log: &Rc<LocalLog>, start: Offset) -> Result<()> {
        let writer = log.lock().await;
        log.check()?;
        if log.availability().presence() != Presence::Home {
            log.check_appendable()?;
        }
        if start > log.high_watermark() {
            return Err(Error::OutOfRange);
        }
        if start <= log.state().start {
            return Ok(());
        }
        self.editor.apply(log, &writer, Change::Start(start), Tails::Keep).await
    }

    /// Drops every batch that reaches `offset` or goes past it. Appends are refused meanwhile.
    pub async fn cut(&self, log: &Rc<LocalLog>, offset: Offset) -> Result<()> {
        self.with_appends_paused(log, async |writer| {
            if offset >= log.state().end {
                return Ok(());
            }
            self.flusher.flush_locked(log, writer).await?;
            let (end, size, peak) = self.find_cut(log, offset).await?;
            let remembered = log.state().transactions.open_at(end);
            let open = match remembered {
                Some(open) => open,
                None => writer.txn_indexes().scan(Offset(0)..end, drop).await?,
            };
            self.editor
                .apply(log, writer, Change::Cut { end, size, peak, open }, Tails::Cut)
                .await?;
            let last = log.state().segments.last().map(|last| last.base);
            writer.indexes().rebuild(last.unwrap_or_default()).await
        })
        .await
    }

    /// Where the log ends after a cut at `offset`, and the size and peak of its last segment then.
    async fn find_cut(&self, log: &LocalLog, offset: Offset) -> Result<(Offset, u32, Peak)> {
        let segment = log.state().segments.get(log.state().segment_of(offset)).copied();
        let (mut end, mut size, mut peak) = (offset, 0, Peak::NONE);
        if let Some(segment) = segment {
            let mut cursor = log.files().cursor(segment, Mode::Buffered).await?;
            let first_cut = cursor.find(&**self.dir.runtime(), |batch| {
                let is_cut = batch.last_offset() >= offset;
                if !is_cut {
                    peak.observe(batch);
                }
                is_cut
            });
            end = first_cut.await?.map_or(offset, |batch| batch.base_offset.min(offset));
            size = cursor.position();
            // Rot in its offset would have the cut take batches that must stay.
            cursor.verified_batch(log).await?;
            if size == 0 {
                end = end.min(segment.base);
            }
        }
        if size == 0
            && let Some(last) = log.state().segments.iter().rfind(|last| last.base < end)
        {
            (size, peak) = (last.size, last.peak);
        }
        Ok((end, size, peak))
    }

    /// Drops the whole log, which then goes on at `offset`. The metadata of `metadata_version` says
    /// that the topic exists.
    pub async fn restart_at(
        &self,
        log: &Rc<LocalLog>,
        offset: Offset,
        metadata_version: u64,
    ) -> Result<()> {
        self.restart_with(log, offset, &[], metadata_version).await
    }

    /// The same, and it then knows the `producers` of another replica's snapshot.
    pub async fn restart_with(
        &self,
        log: &Rc<LocalLog>,
        offset: Offset,
        producers: &[u8],
        metadata_version: u64,
    ) -> Result<()> {
        let change = match snapshot::decode(producers) {
            Some(producers) => Change::Resume(offset, Box::new(producers)),
            None => Change::Restart(offset),
        };
        self.with_appends_paused(log, async |writer| {
            self.recorder.ensure_created(log, metadata_version);
            self.editor.apply(log, writer, change, Tails::Cut).await
        })
        .await
    }

    /// Drops the whole log even if it is damaged, which it then no longer is.
    pub async fn discard(&self, log: &Rc<LocalLog>) -> Result<()> {
        let writer = self.pause(log).await;
        let discarded = async {
            self.recorder.journal().sync().await?;
            // Nothing runs between this and the entry that drops what was damaged, but if there can
            // be no such entry, the fence must stay.
            let damage = log.update(|state| state.damage.take());
            log.check_running().inspect_err(|_| log.update(|state| state.damage = damage))?;
            self.recorder.ensure_created(log, 0);
            self.editor.apply(log, &writer, Change::Restart(Offset(0)), Tails::Cut).await
        };
        let is_untouched = log.state().topic.is_empty() && log.state().damage.is_none();
        let result = if is_untouched { Ok(()) } else { discarded.await };
        self.resume(log);
        result
    }

    /// Locks the log, off the direct route. Appends are refused until [`Truncator::resume`].
    pub(in crate::storage) async fn pause<'a>(&self, log: &'a LocalLog) -> SegmentWriter<'a> {
        self.resumed.until(|| !log.availability().is_paused()).await;
        log.availability().set_paused(true);
        log.route().leave_direct().await;
        log.lock().await
    }

    /// Lets appends go on.
    pub(in crate::storage) fn resume(&self, log: &LocalLog) {
        log.availability().set_paused(false);
        self.resumed.notify();
    }

    /// Runs `work` with the log locked, off the direct route, and with every batch durable.
    async fn with_appends_paused(
        &self,
        log: &Rc<LocalLog>,
        work: impl AsyncFnOnce(&SegmentWriter<'_>) -> Result<()>,
    ) -> Result<()> {
        log.check()?;
        let writer = self.pause(log).await;
        let ready = self.recorder.journal().sync().await.and_then(|()| log.check_present());
        let result = match ready {
            Ok(()) => work(&writer).await.inspect_err(|error| log.on_write_error(error)),
            refused => refused,
        };
        self.resume(log);
        result
    }
}

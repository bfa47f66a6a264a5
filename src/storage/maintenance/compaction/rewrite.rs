//! Rewrites runs of segments into one each, and swaps it in.
//!
//! The output is synced under another name before the swap is journalled, so after a crash the
//! log has either the old segments or the new one. Runs go oldest first, so a tombstone never
//! goes before the values that it deletes.

use std::rc::Rc;

use bytes::BytesMut;

use super::aborted::AbortedTransactions;
use super::filter::RecordFilter;
use super::keys::KeyMap;
use crate::io::{File, Mode, buffer};
use crate::record::{Batch, Offset};
use crate::storage::decompressor::Decompressor;
use crate::storage::dir::{LogDir, SpaceAccount};
use crate::storage::edit::{LogEditor, Tails};
use crate::storage::error::{Action, Doing, Error, Result};
use crate::storage::format::layout::Part;
use crate::storage::local::LocalLog;
use crate::storage::log::{Change, Peak, Segment};
use crate::storage::producers::ProducerLoader;
use crate::storage::recorder::Recorder;
use crate::storage::segment::Indexer;

/// Small enough that a commit never waits long behind one.
const WRITE_BYTES: usize = 256 << 10;

struct Output {
    dir: Rc<LogDir>,
    file: Rc<dyn File>,
    segment: Segment,
    indexer: Indexer,
    buffer: BytesMut,
    position: u64,
}

impl Output {
    async fn push(&mut self, batch: &Batch, index_interval_bytes: u64) -> std::io::Result<()> {
        let Segment { base, size, .. } = self.segment;
        self.indexer.observe(base, size, &batch.header, index_interval_bytes);
        self.segment.size += batch.header.size() as u32;
        if batch.header.record_count > 0 {
            self.segment.peak.observe(&batch.header);
        }
        for mut bytes in [&batch.header.to_bytes()[..], &batch.body] {
            while !bytes.is_empty() {
                let piece;
                (piece, bytes) = bytes.split_at(bytes.len().min(WRITE_BYTES - self.buffer.len()));
                self.buffer.extend_from_slice(piece);
                if self.buffer.len() == WRITE_BYTES {
                    self.flush().await?;
                }
            }
        }
        Ok(())
    }

    async fn flush(&mut self) -> std::io::Result<()> {
        let full = std::mem::replace(&mut self.buffer, buffer::aligned(WRITE_BYTES));
        let position = self.position;
        self.position += full.len() as u64;
        let _admitted = self.dir.background().admit(full.len()).await;
        self.file.write(position, full.freeze()).await
    }
}

/// Writes what a pass keeps of a log's segments, and puts that in their place.
pub struct SegmentRewriter {
    dir: Rc<LogDir>,
    space: Rc<SpaceAccount>,
    recorder: Rc<Recorder>,
    editor: Rc<LogEditor>,
    decompressor: Rc<Decompressor>,
    producers: Rc<ProducerLoader>,
}

impl SegmentRewriter {
    /// For the logs of one store.
    pub fn new(
        dir: &Rc<LogDir>,
        space: &Rc<SpaceAccount>,
        recorder: &Rc<Recorder>,
        editor: &Rc<LogEditor>,
        decompressor: &Rc<Decompressor>,
        producers: &Rc<ProducerLoader>,
    ) -> Self {
        Self {
            dir: dir.clone(),
            space: space.clone(),
            recorder: recorder.clone(),
            editor: editor.clone(),
            decompressor: decompressor.clone(),
            producers: producers.clone(),
        }
    }

    /// Rewrites the segments that the keys reach. Each swap is durable on return.
    ///
    /// Gives the new version of the log's files, or `None` if something else has changed them.
    pub(super) async fn rewrite(
        &self,
        log: &Rc<LocalLog>,
        keys: &KeyMap,
        mut version: u64,
    ) -> Result<Option<u64>> {
        let segments = log.state().segments_within(Offset(i64::MIN), keys.end());
        // Stamping a delete horizon may make a batch larger, so a run stays well short of 2 GiB.
        let (limit, mut rest) = (log.config().segment_bytes.min(1 << 30), &segments[..]);
        let filter = &mut RecordFilter::new(&**self.dir.runtime(), &self.decompressor, log, keys);
        while let Some(first) = rest.first() {
            let end_of = |segment: &Segment| log.state().end_of_segment_at(segment.base);
            let mut bytes = 0;
            let fitting = rest.iter().take_while(|segment| {
                bytes += u64::from(segment.size);
                bytes <= limit && end_of(segment) - first.base <= i64::from(i32::MAX)
            });
            let run;
            (run, rest) = rest.split_at(fitting.count().max(1));
            match self.rewrite_run(log, (run, end_of(&run[run.len() - 1])), filter, version).await?
            {
                Some(next) => version = next,
                None => return Ok(None),
            }
        }
        Ok(Some(version))
    }

    /// Gives the new version of the log's files, or `None` if the run is no longer what the log holds.
    async fn rewrite_run(
        &self,
        log: &Rc<LocalLog>,
        (run, end): (&[Segment], Offset),
        filter: &mut RecordFilter<'_>,
        version: u64,
    ) -> Result<Option<u64>> {
        let path = log.files().path(run[0].base, Part::Cleaned);
        let (at, overtaken) = (|| path.clone(), || log.files_version() != version);
        let file = {
            let _lock = log.lock().await;
            log.check_running()?;
            if overtaken() {
                return Ok(None);
            }
            self.recorder.record(log, Change::Untidy).durable().await?;
            self.dir.disk().discard(&path).await.doing(Action::Remove, at)?;
            self.dir.disk().create(&path, Mode::Direct).await.doing(Action::Create, at)?
        };
        let written = self.write_run(log, (run, end), filter, file).await;
        let writer = log.lock().await;
        log.check()?;
        let mut output = match written {
            Ok(output) if !overtaken() => output,
            failed => {
                if let Err(
                    error @ Error::Io {
                        action: Action::Write | Action::Trim | Action::Sync, ..
                    },
                ) = &failed
                {
                    log.on_write_error(error);
                }
                self.dir.disk().discard(&path).await.doing(Action::Remove, at)?;
                return if overtaken() {
                    Ok(None)
                } else {
                    failed.map(|_| None).map_err(|error| log.on_read_error(error))
                };
            }
        };
        writer.sync_new_names().await.inspect_err(|error| log.on_write_error(error))?;
        let segment = output.segment;
        self.editor.apply(log, &writer, Change::Swap { segment, end }, Tails::Keep).await?;
        if segment.size > 0 {
            output.indexer.close(&segment);
            writer.indexes().extend(segment.base, output.indexer.take()).await;
        }
        Ok(Some(log.files_version()))
    }

    async fn write_run(
        &self,
        log: &Rc<LocalLog>,
        (run, end): (&[Segment], Offset),
        filter: &mut RecordFilter<'_>,
        file: Rc<dyn File>,
    ) -> Result<Output> {
        let (first, last, config) = (run[0], run[run.len() - 1], log.config().clone());
        let at = || log.files().path(first.base, Part::Cleaned);
        let (peak, appended_ms) = (Peak::NONE, last.appended_ms);
        let segment = Segment { size: 0, peak, appended_ms, tombstones_due_ms: None, ..first };
        let (indexer, buffer) = (Indexer::resume(None), buffer::aligned(WRITE_BYTES));
        let mut output =
            Output { dir: self.dir.clone(), file, segment, indexer, buffer, position: 0 };
        let mut pacer = self.dir.pacer();
        for segment in run {
            let aborted = AbortedTransactions::of(&self.dir, log, segment).await?;
            let mut cursor =
                log.files().cursor(*segment, Mode::Direct).await?.in_background(&self.dir);
            while let Some(batch) = cursor.verified_batch(log).await? {
                log.check_running()?;
                // The last batch stays even when empty, so that a reader can reach its end.
                let last_of_log = batch.header.next_offset() == end && end >= log.last_stable();
                let batch =
                    filter.clean((batch, last_of_log), &aborted, &mut output.segment).await?;
                let header = &batch.header;
                // So do a producer's last ones, from which a new replica learns its sequence.
                if header.record_count > 0
                    || last_of_log
                    || self.producers.remembers(log, header).await
                {
                    if batch.header.size() as u64 > self.space.background_bytes() {
                        return Err(Error::Full);
                    }
                    output
                        .push(&batch, config.index_interval_bytes)
                        .await
                        .doing(Action::Write, at)?;
                    self.dir.stats().compaction_bytes += batch.header.size() as u64;
                }
                pacer.breathe().await;
            }
        }
        buffer::pad(&mut output.buffer, self.dir.disk().block_size());
        output.flush().await.doing(Action::Write, at)?;
        output.segment.written = output.segment.size;
        output.file.set_size(output.segment.size.into()).await.doing(Action::Trim, at)?;
        output.file.sync().await.doing(Action::Sync, at)?;
        Ok(output)
    }
}

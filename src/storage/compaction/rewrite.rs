//! Rewrites runs of segments into one each, and swaps it in.
//!
//! The output is synced under another name before the swap is journalled, so after a crash the
//! log has either the old segments or the new one. Runs go oldest first, so a tombstone never
//! goes before the values that it deletes.

use std::rc::Rc;

use bytes::BytesMut;

use super::keys::KeyMap;
use crate::io::{File, Mode, Pacer, buffer};
use crate::record::{Batch, Offset, Record};
use crate::storage::error::{Doing, Error, Result};
use crate::storage::layout::Part;
use crate::storage::log::{Change, Log, Peak, Segment};
use crate::storage::reshape::Tails;
use crate::storage::segment::Indexer;
use crate::storage::{Store, producers};
use rustc_hash::FxHashSet;

/// Small enough that a commit never waits long behind one.
const WRITE_BYTES: usize = 256 << 10;

/// How soon a marker that some replica still lacks is looked at again, at the least.
const MARKER_RETRY_MS: i64 = 60_000;

/// What goes on from one run of a pass to the next.
struct Pass<'a> {
    keys: &'a KeyMap,
    /// The producers that have had records kept since their last marker.
    surviving: FxHashSet<i64>,
}

struct Output {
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
        self.file.write(position, full.freeze()).await
    }
}

impl Store {
    /// Gives the log's new layout, or `None` if it is no longer the one that the keys came from.
    pub(super) async fn rewrite_segments(
        &self,
        log: &Rc<Log>,
        keys: &KeyMap,
        mut layout: u64,
    ) -> Result<Option<u64>> {
        let segments = self.segments_within(log, Offset(i64::MIN), keys.end);
        // Stamping a delete horizon may make a batch larger, so a run stays well short of 2 GiB.
        let (limit, mut rest) = (log.config().segment_bytes.min(1 << 30), &segments[..]);
        let pass = &mut Pass { keys, surviving: FxHashSet::default() };
        while let Some(first) = rest.first() {
            let end_of =
                |segment: &Segment| log.state().segment_end(log.state().segment_of(segment.base));
            let mut bytes = 0;
            let fitting = rest.iter().take_while(|segment| {
                bytes += u64::from(segment.size);
                bytes <= limit && end_of(segment) - first.base <= i64::from(i32::MAX)
            });
            let run;
            (run, rest) = rest.split_at(fitting.count().max(1));
            match self.rewrite_run(log, (run, end_of(&run[run.len() - 1])), pass, layout).await? {
                Some(next) => layout = next,
                None => return Ok(None),
            }
        }
        Ok(Some(layout))
    }

    /// Gives the log's new layout, or `None` if the run is no longer what the log holds.
    async fn rewrite_run(
        &self,
        log: &Rc<Log>,
        (run, end): (&[Segment], Offset),
        pass: &mut Pass<'_>,
        layout: u64,
    ) -> Result<Option<u64>> {
        let path = self.path(log, run[0].base, Part::Cleaned);
        let (at, overtaken) = (|| path.clone(), || log.live.borrow().layout != layout);
        let file = {
            let _lock = log.lock().await;
            self.check_running(log)?;
            if overtaken() {
                return Ok(None);
            }
            self.record(log, Change::Untidy).durable().await?;
            self.disk.remove_file(&path).await.doing("remove", at)?;
            self.disk.create(&path, Mode::Direct).await.doing("create", at)?
        };
        let written = self.write_run(log, (run, end), pass, file).await;
        let lock = log.lock().await;
        self.check(log)?;
        let mut output = match written {
            Ok(output) if !overtaken() => output,
            failed => {
                if let Err(error @ Error::Io { action: "write" | "trim" | "sync", .. }) = &failed {
                    self.settle(log, error);
                }
                self.disk.remove_file(&path).await.doing("remove", at)?;
                return if overtaken() {
                    Ok(None)
                } else {
                    failed.map(|_| None).map_err(|error| self.report(log, error))
                };
            }
        };
        log.live.borrow_mut().names_synced = false;
        self.sync_names(log).await.inspect_err(|error| self.settle(log, error))?;
        let segment = output.segment;
        self.reshape(log, &lock, Change::Swap { segment, end }, Tails::Keep).await?;
        if segment.size > 0 {
            output.indexer.close(&segment);
            self.extend_indexes(log, segment.base, output.indexer.take()).await;
        }
        Ok(Some(log.live.borrow().layout))
    }

    async fn write_run(
        &self,
        log: &Log,
        (run, end): (&[Segment], Offset),
        pass: &mut Pass<'_>,
        file: Rc<dyn File>,
    ) -> Result<Output> {
        let (first, last, config) = (run[0], run[run.len() - 1], log.config());
        let at = || self.path(log, first.base, Part::Cleaned);
        let (peak, appended_ms) = (Peak::NONE, last.appended_ms);
        let segment = Segment { size: 0, peak, appended_ms, tombstones_due_ms: None, ..first };
        let (indexer, buffer) = (Indexer::resume(None), buffer::aligned(WRITE_BYTES));
        let mut output = Output { file, segment, indexer, buffer, position: 0 };
        let mut pacer = Pacer::new(&*self.runtime);
        for segment in run {
            let fates = self.fates(log, segment).await?;
            let mut walk = self.walk_in(log, *segment, Mode::Direct).await?;
            while let Some(batch) = walk.verified_batch(log).await? {
                self.check_running(log)?;
                // The last batch stays even when empty, so that a reader can reach its end.
                let last_of_log = batch.header.next_offset() == end && end >= log.last_stable();
                let batch = match batch.header.is_control() {
                    true if last_of_log => batch,
                    true => self.clean_marker(log, &batch, pass, &mut output.segment).await?,
                    false if fates.is_aborted(&batch.header) => {
                        self.retain(&batch, None, |_| false).await?
                    }
                    false => self.clean_batch(log, &batch, pass.keys, &mut output.segment).await?,
                };
                let header = &batch.header;
                if header.is_transactional() && !header.is_control() && header.record_count > 0 {
                    pass.surviving.insert(header.producer_id);
                }
                // So do a producer's last ones, from which a new replica learns its sequence.
                if header.record_count > 0
                    || last_of_log
                    || producers::remembers(self, log, header).await
                {
                    if batch.header.size() as u64 > self.spare_bytes() {
                        return Err(Error::Full);
                    }
                    output.push(&batch, config.index_interval_bytes).await.doing("write", at)?;
                    self.stats.borrow_mut().compaction_bytes += batch.header.size() as u64;
                }
                pacer.breathe().await;
            }
        }
        buffer::pad(&mut output.buffer, self.disk.block_size());
        output.flush().await.doing("write", at)?;
        output.segment.written = output.segment.size;
        output.file.set_size(output.segment.size.into()).await.doing("trim", at)?;
        output.file.sync().await.doing("sync", at)?;
        Ok(output)
    }

    async fn clean_batch(
        &self,
        log: &Log,
        batch: &Batch,
        keys: &KeyMap,
        output: &mut Segment,
    ) -> Result<Batch> {
        if batch.header.base_offset >= keys.end {
            return Ok(batch.clone());
        }
        let now_ms = self.runtime.wall_ms();
        let tombstones_expired =
            batch.header.delete_horizon().is_some_and(|horizon| horizon <= now_ms);
        // A tombstone's time starts only once every older value of its key is being removed.
        let mapped = batch.header.next_offset() <= keys.end;
        let horizon = mapped.then(|| now_ms.saturating_add(log.config().delete_retention_ms));
        let mut has_tombstone = false;
        let cleaned = self
            .retain(batch, horizon, |record| {
                let tombstone = record.value.is_none();
                let keep = record.offset >= keys.end
                    || !(keys.supersedes(record) || (tombstone && tombstones_expired));
                has_tombstone |= keep && tombstone;
                keep
            })
            .await?;
        if let Some(due_ms) = cleaned.header.delete_horizon().filter(|_| has_tombstone) {
            note_due(output, due_ms);
        }
        Ok(cleaned)
    }

    /// A marker outlives its transaction's records as a tombstone does its key's values. It also
    /// waits for every replica: one that had the records would never learn how they ended.
    async fn clean_marker(
        &self,
        log: &Log,
        batch: &Batch,
        pass: &mut Pass<'_>,
        output: &mut Segment,
    ) -> Result<Batch> {
        let (header, now_ms) = (&batch.header, self.runtime.wall_ms());
        if pass.surviving.remove(&header.producer_id) {
            return Ok(batch.clone());
        }
        let retention_ms = log.config().delete_retention_ms;
        let horizon = now_ms.saturating_add(retention_ms);
        let due_ms = match header.delete_horizon() {
            None => horizon,
            Some(stamped) if stamped > now_ms => stamped,
            Some(_) if header.base_offset >= log.copied_end() => {
                horizon.max(now_ms + MARKER_RETRY_MS)
            }
            Some(_) => return self.retain(batch, None, |_| false).await,
        };
        note_due(output, due_ms);
        self.retain(batch, Some(horizon), |_| true).await
    }

    async fn retain(
        &self,
        batch: &Batch,
        horizon: Option<i64>,
        keep: impl FnMut(&Record<'_>) -> bool,
    ) -> Result<Batch> {
        self.expander.retain(batch, (self.limits.decompressed_bytes.get(), horizon), keep).await
    }
}

fn note_due(segment: &mut Segment, due_ms: i64) {
    segment.tombstones_due_ms = Some(segment.tombstones_due_ms.unwrap_or(due_ms).min(due_ms));
}

//! Compaction keeps the last record of each key, at its offset.
//!
//! A pass maps the keys of the dirty part of a log, as many as its memory holds, and rewrites the
//! segments up to there without the records that the map supersedes. More keys take more passes.

mod aborted;
mod filter;
mod keys;
mod plan;
mod rewrite;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use self::aborted::AbortedTransactions;
use self::keys::KeyMap;
pub use self::rewrite::SegmentRewriter;
use crate::io::Mode;
use crate::record::{Offset, Records};
use crate::storage::decompressor::Decompressor;
use crate::storage::dir::LogDir;
use crate::storage::error::{Error, Result, unreadable};
use crate::storage::flush::Flusher;
use crate::storage::local::{LocalLog, LogTable};
use crate::storage::log::{Change, Presence};
use crate::storage::recorder::Recorder;

/// Compacts the logs of topics whose `cleanup.policy` says so.
pub struct Cleaner {
    dir: Rc<LogDir>,
    logs: Rc<LogTable>,
    recorder: Rc<Recorder>,
    flusher: Rc<Flusher>,
    decompressor: Rc<Decompressor>,
    rewriter: SegmentRewriter,
}

impl Cleaner {
    /// For the logs of one store.
    pub(in crate::storage) fn new(
        dir: &Rc<LogDir>,
        logs: &Rc<LogTable>,
        recorder: &Rc<Recorder>,
        flusher: &Rc<Flusher>,
        decompressor: &Rc<Decompressor>,
        rewriter: SegmentRewriter,
    ) -> Self {
        Self {
            dir: dir.clone(),
            logs: logs.clone(),
            recorder: recorder.clone(),
            flusher: flusher.clone(),
            decompressor: decompressor.clone(),
            rewriter,
        }
    }

    /// Compacts every log that is due, dirtiest first. Each swap is durable on return. Only one call may
    /// run at a time.
    pub async fn compact(&self) {
        let (mut due, mut pacer) = (Vec::new(), self.dir.pacer());
        for log in self.logs.all() {
            if let Some(plan) = self.plan_for(&log) {
                due.push((plan.dirty_ratio, log));
            }
            pacer.breathe().await;
        }
        due.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, log) in due {
            match self.compact_log(&log).await {
                Ok(()) | Err(Error::Deleted | Error::Offline) => {}
                Err(error) => tracing::warn!(partition = %log, "compaction is put off: {error}"),
            }
        }
    }

    fn plan_for(&self, log: &LocalLog) -> Option<plan::Plan> {
        // Each swap would make a move to another drive start again.
        log.check().ok().filter(|()| {
            !self.dir.status().is_stopping() && log.availability().presence() == Presence::Home
        })?;
        plan::plan(&log.state(), &log.config(), log.last_stable(), self.dir.runtime().wall_ms())
    }

    async fn compact_log(&self, log: &Rc<LocalLog>) -> Result<()> {
        let writer = log.lock().await;
        let Some(plan::Plan { end, .. }) = self.plan_for(log) else { return Ok(()) };
        if end == log.state().end {
            self.recorder.journal_staged(log, &writer);
            log.update(|state| state.must_roll = true);
        }
        // The plan holds only until something else changes the log's files.
        let mut version = log.files_version();
        drop(writer);
        self.flusher.flush_to_end(log).await?;
        loop {
            let keys = match self.map_keys(log, end).await {
                _ if log.files_version() != version => return Ok(()),
                keys => keys.map_err(|error| log.on_read_error(error))?,
            };
            let Some(next) = self.rewriter.rewrite(log, &keys, version).await? else {
                return Ok(());
            };
            version = next;
            log.check()?;
            self.recorder.record(log, Change::Cleaned(keys.end()));
            tracing::debug!(partition = %log, end = %keys.end(), "compacted");
            if keys.end() >= end {
                return Ok(());
            }
        }
    }

    async fn map_keys(&self, log: &Rc<LocalLog>, end: Offset) -> Result<KeyMap> {
        let start = log.state().clean_end.max(log.state().start).min(end);
        let salt = (self.dir.runtime().random(), self.dir.runtime().random());
        let mut keys =
            KeyMap::new(end, (end - start) as usize, self.dir.limits().key_map_bytes, salt);
        let mut pacer = self.dir.pacer();
        let segments = log.state().segments_within(start, end);
        for segment in segments.into_iter().filter(|_| start < end) {
            let aborted = AbortedTransactions::of(&self.dir, log, &segment).await?;
            let mut cursor =
                log.files().cursor(segment, Mode::Direct).await?.in_background(&self.dir);
            while let Some(batch) = cursor.verified_batch(log).await? {
                log.check_running()?;
                if batch.header.last_offset() < start
                    || batch.header.is_control()
                    || aborted.contain(&batch.header)
                {
                    continue;
                }
                let plain = self.decompressor.decompress(&batch).await?;
                for (count, record) in Records::new(&batch.header, &plain).enumerate() {
                    let record = record.map_err(|error| unreadable(&batch, error))?;
                    if record.offset >= start && !keys.insert(&record) {
                        return Ok(keys);
                    }
                    if count % 256 == 0 {
                        pacer.breathe().await;
                    }
                }
            }
        }
        Ok(keys)
    }
}

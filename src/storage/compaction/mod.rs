//! Compaction keeps the last record of each key, at its offset.
//!
//! A pass maps the keys of the dirty part of a log, as many as its memory holds, and rewrites the
//! segments up to there without the records that the map supersedes. More keys take more passes.

mod fates;
mod keys;
mod plan;
mod rewrite;

use std::rc::Rc;

use super::Store;
use super::error::{Error, Result};
use super::log::{Change, Log, Presence, Segment};
use crate::io::{Mode, Pacer};
use crate::record::{Offset, Records};

use keys::KeyMap;

impl Store {
    /// Compacts every log that is due, dirtiest first. Only one call may run at a time.
    pub async fn compact(&self) {
        let (mut due, mut pacer) = (Vec::new(), Pacer::new(&*self.runtime));
        for log in self.logs() {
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

    fn plan_for(&self, log: &Log) -> Option<plan::Plan> {
        // Each swap would make a move to another drive start again.
        self.check(log)
            .ok()
            .filter(|()| !self.stopping.get() && log.presence() == Presence::Home)?;
        plan::plan(&log.state(), &log.config(), log.last_stable(), self.runtime.wall_ms())
    }

    async fn compact_log(&self, log: &Rc<Log>) -> Result<()> {
        let lock = log.lock().await;
        let Some(plan::Plan { end, .. }) = self.plan_for(log) else { return Ok(()) };
        if end == log.state().end {
            self.spill(log, &lock);
            self.update(log, |state| state.must_roll = true);
        }
        // The plan holds only until something else reshapes the log.
        let mut layout = log.live.borrow().layout;
        drop(lock);
        self.write_through(log).await?;
        loop {
            let keys = match self.map_keys(log, end).await {
                _ if log.live.borrow().layout != layout => return Ok(()),
                keys => keys.map_err(|error| self.report(log, error))?,
            };
            let Some(next) = self.rewrite_segments(log, &keys, layout).await? else {
                return Ok(());
            };
            layout = next;
            self.check(log)?;
            self.record(log, Change::Cleaned(keys.end));
            tracing::debug!(partition = %log, end = %keys.end, "compacted");
            if keys.end >= end {
                return Ok(());
            }
        }
    }

    /// The segments that hold any offset in `start..end`.
    pub(super) fn segments_within(&self, log: &Log, start: Offset, end: Offset) -> Vec<Segment> {
        let state = log.state();
        let from = state.segments.iter().skip(state.segment_of(start));
        from.take_while(|segment| segment.base < end).copied().collect()
    }

    async fn map_keys(&self, log: &Log, end: Offset) -> Result<KeyMap> {
        let start = log.state().clean_end.max(log.state().start).min(end);
        let salt = (self.runtime.random(), self.runtime.random());
        let mut keys = KeyMap::new(end, (end - start) as usize, self.limits.key_map_bytes, salt);
        let mut pacer = Pacer::new(&*self.runtime);
        for segment in self.segments_within(log, start, end).into_iter().filter(|_| start < end) {
            let fates = self.fates(log, &segment).await?;
            let mut walk = self.walk_in(log, segment, Mode::Direct).await?;
            while let Some(batch) = walk.verified_batch(log).await? {
                self.check_running(log)?;
                if batch.header.last_offset() < start
                    || batch.header.is_control()
                    || fates.is_aborted(&batch.header)
                {
                    continue;
                }
                let plain =
                    self.expander.decompress(&batch, self.limits.decompressed_bytes.get()).await?;
                for (count, record) in Records::new(&batch.header, &plain).enumerate() {
                    let record = record.map_err(|error| super::error::unreadable(&batch, error))?;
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

    /// Long work gives up when the store stops.
    pub(super) fn check_running(&self, log: &Log) -> Result<()> {
        if self.stopping.get() { Err(Error::Offline) } else { self.check(log) }
    }
}

//! The scrub reads every segment past the page cache, slowly, so that rot is found before a
//! consumer meets it and while a backup may still have the records.
//!
//! It opens files of its own, one at a time, so it takes no place in the cache of descriptors.

use std::rc::Rc;
use std::time::Duration;

use crate::io::Mode;
use crate::record::{Batch, Offset};
use crate::storage::dir::LogDir;
use crate::storage::error::{Action, Damage, Doing, Result};
use crate::storage::format::layout::Part;
use crate::storage::local::{LocalLog, LogTable};
use crate::storage::log::Segment;
use crate::storage::segment::SegmentCursor;

/// What opening a file counts as, so that a great many small ones are paced too.
const FILE_COST_BYTES: u64 = 256 << 10;
/// How much is read between rests.
const BURST_BYTES: u64 = 256 << 10;

struct Pace {
    bytes_per_second: u64,
    owed_bytes: u64,
}

/// Looks for rot in segments, and fences what it finds. It writes nothing.
pub struct Scrubber {
    dir: Rc<LogDir>,
    logs: Rc<LogTable>,
}

impl Scrubber {
    /// For the logs of one store.
    pub(in crate::storage) fn new(dir: &Rc<LogDir>, logs: &Rc<LogTable>) -> Self {
        Self { dir: dir.clone(), logs: logs.clone() }
    }

    /// Reads all of the store's segments once. A pass starts at a random segment, so that a broker
    /// which is often restarted still covers them all.
    pub async fn scrub(&self, bytes_per_second: u64) {
        let (mut segments, mut pacer) = (Vec::new(), self.dir.pacer());
        for log in self.logs.all() {
            segments.extend(log.state().segments.iter().map(|segment| (log.id(), segment.base)));
            pacer.breathe().await;
        }
        let first = self.dir.runtime().random() % segments.len().max(1) as u64;
        segments.rotate_left(first as usize);
        let mut pace = Pace { bytes_per_second: bytes_per_second.max(1), owed_bytes: 0 };
        for (id, base) in segments {
            if let Some(log) = self.logs.find(id) {
                self.scrub_segment(&log, base, &mut pace).await;
            }
            pacer.breathe().await;
        }
    }

    async fn scrub_segment(&self, log: &Rc<LocalLog>, base: Offset, pace: &mut Pace) {
        let (version, index) = (log.files_version(), log.state().segment_of(base));
        let segment = log.state().segments.get(index).copied();
        let Some(segment) = segment.filter(|it| it.base == base && it.written > 0) else { return };
        if log.check_running().is_err() || log.state().swap.is_some() {
            return;
        }
        let end = log.state().segment_end(index).min(log.state().written_end());
        let outcome = self.check_segment(log, (segment, end), pace).await;
        // What looks like damage may be a file that was dropped or replaced meanwhile.
        if let Err(error) = outcome
            && log.files_version() == version
            && log.check_running().is_ok()
        {
            log.on_read_error(error);
        }
        self.spend(pace, FILE_COST_BYTES).await;
    }

    async fn check_segment(
        &self,
        log: &LocalLog,
        (segment, end): (Segment, Offset),
        pace: &mut Pace,
    ) -> Result<()> {
        let path = log.files().path(segment.base, Part::Log);
        let file = match self
            .dir
            .disk()
            .open(&path, Mode::Direct)
            .await
            .doing(Action::Open, || path.clone())
        {
            Err(error) if error.is_not_found() => {
                Err(Damage::new(path.clone(), 0, "it is missing"))?
            }
            file => file?,
        };
        let mut cursor =
            SegmentCursor::new(file, path.clone(), (segment, end), self.dir.disk().block_size())
                .in_background(&self.dir);
        loop {
            let Some(Batch { header, .. }) = cursor.verified_batch(log).await? else {
                return Ok(());
            };
            self.dir.stats().scrubbed_bytes += header.size() as u64;
            self.spend(pace, header.size() as u64).await;
            log.check_running()?;
        }
    }

    async fn spend(&self, pace: &mut Pace, bytes: u64) {
        pace.owed_bytes += bytes;
        if pace.owed_bytes >= BURST_BYTES {
            let seconds =
                std::mem::take(&mut pace.owed_bytes) as f64 / pace.bytes_per_second as f64;
            self.dir.runtime().sleep(Duration::from_secs_f64(seconds)).await;
        }
    }
}

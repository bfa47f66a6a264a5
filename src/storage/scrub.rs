//! The scrub reads every segment past the page cache, slowly, so that rot is found before a
//! consumer meets it and while a backup may still have the records.
//!
//! It opens files of its own, one at a time, so it takes no place in the cache of descriptors.

use std::rc::Rc;
use std::time::Duration;

use super::Store;
use super::error::{Damage, Doing, Result};
use super::layout::Part;
use super::log::{Log, Segment};
use super::segment::Walk;
use crate::io::{Mode, Pacer};
use crate::record::{Batch, Offset};

/// What opening a file counts as, so that a great many small ones are paced too.
const FILE_COST_BYTES: u64 = 256 << 10;
/// How much is read between rests.
const BURST_BYTES: u64 = 256 << 10;

struct Pace {
    bytes_per_second: u64,
    owed_bytes: u64,
}

impl Store {
    /// Reads all of the store's segments once. A pass starts at a random segment, so that a broker
    /// which is often restarted still covers them all.
    pub async fn scrub(&self, bytes_per_second: u64) {
        let (mut segments, mut pacer) = (Vec::new(), Pacer::new(&*self.runtime));
        for log in self.logs() {
            segments.extend(log.state().segments.iter().map(|segment| (log.id, segment.base)));
            pacer.breathe().await;
        }
        let first = self.runtime.random() % segments.len().max(1) as u64;
        segments.rotate_left(first as usize);
        let mut pace = Pace { bytes_per_second: bytes_per_second.max(1), owed_bytes: 0 };
        for (id, base) in segments {
            if let Some(log) = self.find(id) {
                self.scrub_segment(&log, base, &mut pace).await;
            }
            pacer.breathe().await;
        }
    }

    async fn scrub_segment(&self, log: &Rc<Log>, base: Offset, pace: &mut Pace) {
        let (layout, index) = (log.live.borrow().layout, log.state().segment_of(base));
        let segment = log.state().segments.get(index).copied();
        let Some(segment) = segment.filter(|it| it.base == base && it.written > 0) else { return };
        if self.check_running(log).is_err() || log.state().swap.is_some() {
            return;
        }
        let end = log.state().segment_end(index).min(log.state().written_end());
        let outcome = self.check_segment(log, (segment, end), pace).await;
        // What looks like damage may be a file that was dropped or replaced meanwhile.
        if let Err(error) = outcome
            && log.live.borrow().layout == layout
            && self.check_running(log).is_ok()
        {
            self.report(log, error);
        }
        self.spend(pace, FILE_COST_BYTES).await;
    }

    async fn check_segment(
        &self,
        log: &Log,
        (segment, end): (Segment, Offset),
        pace: &mut Pace,
    ) -> Result<()> {
        let path = self.path(log, segment.base, Part::Log);
        let file = match self.disk.open(&path, Mode::Direct).await.doing("open", || path.clone()) {
            Err(error) if error.is_not_found() => {
                Err(Damage::new(path.clone(), 0, "it is missing"))?
            }
            file => file?,
        };
        let mut walk = Walk::new(file, path.clone(), (segment, end), self.disk.block_size());
        loop {
            let Some(Batch { header, .. }) = walk.verified_batch(log).await? else { return Ok(()) };
            self.stats.borrow_mut().scrubbed_bytes += header.size() as u64;
            self.spend(pace, header.size() as u64).await;
            self.check_running(log)?;
        }
    }

    async fn spend(&self, pace: &mut Pace, bytes: u64) {
        pace.owed_bytes += bytes;
        if pace.owed_bytes >= BURST_BYTES {
            let seconds =
                std::mem::take(&mut pace.owed_bytes) as f64 / pace.bytes_per_second as f64;
            self.runtime.sleep(Duration::from_secs_f64(seconds)).await;
        }
    }
}

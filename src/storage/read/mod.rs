//! Reading logs: for a fetch, for a lookup by time, and for a coordinator's state.
//!
//! A fetch is served from memory if the batches are recent, from the journal if that alone has them,
//! and otherwise from a segment, as a verified range or a copy.

mod ahead;
mod lookup;
mod recent;
mod request;
mod scan;
mod seek;
mod segments;
mod verifier;

use std::cell::RefCell;
use std::rc::Rc;

pub use self::ahead::ReadAhead;
pub use self::lookup::{Found, TimeLookup, TimeQuery};
use self::recent::RecentReader;
pub use self::request::{Read, ReadLimit, Reader};
pub use self::scan::RecordScanner;
pub use self::seek::aborted_within;
use self::seek::undisturbed;
use self::segments::{Outcome, SegmentReader};
use super::cache::TailCache;
use super::dir::LogDir;
use super::error::{Error, Result};
use super::local::LocalLog;
use super::recorder::LogJournal;
use crate::partition::Aborted;
use crate::record::Offset;

/// Serves fetches. Any other call may run beside a read, and a read may be dropped midway.
pub struct LogReader {
    dir: Rc<LogDir>,
    recent: RecentReader,
    segments: SegmentReader,
}

impl LogReader {
    /// For the logs of one store.
    pub(super) fn new(
        dir: &Rc<LogDir>,
        journal: &Rc<LogJournal>,
        cache: &Rc<RefCell<TailCache>>,
        ahead: &Rc<ReadAhead>,
    ) -> Self {
        let recent = RecentReader::new(dir, journal, cache);
        Self { recent, segments: SegmentReader::new(dir, ahead), dir: dir.clone() }
    }

    /// Batches from the one that holds `offset`. Only a follower, or a consumer of a relaxed topic,
    /// is given any that are not durable.
    pub async fn read(&self, log: &Rc<LocalLog>, offset: Offset, limit: ReadLimit) -> Result<Read> {
        if !limit.must_filter(log, offset) {
            return self.read_batches(log, offset, limit).await;
        }
        // Compaction forgets a transaction with its records, so both must be of the same files.
        Box::pin(undisturbed(log, || async {
            let mut read = self.read_batches(log, offset, limit).await?;
            if read.bytes > 0 {
                let end = read.next_offset.unwrap_or(limit.end(log));
                read.aborted = aborted_within(&self.dir, log, offset, end).await?;
            }
            Ok(Some(read))
        }))
        .await
    }

    /// The aborted transactions that reach into `from..to`, all of which must have ended.
    pub async fn aborted(
        &self,
        log: &Rc<LocalLog>,
        from: Offset,
        to: Offset,
    ) -> Result<Vec<Aborted>> {
        undisturbed(log, || async {
            check_offset(log, from)?;
            aborted_within(&self.dir, log, from, to).await.map(Some)
        })
        .await
    }

    async fn read_batches(
        &self,
        log: &Rc<LocalLog>,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Read> {
        check_offset(log, offset)?;
        if offset >= limit.end(log) {
            return Ok(Read::default());
        }
        if let Some(read) = self.recent.read_memory(log, offset, limit) {
            return Ok(read);
        }
        // Boxed, so that the state of a slow read does not weigh on the fast one.
        Box::pin(undisturbed(log, || async {
            check_offset(log, offset)?;
            let is_in_journal = offset >= log.state().written_end();
            match self.recent.read_memory(log, offset, limit) {
                Some(read) => Ok(Some(read)),
                None if is_in_journal => self.recent.read_journal(log, offset, limit).await,
                None => match self.segments.read(log, offset, limit).await? {
                    Outcome::Read(read) => Ok(Some(read)),
                    Outcome::NoneBefore(next) => {
                        Box::pin(self.read_batches(log, next, limit)).await.map(Some)
                    }
                },
            }
        }))
        .await
    }
}

fn check_offset(log: &LocalLog, offset: Offset) -> Result<()> {
    log.check_present()?;
    let state = log.state();
    if (state.start..=state.end).contains(&offset) { Ok(()) } else { Err(Error::OutOfRange) }
}

//! Copies a live log to another drive of the same core.
//!
//! The files are copied while appends go on, in passes that each take what has been written since
//! the last. Only for the final pass is the log paused. One journal entry then gives the copy the
//! log's state, so after any crash the copy is either empty or all that the log once was.

mod handover;
mod mover;
mod source;
mod target;

use std::collections::BTreeMap;

pub use self::handover::{DetachedLog, Handover};
pub use self::mover::Mover;
use self::source::Source;
use self::target::Target;
use crate::io::{Mode, buffer};
use crate::record::Offset;
use crate::storage::dir::{Admitted, LogDir};
use crate::storage::error::{Action, Damage, Doing, Error, Result};
use crate::storage::format::layout::Part;
use crate::storage::log::{AbortFile, Presence, Segment};
use crate::storage::segment::SegmentCursor;

const CHUNK_BYTES: usize = 1 << 20;
/// A pass that copies no more than this is followed by the final one.
const CAUGHT_UP_BYTES: u64 = 1 << 20;

/// How a move between drives gives way to clients.
pub trait TransferPace {
    /// Waits after so many bytes have been copied, for as long as a throttle says.
    fn copied(&self, _bytes: usize) -> impl Future<Output = ()> {
        async {}
    }

    /// Called before the log is paused, so that producers can be made to wait instead of being refused.
    fn before_pause(&self) -> impl Future<Output = ()> {
        async {}
    }
}

impl TransferPace for () {}

/// What the copy has of one segment.
#[derive(Clone, Copy, Default)]
struct Copied {
    bytes: u32,
    /// The length at which its indexes were copied.
    indexed: Option<u32>,
    aborts: Option<AbortFile>,
}

/// One move of a log between drives. Dropped, it lets the log take appends again.
pub struct Transfer {
    source: Source,
    target: Target,
    /// The log's count of rewrites when the copy was begun, if it has been.
    rewrites: Option<u32>,
    copied: BTreeMap<Offset, Copied>,
    /// The numbers of the files of producers that the copy has.
    copied_producers: Vec<i64>,
}

impl Transfer {
    fn new(source: Source, target: Target) -> Self {
        let (rewrites, copied, copied_producers) = Default::default();
        Self { source, target, rewrites, copied, copied_producers }
    }

    /// Returns with the log paused, and the copy durable and the same as the log. The log takes
    /// no change until [`Transfer::resume`] or a drop. It may be called again after that.
    pub async fn catch_up(&mut self, pace: &impl TransferPace) -> Result<()> {
        loop {
            let mut earlier_bytes = u64::MAX;
            loop {
                self.source.flush().await?;
                self.begin_if_needed().await?;
                let bytes = self.pass(pace).await?;
                // Producers that are faster than the copy must be paused for longer.
                if bytes <= CAUGHT_UP_BYTES || bytes >= std::mem::replace(&mut earlier_bytes, bytes)
                {
                    break;
                }
            }
            pace.before_pause().await;
            self.source.pause(|| self.check()).await?;
            self.pass(pace).await?;
            if self.is_current() {
                return self.adopt().await;
            }
            self.resume();
        }
    }

    /// Lets the log take appends again, if it was paused.
    pub fn resume(&mut self) {
        self.source.resume();
    }

    /// Whether the log will take no write again in this run, paused or not.
    pub fn has_source_ended(&self) -> bool {
        self.source.dir().status().has_ended()
    }

    /// Removes from the copy's directory what its state does not have, durably. If the copy has not
    /// become the replica, that is everything.
    pub async fn finish(mut self) {
        self.resume();
        self.target.clean_up().await;
    }

    fn check(&self) -> Result<()> {
        let (log, copy) = (self.source.log(), self.target.log());
        log.check_running()?;
        copy.check_running()?;
        let presences = (log.availability().presence(), copy.availability().presence());
        (presences == (Presence::Leaving, Presence::Arriving)).then_some(()).ok_or(Error::Deleted)
    }

    fn is_current(&self) -> bool {
        self.rewrites == Some(self.source.log().rewrites())
    }

    async fn begin_if_needed(&mut self) -> Result<()> {
        if self.is_current() {
            return Ok(());
        }
        let log = self.source.log();
        log.check_running()?;
        self.target.empty().await?;
        self.target.make_room(log.state().size())?;
        self.check()?;
        self.target.announce().await?;
        (self.rewrites, self.copied) = (Some(log.rewrites()), BTreeMap::new());
        self.copied_producers.clear();
        Ok(())
    }

    /// Copies what the segments have gained, durably, and says how many bytes that was.
    async fn pass(&mut self, pace: &impl TransferPace) -> Result<u64> {
        let log = self.source.log().clone();
        let (segments, mut bytes) = (log.state().segments.clone(), 0);
        for (index, segment) in segments.iter().enumerate().filter(|(_, it)| it.written > 0) {
            let is_closed = self.source.is_paused()
                || segments.get(index + 1).is_some_and(|next| next.written > 0);
            let had = self.copied.get(&segment.base).copied().unwrap_or_default();
            let aborts = log.state().abort_files.iter().find(|it| it.base == segment.base).copied();
            let indexed = if is_closed { Some(segment.written) } else { had.indexed };
            if had.bytes < segment.written && self.is_current() {
                self.copy_segment(segment, had.bytes, pace).await?;
                bytes += u64::from(segment.written - had.bytes);
            }
            if indexed != had.indexed {
                self.copy_derived(segment.base, Part::Index).await?;
                self.copy_derived(segment.base, Part::TimeIndex).await?;
            }
            if aborts != had.aborts {
                self.copy_derived(segment.base, Part::TxnIndex).await?;
            }
            self.copied.insert(segment.base, Copied { bytes: segment.written, indexed, aborts });
        }
        let files = log.state().producers.files().to_vec();
        for number in files.iter().map(|file| file.number) {
            if !self.copied_producers.contains(&number) {
                self.copy_derived(Offset(number), Part::Producers).await?;
                self.copied_producers.push(number);
            }
        }
        Ok(bytes)
    }

    async fn copy_segment(
        &self,
        segment: &Segment,
        from: u32,
        pace: &impl TransferPace,
    ) -> Result<()> {
        let (log, check) = (self.source.log(), || self.check());
        let mut cursor = {
            // Under the lock no file is being replaced, and the handle outlives a later removal.
            let _writer = log.lock().await;
            if !self.is_current() || log.state().segments.iter().all(|it| it.base != segment.base) {
                return Ok(());
            }
            log.files().cursor(*segment, Mode::Direct).await.map_err(|it| log.on_read_error(it))?
        };
        cursor.seek(from);
        let (input, mut is_sound, end) = (cursor.file().clone(), true, segment.written as usize);
        let block = self.source.dir().disk().block_size().max(self.target.block_size());
        let output = self.target.create((segment.base, Part::Log), Mode::Direct, &check).await?;
        let at = || log.files().path(segment.base, Part::Log);
        for position in (from as usize / block * block..end).step_by(CHUNK_BYTES) {
            let len = CHUNK_BYTES.min(end - position);
            let admitted = self.admit(self.source.dir(), len).await;
            let read = input.read(position as u64, len.next_multiple_of(block));
            let read = read.await.doing(Action::Read, at)?;
            drop(admitted);
            cursor.supply(position, read.clone());
            is_sound = is_sound && self.verify(&mut cursor, position + len).await?;
            if !self.is_current() {
                return Ok(());
            }
            // What is known to be damaged may be missing too.
            let sound = segment
                .damaged_from
                .map_or(len, |it| len.min((it as usize).saturating_sub(position)));
            if read.len() < sound {
                let damage =
                    Damage::new(at(), (position + read.len()) as u64, "it has been cut short");
                return Err(log.on_read_error(damage.into()));
            }
            let mut bytes = buffer::aligned(len.next_multiple_of(block));
            bytes.extend_from_slice(&read[..len.min(read.len())]);
            bytes.resize(len.next_multiple_of(block), 0);
            self.target.take_space(len)?;
            let admitted = self.admit(self.target.dir(), len).await;
            output.write(position as u64, bytes.freeze()).await?;
            drop(admitted);
            self.target.note_arrived(len as u64);
            if !self.source.is_paused() {
                pace.copied(len).await;
            }
        }
        output.finish(end as u64).await
    }

    /// The copy gives way to commits, until producers are waiting for it.
    async fn admit(&self, dir: &LogDir, bytes: usize) -> Option<Admitted> {
        match self.source.is_paused() {
            true => None,
            false => Some(dir.background().admit(bytes).await),
        }
    }

    /// Checks the batches that start before `stop`. Damage is fenced, and goes along behind its
    /// fence for a repair to look at, so that a failing drive can still be emptied.
    async fn verify(&self, cursor: &mut SegmentCursor, stop: usize) -> Result<bool> {
        let (log, mut pacer) = (self.source.log(), self.source.dir().pacer());
        while (cursor.position() as usize) < stop {
            match cursor.verified_batch(log).await {
                Ok(Some(_)) => pacer.breathe().await,
                Ok(None) => break,
                Err(_) if !self.is_current() => return Ok(false),
                Err(damage @ Error::Damaged(_)) => {
                    log.on_read_error(damage);
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    /// These files are checked when they are used and made again if need be, so one that cannot
    /// be read is left out.
    async fn copy_derived(&self, base: Offset, part: Part) -> Result<()> {
        let Some(input) = self.source.open(base, part).await else { return Ok(()) };
        let (check, mut position) = (|| self.check(), 0);
        let output = self.target.create((base, part), Mode::Buffered, &check).await?;
        while let Some(bytes) =
            input.read(position, CHUNK_BYTES).await.ok().filter(|it| !it.is_empty())
        {
            let len = bytes.len() as u64;
            output.write(position, bytes).await?;
            position += len;
        }
        output.finish(position).await
    }

    async fn adopt(&self) -> Result<()> {
        let (log, copy) = (self.source.log(), self.target.log());
        let writer = copy.lock().await;
        self.check()?;
        if !log.state().segments.is_empty() || !self.copied_producers.is_empty() {
            writer.sync_new_names().await.inspect_err(|error| copy.on_write_error(error))?;
        }
        self.check()?;
        // A compaction that was under way may have ended during the syncs.
        if !self.is_current() {
            return Err(Error::OutOfRange);
        }
        self.target.adopt(log, &writer).await
    }
}

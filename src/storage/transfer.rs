//! Copies a live log to another drive of the same core.
//!
//! The files are copied while appends go on, in passes that each take what has been written since
//! the last. Only for the final pass is the log paused. One journal entry then gives the copy the
//! log's state, so after any crash the copy is either empty or all that the log once was.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::Store;
use super::error::{Damage, Doing, Error, Result};
use super::files::Open;
use super::layout::Part;
use super::log::{AbortFile, Change, Log, Presence, Segment};
use super::reshape::Tails;
use super::segment::Walk;
use crate::io::{Mode, Pacer, buffer};
use crate::record::Offset;

const CHUNK_BYTES: usize = 1 << 20;
/// A pass that copies no more than this is followed by the final one.
const CAUGHT_UP_BYTES: u64 = 1 << 20;

/// What the copy has of one segment.
#[derive(Clone, Copy, Default)]
struct Copied {
    bytes: u32,
    /// The length at which its indexes were copied.
    indexed: Option<u32>,
    aborts: Option<AbortFile>,
}

pub struct Transfer {
    source: Rc<Store>,
    log: Rc<Log>,
    target: Rc<Store>,
    copy: Rc<Log>,
    metadata_version: u64,
    /// The log's count of rewrites when the copy was begun, if it has been.
    rewrites: Option<u32>,
    copied: BTreeMap<Offset, Copied>,
    /// The numbers of the files of producers that the copy has.
    copied_producers: Vec<i64>,
    /// The room on the target that other moves must leave for the rest of this one.
    booked_bytes: Cell<u64>,
    is_paused: bool,
}

impl Transfer {
    pub fn new(
        (source, log): (Rc<Store>, Rc<Log>),
        (target, copy): (Rc<Store>, Rc<Log>),
        metadata_version: u64,
    ) -> Self {
        Self {
            source,
            log,
            target,
            copy,
            metadata_version,
            rewrites: None,
            copied: BTreeMap::new(),
            copied_producers: Vec::new(),
            booked_bytes: Cell::new(0),
            is_paused: false,
        }
    }

    /// Returns with the log paused, and the copy durable and the same as the log. The log takes
    /// no change until [`Transfer::resume`] or a drop. It may be called again after that.
    pub async fn catch_up(&mut self) -> Result<()> {
        loop {
            let mut earlier_bytes = u64::MAX;
            loop {
                self.source.write_through(&self.log).await?;
                self.begin_if_needed().await?;
                let bytes = self.pass().await?;
                // Producers that are faster than the copy must be paused for longer.
                if bytes <= CAUGHT_UP_BYTES || bytes >= std::mem::replace(&mut earlier_bytes, bytes)
                {
                    break;
                }
            }
            self.pause().await?;
            self.pass().await?;
            if self.is_current() {
                return self.adopt().await;
            }
            self.resume();
        }
    }

    pub fn resume(&mut self) {
        if std::mem::take(&mut self.is_paused) {
            self.source.resume(&self.log);
        }
    }

    /// Whether the log will take no write again in this run, paused or not.
    pub fn has_source_ended(&self) -> bool {
        self.source.stopping.get() || self.source.drive.has_failed()
    }

    /// Removes from the copy's directory what its state does not have. If the copy has not become
    /// the replica, that is everything.
    pub async fn finish(mut self) {
        self.resume();
        self.copy.live.borrow_mut().arrived_bytes = 0;
        if self.copy.presence() == Presence::Arriving {
            // An error has been dealt with, and the next attempt discards the copy again.
            let _ = self.target.discard(&self.copy).await;
        }
        let _lock = self.copy.lock().await;
        if self.copy.state().untidy && self.target.check_running(&self.copy).is_ok() {
            let _ = self.target.tidy(&self.copy, Tails::Keep).await;
        }
    }

    fn check(&self) -> Result<()> {
        self.source.check_running(&self.log)?;
        self.target.check_running(&self.copy)?;
        let is_wanted =
            (self.log.presence(), self.copy.presence()) == (Presence::Leaving, Presence::Arriving);
        is_wanted.then_some(()).ok_or(Error::Deleted)
    }

    /// Gives what all the moves to the target have booked.
    fn book(&self, bytes: u64) -> u64 {
        self.target.drive.book(self.booked_bytes.replace(bytes), bytes)
    }

    fn is_current(&self) -> bool {
        self.rewrites == Some(self.log.live.borrow().rewrites)
    }

    async fn begin_if_needed(&mut self) -> Result<()> {
        if self.is_current() {
            return Ok(());
        }
        self.source.check_running(&self.log)?;
        if self.copy.presence() != Presence::Arriving {
            return Err(Error::Deleted);
        }
        self.target.discard(&self.copy).await?;
        self.copy.live.borrow_mut().arrived_bytes = 0;
        // A copy that cannot fit would only crowd out the target's own producers.
        let size = self.log.state().size();
        if self.book(size) > self.target.open_bytes() && size > 0 {
            self.book(0);
            return Err(Error::Full);
        }
        self.check()?;
        self.target.ensure_created(&self.copy, self.metadata_version);
        self.target.record(&self.copy, Change::Untidy).durable().await?;
        (self.rewrites, self.copied) = (Some(self.log.live.borrow().rewrites), BTreeMap::new());
        self.copied_producers.clear();
        Ok(())
    }

    async fn pause(&mut self) -> Result<()> {
        let _lock = self.source.pause(&self.log).await;
        self.is_paused = true;
        self.source.flush_journal().await?;
        self.check()?;
        let written = async {
            self.source.write_out(&self.log, Offset(i64::MAX), &Default::default()).await?;
            let newest =
                self.source.newest_written(&self.log).filter(|_| self.log.live.borrow().open_ended);
            match newest {
                Some(newest) => self.source.close_segment(&self.log, &newest).await.map(drop),
                None => Ok(()),
            }
        };
        written.await.inspect_err(|error| self.source.settle(&self.log, error))
    }

    /// Copies what the segments have gained, durably, and says how many bytes that was.
    async fn pass(&mut self) -> Result<u64> {
        let (segments, mut bytes) = (self.log.state().segments.clone(), 0);
        for (index, segment) in segments.iter().enumerate().filter(|(_, it)| it.written > 0) {
            let is_closed =
                self.is_paused || segments.get(index + 1).is_some_and(|next| next.written > 0);
            let had = self.copied.get(&segment.base).copied().unwrap_or_default();
            let aborts =
                self.log.state().abort_files.iter().find(|it| it.base == segment.base).copied();
            let indexed = if is_closed { Some(segment.written) } else { had.indexed };
            if had.bytes < segment.written && self.is_current() {
                self.copy_segment(segment, had.bytes).await?;
                bytes += u64::from(segment.written - had.bytes);
            }
            let stale =
                [(Part::Index, indexed != had.indexed), (Part::TimeIndex, indexed != had.indexed)];
            for (part, _) in
                stale.into_iter().chain([(Part::TxnIndex, aborts != had.aborts)]).filter(|it| it.1)
            {
                self.copy_derived(segment.base, part).await?;
            }
            self.copied.insert(segment.base, Copied { bytes: segment.written, indexed, aborts });
        }
        let files = self.log.state().producers.files().to_vec();
        for number in files.iter().map(|file| file.number) {
            if !self.copied_producers.contains(&number) {
                self.copy_derived(Offset(number), Part::Producers).await?;
                self.copied_producers.push(number);
            }
        }
        Ok(bytes)
    }

    async fn copy_segment(&self, segment: &Segment, from: u32) -> Result<()> {
        let (source, log, part) = (&self.source, &*self.log, (segment.base, Part::Log));
        let mut walk = {
            // Under the lock no file is being replaced, and the handle outlives a later removal.
            let _lock = log.lock().await;
            if !self.is_current() || log.state().segments.iter().all(|it| it.base != segment.base) {
                return Ok(());
            }
            source
                .walk_in(log, *segment, Mode::Direct)
                .await
                .map_err(|it| source.report(log, it))?
        };
        walk.seek(from);
        let (input, mut is_sound) = (walk.file.clone(), true);
        let (block, end) =
            (source.disk.block_size().max(self.target.disk.block_size()), segment.written as usize);
        let (output, at) =
            (self.create(part, Mode::Direct).await?, || source.path(log, segment.base, Part::Log));
        for position in (from as usize / block * block..end).step_by(CHUNK_BYTES) {
            let len = CHUNK_BYTES.min(end - position);
            let read =
                input.read(position as u64, len.next_multiple_of(block)).await.doing("read", at)?;
            walk.supply(position, read.clone());
            is_sound = is_sound && self.verify(&mut walk, position + len).await?;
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
                return Err(source.report(log, damage.into()));
            }
            let mut bytes = buffer::aligned(len.next_multiple_of(block));
            bytes.extend_from_slice(&read[..len.min(read.len())]);
            bytes.resize(len.next_multiple_of(block), 0);
            self.target.take_space(len / 2, false)?;
            self.on_target("write", part, || output.write(position as u64, bytes.freeze())).await?;
            self.book(self.booked_bytes.get().saturating_sub(len as u64));
            self.copy.live.borrow_mut().arrived_bytes += len as u64;
        }
        self.on_target("trim", part, || output.set_size(end as u64)).await?;
        self.on_target("sync", part, || output.sync()).await
    }

    /// Checks the batches that start before `stop`. Damage is fenced, and goes along behind its
    /// fence for a repair to look at, so that a failing drive can still be emptied.
    async fn verify(&self, walk: &mut Walk, stop: usize) -> Result<bool> {
        let mut pacer = Pacer::new(&*self.source.runtime);
        while (walk.position as usize) < stop {
            match walk.verified_batch(&self.log).await {
                Ok(Some(_)) => pacer.breathe().await,
                Ok(None) => break,
                Err(_) if !self.is_current() => return Ok(false),
                Err(damage @ Error::Damaged(_)) => {
                    self.source.report(&self.log, damage);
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
        let Ok(input) =
            self.source.open_segment(&self.log, (base, part), Mode::Buffered, Open::Existing).await
        else {
            return Ok(());
        };
        let (output, mut position) = (self.create((base, part), Mode::Buffered).await?, 0);
        while let Some(bytes) =
            input.read(position, CHUNK_BYTES).await.ok().filter(|it| !it.is_empty())
        {
            let len = bytes.len() as u64;
            self.on_target("write", (base, part), || output.write(position, bytes)).await?;
            position += len;
        }
        self.on_target("trim", (base, part), || output.set_size(position)).await?;
        self.on_target("sync", (base, part), || output.sync()).await
    }

    /// Not through the cache of open files, which knows only of the segments that a state has.
    async fn create(
        &self,
        (base, part): (Offset, Part),
        mode: Mode,
    ) -> Result<Rc<dyn crate::io::File>> {
        let (disk, path) = (&self.target.disk, self.target.path(&self.copy, base, part));
        self.on_target("create", (base, part), || {
            disk.create_dir(&self.target.directory(&self.copy))
        })
        .await?;
        self.on_target("create", (base, part), || disk.create(&path, mode)).await
    }

    /// Under the copy's lock, so that nothing is written once the move has been called off.
    async fn on_target<T>(
        &self,
        action: &'static str,
        (base, part): (Offset, Part),
        operation: impl FnOnce() -> crate::io::Op<T>,
    ) -> Result<T> {
        let _lock = self.copy.lock().await;
        self.check()?;
        let done = operation().await.doing(action, || self.target.path(&self.copy, base, part));
        done.inspect_err(|error| self.target.settle(&self.copy, error))
    }

    async fn adopt(&self) -> Result<()> {
        let (target, copy) = (&self.target, &self.copy);
        let _lock = copy.lock().await;
        self.check()?;
        if !self.log.state().segments.is_empty() || !self.copied_producers.is_empty() {
            copy.live.borrow_mut().names_synced = false;
            target.sync_names(copy).await.inspect_err(|error| target.settle(copy, error))?;
        }
        self.check()?;
        // A compaction that was under way may have ended during the syncs.
        if !self.is_current() {
            return Err(Error::OutOfRange);
        }
        let mut state = self.log.state().clone();
        assert_eq!((state.unwritten, state.direct), (0, false), "{} is not at rest", self.log);
        (state.extents, state.swap) = Default::default();
        let commit = target.record(copy, Change::Adopt(Box::new(state)));
        copy.take_after(&self.log);
        commit.durable().await
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.book(0);
        self.resume();
    }
}

//! The group commit. One runs at a time and the next fills meanwhile, so there is no linger, and
//! what has been acknowledged is always an unbroken prefix of the journal.

use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::builder::{Sealed, Touch, Waiters};
use crate::storage::Store;
use crate::storage::URGENT;
use crate::storage::commit::Commit;
use crate::storage::error::{Error, Result};

/// How long after the last commit an empty frame is written to vouch for it.
pub const VOUCH_DELAY: Duration = Duration::from_millis(100);

impl Store {
    /// The commit of the newest entry, which will start by `deadline` on the core's clock.
    pub(in crate::storage) fn commit_by(&self, deadline: Duration) -> Commit {
        let builder = &mut *self.journal.builder.borrow_mut();
        if self.journal.closed.get() {
            builder.waiters.commit.finish(false);
        } else if builder.deadline.is_none_or(|set| deadline < set) {
            builder.deadline = Some(deadline);
            self.journal.wake.notify();
        }
        builder.waiters.commit.clone()
    }

    /// Commits entries that nobody waits for, a little later.
    pub(in crate::storage) fn commit_soon(&self) {
        self.commit_by(self.runtime.now() + VOUCH_DELAY);
    }

    /// Resolves when every entry so far is durable.
    pub(in crate::storage) async fn flush_journal(&self) -> Result<()> {
        let builder = &self.journal.builder;
        if self.journal.durable.get() == builder.borrow().address && builder.borrow().is_empty() {
            return Ok(());
        }
        self.commit_by(Duration::ZERO).durable().await
    }

    pub(in crate::storage) async fn run_committer(self: Rc<Self>) {
        let mut vouch_at = None;
        loop {
            let frames = self.next_frames(vouch_at).await;
            let started = self.runtime.now();
            let result = match self.drive.has_failed() {
                true => Err(Error::Offline),
                false => self.write_frames(&frames).await,
            };
            if let Err(error) = result {
                self.fail(&error);
                return self.close_journal(frames);
            }
            let now = self.runtime.now();
            let empty = super::format::FRAME_HEADER_BYTES as u32;
            vouch_at =
                frames.iter().any(|frame| frame.header.len > empty).then(|| now + VOUCH_DELAY);
            let bytes = frames.iter().map(|frame| frame.bytes.len()).sum();
            self.stats.borrow_mut().observe_commit(bytes, now - started);
            self.finish_frames(frames);
        }
    }

    async fn next_frames(&self, vouch_at: Option<Duration>) -> Vec<Sealed> {
        let builder = &self.journal.builder;
        loop {
            let (now, deadline) = (self.runtime.now(), builder.borrow().deadline);
            let due = deadline.or(vouch_at.filter(|_| builder.borrow().is_empty()));
            if due.is_some_and(|due| due <= now) {
                builder.borrow_mut().wall_ms = self.runtime.wall_ms();
                builder.borrow_mut().seal();
            }
            if !builder.borrow().sealed.is_empty() || self.drive.has_failed() {
                break;
            }
            let changed = self.journal.wake.until(|| {
                let builder = builder.borrow();
                builder.deadline != deadline
                    || !builder.sealed.is_empty()
                    || self.drive.has_failed()
            });
            match due {
                Some(due) => _ = self.runtime.timeout(due - now, changed).await,
                None => changed.await,
            }
        }
        let frames = std::mem::take(&mut builder.borrow_mut().sealed);
        for Sealed { address, bytes, waiters, .. } in &frames {
            self.cache.borrow_mut().add_frame(*address, bytes.clone(), waiters.batches);
        }
        frames
    }

    async fn write_frames(self: &Rc<Self>, frames: &[Sealed]) -> Result<()> {
        for frames in frames.chunk_by(|a, b| a.address.file() == b.address.file()) {
            let last = &frames[frames.len() - 1];
            let (id, end) = (last.address.file(), last.address.position() + last.bytes.len());
            let (file, start) = (self.journal_file(id, end).await?, frames[0].address.position());
            let frames = frames.iter().map(|frame| (frame.address.position(), frame.bytes.clone()));
            let zeros_bytes =
                file.commit(frames, (start, end)).await.map_err(|(action, source)| Error::Io {
                    action,
                    path: self.layout.journal_file(id),
                    source,
                })?;
            let mut stats = self.stats.borrow_mut();
            stats.syncs += 1;
            stats.journal_bytes += zeros_bytes as u64;
        }
        Ok(())
    }

    fn finish_frames(self: &Rc<Self>, frames: Vec<Sealed>) {
        for Sealed { address, header, bytes, waiters } in &frames {
            self.journal.durable.set(match header.last {
                true => {
                    super::Address::journal(self.journal.geometry.file_after(address.file()), 0)
                }
                false => *address + bytes.len(),
            });
            self.journal.durable_bytes.update(|durable| durable + bytes.len() as u64);
            self.journal.builder.borrow_mut().synced = header.sequence;
            let mut stats = self.stats.borrow_mut();
            stats.journal_bytes += bytes.len() as u64;
            stats.journal_batches += u64::from(waiters.batches);
            drop(stats);
            waiters.finish(true);
        }
        for touch in merge(frames) {
            touch.log.made_durable(touch.end, touch.bytes);
            self.choose_route(&touch.log);
        }
        self.trim_cache();
        self.room.notify();
        self.wake_upkeep_if_due();
    }

    fn close_journal(&self, mut frames: Vec<Sealed>) {
        self.journal.closed.set(true);
        let builder = &mut *self.journal.builder.borrow_mut();
        frames.append(&mut builder.sealed);
        frames.iter().for_each(|frame| frame.waiters.finish(false));
        builder.waiters.finish(false);
        self.logs.borrow().values().for_each(|log| log.signal(URGENT));
    }

    /// Makes `commit` finish with the journal's newest entry.
    pub(in crate::storage) fn adopt_commit(&self, commit: Commit) {
        match self.journal.closed.get() {
            true => commit.finish(false),
            false => self.journal.builder.borrow_mut().waiters.adopted.push(commit),
        }
        self.commit_by(Duration::ZERO);
    }
}

/// One touch for each log. Its route depends on its share of the whole commit, and it is the
/// busiest logs whose commits span many frames.
fn merge(mut frames: Vec<Sealed>) -> Vec<Touch> {
    if let [frame] = &mut frames[..] {
        return std::mem::take(&mut frame.waiters.touches);
    }
    let (mut merged, mut places) = (Vec::<Touch>::new(), FxHashMap::default());
    for touch in frames.into_iter().flat_map(|frame| frame.waiters.touches) {
        let place = *places.entry(Rc::as_ptr(&touch.log)).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(known) => (known.end, known.bytes) = (touch.end, known.bytes + touch.bytes),
            None => merged.push(touch),
        }
    }
    merged
}

impl Waiters {
    fn finish(&self, durable: bool) {
        self.commit.finish(durable);
        self.adopted.iter().for_each(|commit| commit.finish(durable));
    }
}

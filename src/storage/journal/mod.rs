//! The journal: one write and one sync make any number of entries durable.
//!
//! It knows nothing of logs. One commit runs at a time and the next fills meanwhile, so there is no
//! linger, and what is durable is always an unbroken prefix.

mod builder;
mod file;
pub mod format;
mod pool;
mod reader;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use self::builder::{FrameBuilder, Sealed};
use self::format::FRAME_HEADER_BYTES;
pub use self::pool::FilePool;
pub use self::reader::JournalReader;
use super::cache::TailCache;
use super::commit::Commit;
use super::dir::{LogDir, SpaceAccount};
use super::error::{Error, Result};
use super::format::address::Address;
use super::format::manifest::Geometry;
use crate::io::sync::Notify;

/// How long after the last commit an empty frame is written to vouch for it.
const VOUCH_DELAY: Duration = Duration::from_millis(100);

/// One core's journal on one drive. Its owner may keep a note of type `N` with each frame.
pub struct Journal<N> {
    dir: Rc<LogDir>,
    cache: Rc<RefCell<TailCache>>,
    files: Rc<FilePool>,
    builder: RefCell<FrameBuilder<N>>,
    durable: Cell<Address>,
    durable_bytes: Cell<u64>,
    /// When an empty frame is due, to vouch for the last commit.
    vouch_at: Cell<Option<Duration>>,
    /// Signalled when there may be something to commit.
    wake: Rc<Notify>,
    /// Set once the drive has failed and every waiter has been told.
    is_closed: Cell<bool>,
}

impl<N: Default> Journal<N> {
    /// An empty journal. It has no file until [`FilePool::create`].
    pub fn new(
        dir: &Rc<LogDir>,
        space: &Rc<SpaceAccount>,
        cache: &Rc<RefCell<TailCache>>,
        geometry: Geometry,
    ) -> Rc<Self> {
        let builder = FrameBuilder::new(geometry, dir.runtime().wall_ms());
        Rc::new(Self {
            files: FilePool::new(dir, space, geometry),
            durable: Cell::new(builder.head()),
            builder: RefCell::new(builder),
            durable_bytes: Cell::new(0),
            vouch_at: Cell::new(None),
            wake: dir.status().new_signal(),
            is_closed: Cell::new(false),
            dir: dir.clone(),
            cache: cache.clone(),
        })
    }

    /// The files that it writes to.
    pub fn files(&self) -> &Rc<FilePool> {
        &self.files
    }

    fn builder_mut(&self) -> RefMut<'_, FrameBuilder<N>> {
        let mut builder = self.builder.borrow_mut();
        builder.note_newest_file(self.files.newest());
        builder
    }

    /// Adds an entry. Nothing is durable on return, and no commit is asked for.
    pub fn add(&self, pieces: &[&[u8]]) {
        self.builder_mut().add(pieces, &[]);
    }

    /// Likewise for an entry that ends in `records`, which have a checksum of their own. It gives
    /// the entry's address, and gives `annotate` the note of its frame.
    pub fn add_batch(
        &self,
        front: &[&[u8]],
        records: &[u8],
        annotate: impl FnOnce(&mut N),
    ) -> Address {
        let mut builder = self.builder_mut();
        let address = builder.add(front, records);
        builder.waiters().batches += 1;
        annotate(&mut builder.waiters().note);
        address
    }

    /// The commit of the newest entry, which will start by `deadline` on the core's clock.
    pub fn commit_by(&self, deadline: Duration) -> Commit {
        let mut builder = self.builder.borrow_mut();
        if self.is_closed.get() {
            builder.waiters().commit.finish(false);
        } else if builder.advance_deadline(deadline) {
            self.wake.notify();
        }
        builder.waiters().commit.clone()
    }

    /// The commit of the newest entry, which will start as soon as the last has ended.
    pub fn commit_now(&self) -> Commit {
        self.commit_by(Duration::ZERO)
    }

    /// Commits entries that nobody waits for, a little later.
    pub fn commit_soon(&self) {
        self.commit_by(self.dir.runtime().now() + VOUCH_DELAY);
    }

    /// Makes `commit` finish with the newest entry.
    pub fn adopt(&self, commit: Commit) {
        match self.is_closed.get() {
            true => commit.finish(false),
            false => self.builder.borrow_mut().waiters().adopted.push(commit),
        }
        self.commit_now();
    }

    /// Every entry so far is durable on return.
    pub async fn sync(&self) -> Result<()> {
        if self.durable.get() == self.open_frame().0 && self.builder.borrow().is_empty() {
            return Ok(());
        }
        self.commit_now().durable().await
    }

    /// Every frame before this address is on disk.
    pub fn durable(&self) -> Address {
        self.durable.get()
    }

    /// The sequence of the last frame that is on disk.
    pub fn synced(&self) -> u64 {
        self.builder.borrow().synced()
    }

    /// The address and the sequence of the frame that is being filled.
    pub fn open_frame(&self) -> (Address, u64) {
        self.builder.borrow().open_frame()
    }

    /// No entry so far is at or after this address, and no later one is before it.
    pub fn head(&self) -> Address {
        self.builder.borrow().head()
    }

    /// How much of its files the journal has gone through so far.
    pub fn used_bytes(&self) -> u64 {
        self.builder.borrow().used_bytes()
    }

    /// The size of the frames that are sealed and not on disk yet.
    pub fn unsynced_bytes(&self) -> u64 {
        self.builder.borrow().sealed_bytes() - self.durable_bytes.get()
    }

    /// Bytes of a frame that no commit has taken yet. After that the cache has them.
    pub fn uncommitted(&self, address: Address, len: usize) -> Option<Bytes> {
        self.builder.borrow().bytes_at(address, len).filter(|_| address.is_journal())
    }

    /// Waits until a commit is due, and makes it. Its frames are durable on return, and it gives
    /// their notes. One call runs at a time. An error takes the drive offline and fails every commit.
    pub async fn commit_next(&self) -> Result<SmallVec<[N; 1]>> {
        let frames = self.next_frames().await;
        let started = self.dir.runtime().now();
        if let Err(error) = self.write(&frames).await {
            self.dir.status().fail(&error);
            self.close(frames);
            return Err(error);
        }
        let now = self.dir.runtime().now();
        let has_entries = frames.iter().any(|frame| frame.header.len > FRAME_HEADER_BYTES as u32);
        self.vouch_at.set(has_entries.then(|| now + VOUCH_DELAY));
        let bytes = frames.iter().map(|frame| frame.bytes.len()).sum();
        self.dir.stats().observe_commit(bytes, now - started);
        Ok(frames.into_iter().map(|frame| self.finish(frame)).collect())
    }

    async fn next_frames(&self) -> Vec<Sealed<N>> {
        let runtime = self.dir.runtime();
        let is_ready = || self.builder.borrow().has_sealed() || self.dir.status().has_failed();
        loop {
            let (now, deadline) = (runtime.now(), self.builder.borrow().deadline());
            let due = deadline.or(self.vouch_at.get().filter(|_| self.builder.borrow().is_empty()));
            if due.is_some_and(|due| due <= now) {
                self.builder_mut().seal(runtime.wall_ms());
            }
            if is_ready() {
                break;
            }
            let changed =
                self.wake.until(|| self.builder.borrow().deadline() != deadline || is_ready());
            match due {
                Some(due) => _ = runtime.timeout(due - now, changed).await,
                None => changed.await,
            }
        }
        let frames = self.builder.borrow_mut().take_sealed();
        for Sealed { address, bytes, waiters, .. } in &frames {
            self.cache.borrow_mut().add_frame(*address, bytes.clone(), waiters.batches);
        }
        frames
    }

    async fn write(&self, frames: &[Sealed<N>]) -> Result<()> {
        if self.dir.status().has_failed() {
            return Err(Error::Offline);
        }
        for frames in frames.chunk_by(|a, b| a.address.file() == b.address.file()) {
            let last = &frames[frames.len() - 1];
            let (id, end) = (last.address.file(), last.address.position() + last.bytes.len());
            let (file, start) = (self.files.writable(id, end).await?, frames[0].address.position());
            let frames = frames.iter().map(|frame| (frame.address.position(), frame.bytes.clone()));
            let zeros_bytes =
                file.commit(frames, (start, end)).await.map_err(|(action, source)| Error::Io {
                    action,
                    path: self.dir.layout().journal_file(id),
                    source,
                })?;
            let mut stats = self.dir.stats();
            stats.syncs += 1;
            stats.journal_bytes += zeros_bytes as u64;
        }
        Ok(())
    }

    fn finish(&self, frame: Sealed<N>) -> N {
        let Sealed { address, next_address, header, bytes, waiters } = frame;
        assert_eq!(self.durable.replace(next_address), address, "a commit has left a gap");
        self.durable_bytes.update(|durable| durable + bytes.len() as u64);
        self.builder.borrow_mut().note_synced(header.sequence);
        let mut stats = self.dir.stats();
        stats.journal_bytes += bytes.len() as u64;
        stats.journal_batches += u64::from(waiters.batches);
        drop(stats);
        waiters.finish(true);
        waiters.note
    }

    fn close(&self, mut frames: Vec<Sealed<N>>) {
        self.is_closed.set(true);
        let mut builder = self.builder.borrow_mut();
        frames.append(&mut builder.take_sealed());
        frames.iter().for_each(|frame| frame.waiters.finish(false));
        builder.waiters().finish(false);
    }
}

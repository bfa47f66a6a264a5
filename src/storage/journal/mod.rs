//! The journal: one write and one sync make any number of entries durable.
//!
//! It knows nothing of logs. A commit starts as soon as the last has ended, and the next fills
//! meanwhile, so there is no linger. One that has grown large does not wait even for that. What is
//! acknowledged is always an unbroken prefix.

mod builder;
mod file;
pub mod format;
mod pool;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::cell::{Cell, RefCell, RefMut};
use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use self::builder::{FrameBuilder, Sealed};
use self::file::JournalFile;
use self::format::FRAME_HEADER_BYTES;
pub use self::pool::FilePool;
pub use self::reader::JournalReader;
use self::writer::{JournalWrite, JournalWriter};
use super::cache::TailCache;
use super::commit::Commit;
use super::dir::{LogDir, SpaceAccount};
use super::error::{Error, Result};
use super::format::address::Address;
use super::format::manifest::Geometry;
use crate::io::sync::Notify;

/// How long after the last commit an empty frame is written to vouch for it.
const VOUCH_DELAY: Duration = Duration::from_millis(100);
const LARGE_FRAME_BYTES: usize = 256 << 10;

/// One core's journal on one drive. Its owner may keep a note of type `N` with each frame.
pub struct Journal<N> {
    dir: Rc<LogDir>,
    cache: Rc<RefCell<TailCache>>,
    files: Rc<FilePool>,
    builder: RefCell<FrameBuilder<N>>,
    writer: RefCell<JournalWriter<N>>,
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
            writer: RefCell::new(JournalWriter::new(dir)),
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
        if builder.open_bytes() >= self.large_frame_bytes() {
            self.wake.notify();
        }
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

    /// Waits until a commit is due, and makes it. It gives the notes of the frames that have become
    /// durable, and later ones may be in flight still. One call runs at a time. An error takes the drive
    /// offline and fails every commit.
    pub async fn commit_next(&self) -> Result<SmallVec<[N; 1]>> {
        let writes = self.next_durable().await.inspect_err(|error| self.close(error))?;
        let frames = || writes.iter().flat_map(|write| &write.frames);
        let has_entries = frames().any(|frame| frame.header.len > FRAME_HEADER_BYTES as u32);
        self.vouch_at.set(has_entries.then(|| self.dir.runtime().now() + VOUCH_DELAY));
        self.dir.observe_commit(frames().map(|frame| frame.bytes.len()).sum(), writes[0].started);
        Ok(writes.into_iter().flat_map(|write| write.frames).map(|it| self.finish(it)).collect())
    }

    async fn next_durable(&self) -> Result<SmallVec<[JournalWrite<N>; 1]>> {
        if self.writer.borrow().is_idle() {
            let (id, end) = self.until_sealed().await?;
            self.start_write((id, self.files.writable(id, end).await?), end);
        }
        poll_fn(|context| {
            self.wake.register(context.waker());
            self.join_writes();
            self.writer.borrow_mut().poll_durable(context)
        })
        .await
    }

    /// Gives the file of the oldest sealed frame, and how much of it is needed.
    async fn until_sealed(&self) -> Result<(u64, usize)> {
        let (runtime, status) = (self.dir.runtime(), self.dir.status());
        let is_ready = || self.builder.borrow().oldest_sealed().is_some() || status.has_failed();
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
        let builder = self.builder.borrow();
        let oldest =
            builder.oldest_sealed().filter(|_| !status.has_failed()).ok_or(Error::Offline)?;
        let id = oldest.address.file();
        Ok((id, oldest.end().max(self.files.geometry().file_bytes(id))))
    }

    /// A frame of this size is written even while others are in flight.
    fn large_frame_bytes(&self) -> usize {
        self.dir.limits().direct_bytes.min(LARGE_FRAME_BYTES)
    }

    fn join_writes(&self) {
        let Some(file) = self.writer.borrow().open_file() else { return };
        let mut builder = self.builder_mut();
        if builder.deadline() == Some(Duration::ZERO)
            && builder.open_bytes() >= self.large_frame_bytes()
        {
            builder.seal(self.dir.runtime().wall_ms());
        }
        drop(builder);
        let end = self.files.geometry().file_bytes(file.0);
        self.start_write(file, end);
    }

    /// Takes the sealed frames that fit in `file` up to `end`, if there are any.
    fn start_write(&self, file: (u64, Rc<JournalFile>), end: usize) {
        let fits = |frame: &Sealed<N>| frame.address.file() == file.0 && frame.end() <= end;
        let frames = self.builder.borrow_mut().take_sealed(fits);
        for Sealed { address, bytes, waiters, .. } in &frames {
            self.cache.borrow_mut().add_frame(*address, bytes.clone(), waiters.batches);
        }
        if !frames.is_empty() {
            self.writer.borrow_mut().push(file, frames);
        }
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

    fn close(&self, error: &Error) {
        self.dir.status().fail(error);
        self.is_closed.set(true);
        self.writer.borrow_mut().fail();
        let mut builder = self.builder.borrow_mut();
        builder.take_sealed(|_| true).iter().for_each(|frame| frame.waiters.finish(false));
        builder.waiters().finish(false);
    }
}

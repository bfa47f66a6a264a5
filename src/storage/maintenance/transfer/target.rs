//! The side of a move that is written to.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;

use crate::io::{File, Mode, Op};
use crate::record::Offset;
use crate::storage::dir::{LogDir, SpaceAccount};
use crate::storage::edit::{LogEditor, Tails, Truncator};
use crate::storage::error::{Action, Doing, Error, Result};
use crate::storage::format::layout::Part;
use crate::storage::local::LocalLog;
use crate::storage::log::{Change, Log, Presence};
use crate::storage::recorder::Recorder;
use crate::storage::segment::SegmentWriter;

/// Fails once the move has been called off.
type Check<'a> = &'a dyn Fn() -> Result<()>;

/// The copy that is arriving, with the parts of its store that a move needs.
pub struct Target {
    log: Rc<LocalLog>,
    metadata_version: u64,
    dir: Rc<LogDir>,
    space: Rc<SpaceAccount>,
    recorder: Rc<Recorder>,
    editor: Rc<LogEditor>,
    truncator: Rc<Truncator>,
    /// The room on the drive that other moves must leave for the rest of this one.
    booked_bytes: Cell<u64>,
}

impl Target {
    /// The metadata of `metadata_version` names the copy.
    pub fn new(
        log: Rc<LocalLog>,
        metadata_version: u64,
        dir: &Rc<LogDir>,
        space: &Rc<SpaceAccount>,
        recorder: &Rc<Recorder>,
        editor: &Rc<LogEditor>,
        truncator: &Rc<Truncator>,
    ) -> Self {
        let booked_bytes = Cell::new(0);
        Self {
            log,
            metadata_version,
            dir: dir.clone(),
            space: space.clone(),
            recorder: recorder.clone(),
            editor: editor.clone(),
            truncator: truncator.clone(),
            booked_bytes,
        }
    }

    /// The copy itself.
    pub(super) fn log(&self) -> &LocalLog {
        &self.log
    }

    /// The copy's data directory.
    pub(super) fn dir(&self) -> &LogDir {
        &self.dir
    }

    /// Its drive's unit of direct I/O.
    pub(super) fn block_size(&self) -> usize {
        self.dir.disk().block_size()
    }

    /// Drops whatever an earlier attempt has copied, durably.
    pub(super) async fn empty(&self) -> Result<()> {
        if self.log.availability().presence() != Presence::Arriving {
            return Err(Error::Deleted);
        }
        self.truncator.discard(&self.log).await?;
        self.log.count_arrived(|_| 0);
        Ok(())
    }

    /// Gives what all the moves to the drive have booked.
    fn book(&self, bytes: u64) -> u64 {
        self.dir.status().drive().book(self.booked_bytes.replace(bytes), bytes)
    }

    /// Books room for the whole log. A copy that cannot fit would only crowd out the drive's own
    /// producers.
    pub(super) fn make_room(&self, bytes: u64) -> Result<()> {
        if self.book(bytes) > self.space.producer_bytes() && bytes > 0 {
            self.book(0);
            return Err(Error::Full);
        }
        Ok(())
    }

    /// On return the journal durably says that the copy's directory may have files.
    pub(super) async fn announce(&self) -> Result<()> {
        self.recorder.ensure_created(&self.log, self.metadata_version);
        self.recorder.record(&self.log, Change::Untidy).durable().await
    }

    /// Takes the space for a write. Unlike an append's, its bytes are written once.
    pub(super) fn take_space(&self, bytes: usize) -> Result<()> {
        self.space.take(bytes / 2, false)
    }

    /// Notes that so many more bytes of the segments are there.
    pub(super) fn note_arrived(&self, bytes: u64) {
        self.book(self.booked_bytes.get().saturating_sub(bytes));
        self.log.count_arrived(|arrived| arrived + bytes);
    }

    /// Opens or makes a file of the copy. It bypasses the cache of open files, which knows only of
    /// the segments that a state has.
    pub(super) async fn create<'a>(
        &'a self,
        (base, part): (Offset, Part),
        mode: Mode,
        check: Check<'a>,
    ) -> Result<Output<'a>> {
        let (disk, files) = (self.dir.disk(), self.log.files());
        let guard = Guard { log: &self.log, path: files.path(base, part), check };
        guard.run(Action::Create, || disk.create_dir(&files.directory())).await?;
        let file = guard.run(Action::Create, || disk.create(&guard.path, mode)).await?;
        Ok(Output { guard, file })
    }

    /// Gives the copy the state of `source`, durably. The copy's files must be durable already.
    pub(super) async fn adopt(&self, source: &Log, writer: &SegmentWriter<'_>) -> Result<()> {
        let mut state = source.state().clone();
        assert_eq!((state.unwritten, state.direct), (0, false), "{source} is not at rest");
        (state.extents, state.swap) = Default::default();
        let commit = self.recorder.record(&self.log, Change::Adopt(Box::new(state)));
        self.log.take_after(source.transient());
        writer.leave_file(self.log.state().segments.last());
        commit.durable().await
    }

    /// Removes the files that the copy's state does not have.
    pub(super) async fn clean_up(&self) {
        self.log.count_arrived(|_| 0);
        if self.log.availability().presence() == Presence::Arriving {
            // An error has been dealt with, and the next attempt discards the copy again.
            let _ = self.truncator.discard(&self.log).await;
        }
        let writer = self.log.lock().await;
        if self.log.state().untidy && self.log.check_running().is_ok() {
            let _ = self.editor.tidy(&self.log, &writer, Tails::Keep).await;
        }
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        self.book(0);
    }
}

/// Runs each operation on one file under the copy's lock, so that nothing is written once the move
/// has been called off.
struct Guard<'a> {
    log: &'a LocalLog,
    path: PathBuf,
    check: Check<'a>,
}

impl Guard<'_> {
    async fn run<T>(&self, action: Action, operation: impl FnOnce() -> Op<T>) -> Result<T> {
        let _writer = self.log.lock().await;
        (self.check)()?;
        let done = operation().await.doing(action, || self.path.clone());
        done.inspect_err(|error| self.log.on_write_error(error))
    }
}

/// A file of the copy that is being written.
pub struct Output<'a> {
    guard: Guard<'a>,
    file: Rc<dyn File>,
}

impl Output<'_> {
    /// The bytes are not durable on return.
    pub async fn write(&self, position: u64, bytes: Bytes) -> Result<()> {
        self.guard.run(Action::Write, || self.file.write(position, bytes)).await
    }

    /// Gives the file its length. Its bytes are durable on return, and its name is not.
    pub async fn finish(&self, len: u64) -> Result<()> {
        self.guard.run(Action::Trim, || self.file.set_size(len)).await?;
        self.guard.run(Action::Sync, || self.file.sync()).await
    }
}

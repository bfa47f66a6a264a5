//! One core's hold on one data directory: what every part of a store is given.

mod background;
mod limits;
mod open_files;
mod shared;
mod space;
mod stats;
mod status;

use std::cell::RefMut;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use self::background::{Admitted, BackgroundBudget};
pub use self::limits::Limits;
pub use self::open_files::{FileKey, Open, OpenFiles};
pub use self::shared::SharedDrive;
pub use self::space::{SpaceAccount, drop_ballast};
pub use self::stats::{Levels, Share, Stats, Traffic};
pub use self::status::Status;
use super::error::{Action, Doing, Result};
use super::format::layout::Layout;
use crate::io::sync::Promise;
use crate::io::{Disk, Pacer, Priority, Runtime, system};

/// A data directory with the core's clock, the store's limits and its open files.
pub struct LogDir {
    runtime: Rc<dyn Runtime>,
    disk: Rc<dyn Disk>,
    limits: Limits,
    status: Rc<Status>,
    files: OpenFiles,
    background: BackgroundBudget,
}

impl LogDir {
    /// It touches no file.
    pub fn new(
        runtime: Rc<dyn Runtime>,
        disk: Rc<dyn Disk>,
        drive: Arc<SharedDrive>,
        limits: Limits,
    ) -> Rc<Self> {
        let files = OpenFiles::new(disk.clone(), limits.cached_files);
        let status = Status::new(drive);
        let background = BackgroundBudget::new(&runtime, &status);
        Rc::new(Self { runtime, disk, limits, status, files, background })
    }

    /// The core's clock and executor.
    pub fn runtime(&self) -> &Rc<dyn Runtime> {
        &self.runtime
    }

    /// The file system.
    pub fn disk(&self) -> &Rc<dyn Disk> {
        &self.disk
    }

    /// Where each file is.
    pub fn layout(&self) -> &Layout {
        self.status.drive().layout()
    }

    /// The bounds that the store keeps to.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Whether the store is in service.
    pub fn status(&self) -> &Rc<Status> {
        &self.status
    }

    /// The store's counters, to add to.
    pub fn stats(&self) -> RefMut<'_, Stats> {
        self.status.stats()
    }

    /// The cache of descriptors.
    pub fn files(&self) -> &OpenFiles {
        &self.files
    }

    /// What I/O that no producer waits for must go through.
    pub fn background(&self) -> &BackgroundBudget {
        &self.background
    }

    /// Counts a commit that began at `started`, and has just become durable.
    pub fn observe_commit(&self, bytes: usize, started: Duration) {
        let now = self.runtime.now();
        self.stats().observe_commit(bytes, now - started);
        self.background.observe_commit(bytes, now - started, now);
    }

    /// For a long loop, which must let the core do other work.
    pub fn pacer(&self) -> Pacer<'_> {
        Pacer::new(&*self.runtime)
    }

    /// Starts a task in the foreground queue.
    #[track_caller]
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.runtime.spawn(Priority::Foreground, Box::pin(task));
    }

    /// Runs `work` to its end even if the caller is dropped, as a fetch may be. Dropped midway, work
    /// that writes files would give up the log's lock with a write still in flight.
    pub async fn detach<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> T {
        let outcome = Promise::new();
        let promise = outcome.clone();
        self.spawn(async move { promise.fulfil(work.await) });
        outcome.take().await
    }

    /// The names in `directory` are durable on return.
    pub async fn sync_directory(&self, directory: PathBuf) -> Result<()> {
        self.stats().syncs += 1;
        match self.disk.sync_dir(&directory).await {
            Err(error) if system::out_of_descriptors(&error) => {
                Err(error).doing(Action::Open, || directory)
            }
            result => result.doing(Action::Sync, || directory),
        }
    }
}

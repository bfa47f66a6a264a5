//! One core's logs on one drive, with their journal.

use std::cell::{Cell, RefCell};
use std::future::Future;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::cache::Cache;
use super::commit::Commit;
use super::drain::Backlog;
use super::error::{Damage, Error, Result};
use super::expander::Expander;
use super::files::Files;
use super::journal::{Geometry, Journal};
use super::layout::Layout;
use super::log::{Change, Log, LogId, LogState, Presence, URGENT};
use super::producers::ProducerArchive;
use super::segment::Verifier;
use super::{Limits, Manifest, SharedDrive, Stats};
use crate::config::TopicConfig;
use crate::io::sync::{Budget, Notify, Promise};
use crate::io::{Disk, Priority, Runtime};
use crate::protocol::{ApiError, ErrorCode, Str, Uuid};

/// How long work waits before it tries again for space or a descriptor.
const SHORTAGE_WAIT: Duration = Duration::from_millis(250);

/// Sums over all the logs, by which memory and disk space are budgeted.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub extents: usize,
    pub producers: usize,
    pub unwritten_bytes: u64,
    pub undrained_logs: usize,
}

impl Totals {
    fn of(state: &LogState) -> Self {
        Self {
            extents: state.extents.len(),
            producers: state.producers.entries().len(),
            unwritten_bytes: state.unwritten_bytes,
            undrained_logs: usize::from(state.unwritten > 0),
        }
    }

    fn moved(self, from: Self, to: Self) -> Self {
        Self {
            extents: self.extents + to.extents - from.extents,
            producers: self.producers + to.producers - from.producers,
            unwritten_bytes: self.unwritten_bytes + to.unwritten_bytes - from.unwritten_bytes,
            undrained_logs: self.undrained_logs + to.undrained_logs - from.undrained_logs,
        }
    }
}

/// Nothing in a store is shared with another core but its [`SharedDrive`].
pub struct Store {
    this: Weak<Self>,
    pub(super) runtime: Rc<dyn Runtime>,
    pub(super) disk: Rc<dyn Disk>,
    pub(super) drive: Arc<SharedDrive>,
    pub(super) layout: Layout,
    pub(super) limits: Limits,
    pub(super) logs: RefCell<FxHashMap<LogId, Rc<Log>>>,
    pub(super) totals: Cell<Totals>,
    pub(super) journal: Journal,
    pub(super) backlog: Backlog,
    pub(super) cache: RefCell<Cache>,
    pub(super) files: Files,
    pub(super) verifier: Verifier,
    pub(super) expander: Expander,
    pub(super) archive: ProducerArchive,
    pub(super) write_buffers: Rc<Budget>,
    pub(super) tail_blocks: Rc<Budget>,
    /// Bytes that wait for a direct write.
    pub(super) staged_bytes: Cell<usize>,
    pub(super) direct_logs: Cell<usize>,
    pub(super) space: super::space::Account,
    /// Signalled when producers that were held back may go on.
    pub(super) room: Notify,
    pub(super) stopping: Cell<bool>,
    pub stats: RefCell<Stats>,
}

impl Store {
    pub(super) fn new(
        runtime: Rc<dyn Runtime>,
        disk: Rc<dyn Disk>,
        drive: Arc<SharedDrive>,
        limits: Limits,
        (manifest, shard): (Manifest, usize),
    ) -> Rc<Self> {
        let geometry = Geometry { manifest, shard, file_max_bytes: limits.journal_file_bytes };
        Rc::new_cyclic(|this| Self {
            this: this.clone(),
            journal: Journal::new(geometry, runtime.wall_ms()),
            backlog: Backlog::default(),
            cache: RefCell::new(Cache::new(limits.tail_bytes, limits.cache_bytes)),
            files: Files::new(limits.cached_files),
            archive: ProducerArchive::new(limits.producer_filter_bytes),
            verifier: Verifier::new(runtime.clone()),
            expander: Expander::new(runtime.clone()),
            write_buffers: Budget::new(limits.write_buffer_bytes),
            tail_blocks: Budget::new(limits.tail_block_bytes),
            layout: drive.layout.clone(),
            logs: RefCell::default(),
            totals: Cell::default(),
            staged_bytes: Cell::new(0),
            direct_logs: Cell::new(0),
            space: Default::default(),
            room: Notify::default(),
            stopping: Cell::new(false),
            stats: RefCell::default(),
            runtime,
            disk,
            drive,
            limits,
        })
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn drive_id(&self) -> Uuid {
        self.drive.id
    }

    pub fn find(&self, id: LogId) -> Option<Rc<Log>> {
        self.logs.borrow().get(&id).cloned()
    }

    /// The log, made empty if it is new. It has no trace on disk until its first append.
    pub fn log(&self, id: LogId, topic: &Str, config: &Arc<TopicConfig>) -> Rc<Log> {
        let new = || Log::new(id, topic.clone(), config.clone(), LogState::default());
        self.logs.borrow_mut().entry(id).or_insert_with(new).clone()
    }

    pub fn logs(&self) -> Vec<Rc<Log>> {
        self.logs.borrow().values().cloned().collect()
    }

    pub(super) fn adopt(&self, log: Rc<Log>) {
        self.totals.set(self.totals.get().moved(Totals::default(), Totals::of(&log.state())));
        self.logs.borrow_mut().insert(log.id, log);
    }

    /// Every change to a log's state goes through here, which keeps the totals true.
    pub(super) fn update<T>(&self, log: &Log, change: impl FnOnce(&mut LogState) -> T) -> T {
        let state = &mut *log.state.borrow_mut();
        let before = Totals::of(state);
        let result = change(state);
        self.totals.set(self.totals.get().moved(before, Totals::of(state)));
        result
    }

    /// Applies a change and journals it. It is durable when the commit is.
    pub(super) fn record(&self, log: &Log, change: Change) -> Commit {
        self.update(log, |state| state.apply(&change));
        self.journal.builder.borrow_mut().change(log.id, &change);
        self.commit_by(Duration::ZERO)
    }

    /// Whether the log can be used.
    pub fn check(&self, log: &Log) -> Result<()> {
        if self.drive.has_failed() {
            return Err(Error::Offline);
        }
        if log.live.borrow().deleted {
            return Err(Error::Deleted);
        }
        log.state().damage.clone().map_or(Ok(()), |damage| Err(Error::Damaged(damage)))
    }

    /// Whether a client may be told what the log holds. One that has moved may be emptied under a
    /// request that began before, whose client must not take that for the partition's state.
    pub(super) fn check_present(&self, log: &Log) -> Result<()> {
        if matches!(log.presence(), Presence::Arriving | Presence::Departed) {
            let message = "The replica has moved; try again.";
            return Err(Error::Refused(ApiError::new(ErrorCode::NOT_LEADER_OR_FOLLOWER, message)));
        }
        self.check(log)
    }

    /// Takes a log out of service until it is repaired. Nothing of it is cut or freed.
    pub(super) fn fence(&self, log: &Log, damage: Box<Damage>) {
        let (start, end) = (log.state().start, log.state().end);
        tracing::error!(partition = %log, %start, %end, "fenced: {}", Error::Damaged(damage.clone()));
        self.stats.borrow_mut().damage_found += 1;
        self.update(log, |state| state.damage = Some(damage));
        log.signal(URGENT);
    }

    /// Deals with an error from writing a log's files: damage fences the log, a shortage is
    /// waited out by the caller, and anything else takes the drive offline.
    pub(super) fn settle(&self, log: &Log, error: &Error) {
        match error {
            Error::Damaged(damage) if log.state().damage.is_none() => {
                self.fence(log, damage.clone())
            }
            Error::Io { .. } if !error.is_shortage() => self.fail(error),
            _ => {}
        }
    }

    /// Takes the drive offline. After a failed write or sync nobody knows what is on it, so
    /// nothing more is acknowledged or freed, and the next start works from the journal.
    pub(super) fn fail(&self, error: &Error) {
        if self.drive.fail() {
            let drive = self.layout.root().display();
            tracing::error!(%drive, "{error}; the drive's partitions are offline until a restart");
        }
        self.journal.wake.notify();
        self.backlog.wake.notify();
        self.room.notify();
    }

    /// Runs `work` until it ends with anything but a shortage of space or descriptors.
    pub(super) async fn outlast_shortage<T, F: Future<Output = Result<T>>>(
        &self,
        mut work: impl FnMut() -> F,
    ) -> Result<T> {
        loop {
            match work().await {
                Err(error) if error.is_shortage() && !self.stopping.get() => {
                    self.note_shortage(&error).await;
                    self.runtime.sleep(SHORTAGE_WAIT).await;
                    if self.drive.has_failed() {
                        return Err(Error::Offline);
                    }
                }
                result => return result,
            }
        }
    }

    /// Runs `work` to its end even if the caller is dropped, as a fetch may be. Dropped midway, work
    /// that writes files would give up the log's lock with a write still in flight.
    pub(super) async fn detach<T: 'static>(
        &self,
        log: &Log,
        work: impl AsyncFnOnce(&Self, &Rc<Log>) -> Result<T> + 'static,
    ) -> Result<T> {
        let log = self.find(log.id).filter(|found| std::ptr::eq(&**found, log));
        let (store, log) = self.this.upgrade().zip(log).ok_or(Error::Deleted)?;
        let outcome = Promise::new();
        let promise = outcome.clone();
        self.spawn(async move { promise.fulfil(work(&store, &log).await) });
        outcome.take().await
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.runtime.spawn(Priority::Foreground, Box::pin(task));
    }
}

//! The direct route: a busy log's batches go straight to its segments, and so are written once.
//!
//! A durable journal entry names the log first, so that recovery knows whose files to scan. Each
//! batch is acknowledged after its own file's sync, and a later frame vouches for it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::policy::{DIRECT_IDLE_MAX, RoutePolicy};
use crate::record::Offset;
use crate::storage::cache::{Spans, TailCache};
use crate::storage::dir::LogDir;
use crate::storage::error::Result;
use crate::storage::flush::{Backlog, Flusher};
use crate::storage::format::address::{Address, Extent};
use crate::storage::local::LocalLog;
use crate::storage::log::Change;
use crate::storage::recorder::Recorder;
use crate::storage::segment::{SegmentWriter, WriteMode};

/// The most that recovery may have to scan for want of a frame that vouches for it.
const UNVOUCHED_BYTES: usize = 8 << 20;

/// Runs a task for each direct log, which writes and syncs that log's staged batches.
pub struct DirectWriter {
    dir: Rc<LogDir>,
    recorder: Rc<Recorder>,
    cache: Rc<RefCell<TailCache>>,
    backlog: Rc<Backlog>,
    flusher: Rc<Flusher>,
    policy: RoutePolicy,
    tasks: Cell<usize>,
}

/// One log's time on the direct route.
struct Task {
    log: Rc<LocalLog>,
    unvouched_bytes: Cell<usize>,
}

impl DirectWriter {
    /// No log is direct at first.
    pub fn new(
        dir: &Rc<LogDir>,
        recorder: &Rc<Recorder>,
        cache: &Rc<RefCell<TailCache>>,
        backlog: &Rc<Backlog>,
        flusher: &Rc<Flusher>,
    ) -> Rc<Self> {
        let policy = RoutePolicy::new(dir.limits());
        Rc::new(Self {
            dir: dir.clone(),
            recorder: recorder.clone(),
            cache: cache.clone(),
            backlog: backlog.clone(),
            flusher: flusher.clone(),
            policy,
            tasks: Cell::new(0),
        })
    }

    /// How many logs are direct, or have yet to finish leaving.
    pub fn count(&self) -> usize {
        self.tasks.get()
    }

    /// Puts a log on the direct route, until its commits shrink or stop or it is asked to leave.
    pub(super) fn take_on(self: &Rc<Self>, log: &Rc<LocalLog>) {
        self.tasks.update(|count| count + 1);
        log.route().enter_direct(self.recorder.record(log, Change::Direct(true)));
        self.dir.spawn(self.clone().run(Task { log: log.clone(), unvouched_bytes: Cell::new(0) }));
    }

    async fn run(self: Rc<Self>, task: Task) {
        let (log, route, runtime) = (&task.log, task.log.route(), self.dir.runtime());
        let writer = loop {
            let is_busy = route.has_work()
                || runtime.timeout(DIRECT_IDLE_MAX, route.until_work()).await.is_some();
            let writer = log.lock().await;
            if !is_busy || !self.policy.stays_direct(route.commit_bytes()) || route.is_leaving() {
                break writer;
            }
            if let Err(error) = self.commit(&task, &writer).await {
                log.on_write_error(&error);
                break writer;
            }
            writer.update_indexes(WriteMode::Direct).await;
        };
        self.recorder.journal_staged(log, &writer);
        route.end_direct();
        if log.check().is_ok() {
            self.recorder.record(log, Change::Direct(false));
            if let Err(error) = writer.release_preallocation().await {
                log.on_write_error(&error);
            }
        }
        self.tasks.update(|count| count - 1);
        self.dir.status().room().notify();
    }

    /// What is staged now is durable on return.
    async fn commit(&self, task: &Task, writer: &SegmentWriter<'_>) -> Result<()> {
        let (log, runtime) = (&task.log, self.dir.runtime());
        log.route().journalled().durable().await?;
        log.check()?;
        let (commit, end, started) = (log.route().take_commit(), log.state().end, runtime.now());
        match self.write_staged(task, writer, end).await {
            Ok(bytes) => {
                self.dir.stats().observe_commit(bytes, runtime.now() - started);
                log.route().observe_commit(bytes);
                log.note_durable(end, bytes);
                commit.finish(true);
                self.backlog.note_commit();
                Ok(())
            }
            Err(error) => {
                // The batches are still staged: the journal takes them, or fails them.
                log.on_write_error(&error);
                self.recorder.journal_staged(log, writer);
                self.recorder.journal().adopt(commit);
                Err(error)
            }
        }
    }

    /// Each write starts at the file's written end, so it takes along what the journal alone had.
    async fn write_staged(
        &self,
        task: &Task,
        writer: &SegmentWriter<'_>,
        end: Offset,
    ) -> Result<usize> {
        let (log, mut bytes) = (&task.log, 0);
        while log.state().written_end() < end {
            let written = self.flusher.write_next(log, writer, end, &Spans::default()).await?;
            writer.sync_written(&written).await?;
            let address = self.cache.borrow_mut().add_direct(written.buffer().clone());
            bytes += self.vouch(task, written.batches());
            writer.finish(written, Some(address));
            self.flusher.forget_written(log);
        }
        Ok(bytes)
    }

    /// Journals the headers of the staged batches among the oldest `count` unwritten ones.
    fn vouch(&self, task: &Task, count: usize) -> usize {
        let is_staged = |extent: &&Extent| extent.address == Address::STAGED;
        let staged = task.log.state().unwritten_extents().take(count).filter(is_staged).count();
        let bytes = self.recorder.vouch(&task.log, staged);
        let unvouched = task.unvouched_bytes.get() + bytes;
        task.unvouched_bytes.set(unvouched % UNVOUCHED_BYTES);
        if unvouched >= UNVOUCHED_BYTES {
            self.recorder.journal().commit_now();
        } else if staged > 0 {
            self.recorder.journal().commit_soon();
        }
        self.dir.stats().direct_batches += staged as u64;
        bytes
    }
}

//! The direct route: a busy log's batches go straight to its segments, and so are written once.
//!
//! A durable journal entry names the log first, so that recovery knows whose files to scan. Each
//! batch is acknowledged after its own file's sync, and a later frame vouches for it. A few writes are in
//! flight at once, so that the drive has work while a sync ends and the next buffer is gathered.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use super::policy::{DIRECT_IDLE_MAX, DIRECT_IN_FLIGHT_BYTES, RoutePolicy};
use crate::io::sync::{Budget, Permit};
use crate::record::Offset;
use crate::storage::cache::{Spans, TailCache};
use crate::storage::commit::Commit;
use crate::storage::dir::LogDir;
use crate::storage::error::Result;
use crate::storage::flush::{Backlog, Flusher};
use crate::storage::format::address::{Address, Extent};
use crate::storage::local::LocalLog;
use crate::storage::log::Change;
use crate::storage::pipeline::Pipeline;
use crate::storage::recorder::Recorder;
use crate::storage::segment::{SegmentWrite, SegmentWriter, WriteMode};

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
    /// The bytes of all logs' groups that have been taken and are not durable yet.
    in_flight: Rc<Budget>,
}

/// One log's time on the direct route.
struct Task {
    log: Rc<LocalLog>,
    unvouched_bytes: Cell<usize>,
}

/// The batches that were staged at one moment, which are acknowledged together.
struct Group {
    commit: Commit,
    end: Offset,
    started: Duration,
    bytes: usize,
    _in_flight: Permit,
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
            in_flight: Budget::new(DIRECT_IN_FLIGHT_BYTES),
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
            let mut groups = VecDeque::new();
            if let Err(error) = self.commit(&task, &writer, &mut groups).await {
                // The batches are still staged: the journal takes them, or fails them.
                log.on_write_error(&error);
                self.recorder.journal_staged(log, &writer);
                groups.into_iter().for_each(|group| self.recorder.journal().adopt(group.commit));
                break writer;
            }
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

    /// What is staged now is durable on return, and so is what has joined it meanwhile. After an
    /// error no write is in flight, and `groups` has those that are not durable.
    async fn commit(
        &self,
        task: &Task,
        writer: &SegmentWriter<'_>,
        groups: &mut VecDeque<Group>,
    ) -> Result<()> {
        let (log, mut pipeline) = (&task.log, Pipeline::default());
        log.route().journalled().durable().await?;
        log.check()?;
        groups.push_back(self.take_group(log));
        loop {
            self.acknowledge(log, groups);
            writer.update_indexes(WriteMode::Direct).await;
            let Some(Group { end, .. }) = groups.back() else { return Ok(()) };
            if pipeline.is_empty() {
                // It starts at the file's written end, so it takes along what the journal alone had.
                let write = self
                    .flusher
                    .prepare(log, writer, (*end, usize::MAX), &Spans::default())
                    .await?;
                pipeline.push(Box::pin(writer.write(&write, None)), write);
            }
            let durable = poll_fn(|context| {
                while self
                    .add_write((log, writer), &mut pipeline, groups, context.waker())
                    .is_some()
                {}
                pipeline.poll_durable(context, |newest| Box::pin(writer.sync_through(newest)))
            });
            for write in durable.await? {
                let address = self.cache.borrow_mut().add_direct(write.buffer().clone());
                let bytes = self.vouch(task, write.batches());
                let group = groups.iter_mut().find(|group| group.end >= write.end());
                group.expect("each write is part of a group").bytes += bytes;
                writer.finish(&write, WriteMode::Direct, Some(address));
                self.flusher.forget_written(log);
            }
        }
    }

    fn take_group(&self, log: &LocalLog) -> Group {
        let _in_flight = self.in_flight.take(log.route().waiting_bytes());
        let (commit, started) = (log.route().take_commit(), self.dir.runtime().now());
        Group { commit, end: log.state().end, started, bytes: 0, _in_flight }
    }

    /// Starts a write behind those in flight, if one is worth it. Whoever waits for the log's lock
    /// gets it once those have ended.
    fn add_write<'w>(
        &self,
        (log, writer): (&LocalLog, &'w SegmentWriter<'_>),
        pipeline: &mut Pipeline<'w, SegmentWrite>,
        groups: &mut VecDeque<Group>,
        waker: &Waker,
    ) -> Option<()> {
        let (previous, route, in_flight) =
            (pipeline.newest()?, log.route(), pipeline.items().len());
        if previous.end() >= groups.back()?.end {
            route.watch(waker);
            let may_go_on = !self.in_flight.is_contended()
                && !writer.is_wanted()
                && !route.is_leaving()
                && log.check().is_ok();
            (may_go_on && self.policy.adds_write(in_flight, route.waiting_bytes())).then_some(())?;
            groups.push_back(self.take_group(log));
        }
        self.policy.adds_write(in_flight, usize::MAX).then_some(())?;
        let skipped: usize = pipeline.items().map(SegmentWrite::batches).sum();
        // Batches that are in the journal may have to be read back, so they wait for an empty pipeline.
        let first = (skipped + route.staged_count()).checked_sub(log.state().unwritten)?;
        let gather = |count, out: &mut _| route.copy_staged(first..first + count, out);
        let write = writer.prepare_after((previous, skipped), groups.back()?.end, gather)?;
        let step = writer.write(&write, Some(previous));
        pipeline.push(Box::pin(step), write);
        self.dir.stats().pipelined_writes += 1;
        Some(())
    }

    fn acknowledge(&self, log: &LocalLog, groups: &mut VecDeque<Group>) {
        let written_end = log.state().written_end();
        while let Some(Group { commit, end, started, bytes, .. }) =
            groups.pop_front_if(|it| it.end <= written_end)
        {
            self.dir.observe_commit(bytes, started);
            log.route().observe_commit(bytes);
            log.note_durable(end, bytes);
            commit.finish(true);
            self.backlog.note_commit();
        }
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

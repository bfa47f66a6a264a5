//! The direct route: a busy log's batches go straight to its segments, and so are written once.
//!
//! A durable journal entry names the log first, so that recovery knows whose files to scan. Each
//! batch is acknowledged after its own file's sync, and a later frame vouches for it.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::Store;
use super::address::Address;
use super::commit::Commit;
use super::error::Result;
use super::log::{Change, Log};
use crate::io::sync::{Notify, Permit};
use crate::record::{Batch, Offset};

/// Every direct log has syncs of its own. Past this many, one journal sync is cheaper.
const DIRECT_LOGS_MAX: usize = 32;
const IDLE: Duration = Duration::from_secs(1);
/// A log with this much in the journal alone is drained without waiting for a round.
const EAGER_DRAIN_BYTES: u64 = 1 << 20;
/// The most that recovery may have to scan for want of a frame that vouches for it.
const UNVOUCHED_BYTES: usize = 8 << 20;

pub struct Direct {
    /// Batches that are in the log and nowhere on disk, each with whether it starts a segment.
    pub staged: VecDeque<(Batch, bool)>,
    /// What the batches that no write has taken yet wait for.
    commit: Commit,
    /// The newest journal entry that must be durable before the log's files are written.
    journalled: Commit,
    unvouched_bytes: usize,
    leaving: bool,
    wake: Rc<Notify>,
}

impl Direct {
    pub fn stage(&mut self, batch: Batch, roll: bool) -> Commit {
        self.staged.push_back((batch, roll));
        self.wake.notify();
        self.commit.clone()
    }
}

impl Log {
    fn with_direct<T>(&self, use_it: impl FnOnce(&mut Direct) -> T) -> T {
        use_it(self.live.borrow_mut().direct.as_mut().expect("only its task ends a direct route"))
    }
}

impl Store {
    /// Called when a journal commit has taken some of the log.
    pub(super) fn choose_route(self: &Rc<Self>, log: &Rc<Log>) {
        let mut live = log.live.borrow_mut();
        if live.direct.is_some() || live.deleted || live.paused || self.stopping.get() {
            return;
        }
        let unwritten_bytes = log.state().unwritten_bytes;
        let small_backlog = unwritten_bytes <= 4 * EAGER_DRAIN_BYTES + 2 * live.commit_bytes as u64;
        let busy = live.commit_bytes >= self.limits.direct_bytes;
        let most = DIRECT_LOGS_MAX.min(self.limits.concurrent_writes);
        if busy && small_backlog && self.direct_logs.get() < most && !self.is_full() {
            self.direct_logs.update(|count| count + 1);
            live.direct = Some(Box::new(Direct {
                staged: VecDeque::new(),
                commit: Commit::default(),
                journalled: self.record(log, Change::Direct(true)),
                unvouched_bytes: 0,
                leaving: false,
                wake: Rc::default(),
            }));
            self.spawn(self.clone().run_direct(log.clone()));
        } else if unwritten_bytes >= EAGER_DRAIN_BYTES
            && !std::mem::replace(&mut live.draining, true)
        {
            let (store, log) = (self.clone(), log.clone());
            self.spawn(async move {
                store.drain(std::slice::from_ref(&log)).await;
                log.live.borrow_mut().draining = false;
            });
        }
    }

    /// Asks a direct log to go back to the journal. It does so after the write in flight.
    pub(super) fn request_journal_route(&self, log: &Log) {
        if let Some(direct) = &mut log.live.borrow_mut().direct {
            direct.leaving = true;
            direct.wake.notify();
        }
    }

    async fn run_direct(self: Rc<Self>, log: Rc<Log>) {
        let wake = log.with_direct(|direct| direct.wake.clone());
        let lock = loop {
            let has_work = || log.with_direct(|direct| direct.leaving || !direct.staged.is_empty());
            let busy =
                has_work() || self.runtime.timeout(IDLE, wake.until(has_work)).await.is_some();
            let lock = log.lock().await;
            let small = log.live.borrow().commit_bytes < self.limits.direct_bytes / 4;
            if !busy || small || log.with_direct(|direct| direct.leaving) {
                break lock;
            }
            if let Err(error) = self.commit_direct(&log).await {
                self.settle(&log, &error);
                break lock;
            }
            self.flush_index_if_due(&log).await;
        };
        self.spill(&log, &lock);
        log.live.borrow_mut().direct = None;
        log.live.borrow_mut().commit_bytes = 0;
        if self.check(&log).is_ok() {
            self.record(&log, Change::Direct(false));
            if let Err(error) = self.release_preallocation(&log).await {
                self.settle(&log, &error);
            }
        }
        self.direct_logs.update(|count| count - 1);
        self.room.notify();
    }

    /// Writes and syncs what is staged now. The caller holds the log's lock.
    async fn commit_direct(&self, log: &Rc<Log>) -> Result<()> {
        log.with_direct(|direct| direct.journalled.clone()).durable().await?;
        self.check(log)?;
        let commit = log.with_direct(|direct| std::mem::take(&mut direct.commit));
        let (end, started) = (log.state().end, self.runtime.now());
        match self.write_staged(log, end).await {
            Ok(bytes) => {
                self.stats.borrow_mut().observe_commit(bytes, self.runtime.now() - started);
                log.made_durable(end, bytes);
                commit.finish(true);
                self.room.notify();
                self.wake_upkeep_if_due();
                Ok(())
            }
            Err(error) => {
                // The batches are still staged: the journal takes them, or fails them.
                self.settle(log, &error);
                self.spill_staged(log);
                self.adopt_commit(commit);
                Err(error)
            }
        }
    }

    async fn write_staged(&self, log: &Rc<Log>, end: Offset) -> Result<usize> {
        let mut bytes = 0;
        while log.state().written_end() < end {
            let mut write = self.write_segment(log, end, &Default::default()).await?;
            self.sync_file(log, write.base, &*write.file).await?;
            self.sync_names(log).await?;
            let address = self.cache.borrow_mut().add_direct(write.buffer.clone());
            write.address = Some(address);
            bytes += self.vouch(log, write.count);
            self.finish_write(log, write);
            log.live.borrow_mut().unsynced = false;
        }
        Ok(bytes)
    }

    /// Journals the headers of the staged batches among the oldest `count` unwritten ones.
    fn vouch(&self, log: &Log, count: usize) -> usize {
        let is_staged = |extent: &&super::log::Extent| extent.address == Address::STAGED;
        let staged = log.state().unwritten_extents().take(count).filter(is_staged).count();
        let (bytes, overdue) = log.with_direct(|direct| {
            let mut bytes = 0;
            for (batch, roll) in direct.staged.drain(..staged) {
                self.journal.builder.borrow_mut().written(log.id, &batch, roll);
                bytes += batch.header.size();
            }
            direct.unvouched_bytes += bytes;
            let overdue = direct.unvouched_bytes >= UNVOUCHED_BYTES;
            direct.unvouched_bytes %= UNVOUCHED_BYTES;
            (bytes, overdue)
        });
        if overdue {
            self.commit_by(Duration::ZERO);
        } else if staged > 0 {
            self.commit_soon();
        }
        self.staged_bytes.update(|total| total - bytes);
        self.stats.borrow_mut().direct_batches += staged as u64;
        bytes
    }

    /// Moves the staged batches into the journal, so that it has an entry for the whole log.
    /// The lock shows that no write of them is in flight.
    pub(super) fn spill(&self, log: &Rc<Log>, _lock: &Permit) {
        if log.live.borrow().direct.is_some() {
            self.spill_staged(log);
        }
    }

    fn spill_staged(&self, log: &Rc<Log>) {
        let staged = log.with_direct(|direct| std::mem::take(&mut direct.staged));
        if staged.is_empty() {
            return;
        }
        let first = log.state().extents.len() - staged.len();
        for (index, (batch, roll)) in staged.into_iter().enumerate() {
            let address = self.journal.builder.borrow_mut().append(log, &batch, roll);
            log.state.borrow_mut().extents[first + index].address = address;
            self.staged_bytes.update(|total| total - batch.header.size());
        }
        self.list_for_drain(log);
        let commit = log.with_direct(|direct| {
            direct.journalled = self.commit_by(Duration::ZERO);
            std::mem::take(&mut direct.commit)
        });
        self.adopt_commit(commit);
    }
}

//! Moves batches from the journal to their segments, in rounds that each end in a checkpoint.
//!
//! A round starts when the journal has grown by a window since the last one began, and is paced
//! to end before it has grown by another. The window grows with the number of busy logs, so that
//! each log's drain stays one sizeable write however many there are.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::Store;
use super::cache::Spans;
use super::error::{Error, Result};
use super::log::Log;
use crate::io::sync::Notify;
use crate::record::Offset;

/// The window for each busy log: what is plenty, what is worth a read back from the journal, and
/// what is still better than that if it fits in memory.
const AMPLE_DRAIN_BYTES: u64 = 256 << 10;
const READ_BACK_DRAIN_BYTES: u64 = 128 << 10;
const IN_MEMORY_DRAIN_BYTES: u64 = 16 << 10;
/// When the window is far larger than memory, more cache than this would save few reads.
const READ_BACK_CACHE_BYTES: usize = 256 << 20;
const WINDOW_MIN_BYTES: u64 = 64 << 20;
/// How much is appended between checkpoints at most, which bounds the time that recovery takes.
const REPLAY_BYTES: u64 = 1 << 30;
/// The most of one log that a wave reads back ahead.
const READ_AHEAD_BYTES: u64 = 2 << 20;
const WAVES_IN_FLIGHT: usize = 3;
/// A round that is ahead of the journal writes this much, then rests.
const GENTLE_WAVE: (usize, u64) = (8, 1 << 20);
const GENTLE_REST: Duration = Duration::from_millis(2);
const TICK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Backlog {
    /// The logs that have been appended to since the last round began.
    listed: RefCell<Vec<Rc<Log>>>,
    last_round_logs: Cell<usize>,
    /// The journal's used bytes when the latest round began, and the latest complete one.
    began_bytes: Cell<u64>,
    freed_bytes: Cell<u64>,
    /// Journal files that no round can free, because they hold logs that are being deleted.
    pub pinned_bytes: Cell<u64>,
    /// Room that the round under way gives to producers only as it advances.
    withheld_bytes: Cell<u64>,
    /// The bytes appended when the last checkpoint began, and its size.
    pub checkpointed: Cell<(u64, u64)>,
    /// Set when a round is wanted whatever the journal's size.
    pub overdue: Cell<bool>,
    /// Whether a round or a checkpoint is under way.
    pub busy: Cell<bool>,
    pub wake: Notify,
}

impl Store {
    pub(super) fn list_for_drain(&self, log: &Rc<Log>) {
        if !std::mem::replace(&mut log.live.borrow_mut().listed, true) {
            self.backlog.listed.borrow_mut().push(log.clone());
        }
    }

    fn busy_logs(&self) -> u64 {
        self.backlog.listed.borrow().len().max(self.backlog.last_round_logs.get()) as u64
    }

    /// The largest window that memory holds, if that is large enough for the busy logs.
    fn window_in_memory(&self) -> Option<u64> {
        let in_memory = self.limits.cache_bytes as u64 * 3 / 4;
        (self.busy_logs() * IN_MEMORY_DRAIN_BYTES <= in_memory).then_some(in_memory)
    }

    pub(super) fn trim_cache(&self) {
        let useful_bytes = self.window_in_memory().map_or(READ_BACK_CACHE_BYTES, |_| usize::MAX);
        self.cache.borrow_mut().evict(self.journal.durable.get(), useful_bytes);
    }

    pub(super) fn window_bytes(&self) -> u64 {
        let logs = self.busy_logs();
        let window = match self.window_in_memory() {
            Some(most) => (logs * AMPLE_DRAIN_BYTES).max(WINDOW_MIN_BYTES).min(most),
            None => logs * READ_BACK_DRAIN_BYTES,
        };
        // Besides two windows, the journal holds the files at either end and the next one.
        window.min(
            (self.limits.journal_bytes / 2).saturating_sub(self.limits.journal_file_bytes as u64),
        )
    }

    fn held_bytes(&self) -> u64 {
        self.journal.used_bytes() - self.backlog.freed_bytes.get()
    }

    fn held_max_bytes(&self) -> u64 {
        self.limits.journal_bytes - 2 * self.limits.journal_file_bytes as u64
    }

    fn drains_are_behind(&self) -> bool {
        let held = self.held_bytes() + self.backlog.withheld_bytes.get();
        held > self.held_max_bytes().min(3 * self.window_bytes())
            || self.totals.get().extents > self.limits.extents
    }

    pub(super) fn journal_is_crowded(&self) -> bool {
        self.drains_are_behind()
            || self.held_bytes() + self.backlog.pinned_bytes.get() > self.held_max_bytes()
    }

    fn round_is_due(&self) -> bool {
        let grown = self.journal.used_bytes() - self.backlog.began_bytes.get();
        self.backlog.overdue.get()
            || grown >= self.window_bytes()
            || self.drains_are_behind()
            || self.totals.get().extents > self.limits.extents * 2 / 3
    }

    fn checkpoint_is_due(&self) -> bool {
        let (appended, size) = self.backlog.checkpointed.get();
        self.stats.borrow().appended_bytes - appended > REPLAY_BYTES.max(32 * size)
    }

    pub(super) fn wake_upkeep_if_due(&self) {
        if !self.backlog.busy.get() && (self.round_is_due() || self.checkpoint_is_due()) {
            self.backlog.wake.notify();
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.stopping.get() || self.drive.has_failed()
    }

    /// Watches the free space, and notices a failure that another core has met.
    pub(super) async fn run_ticker(self: Rc<Self>) {
        while !self.has_ended() {
            let stale = self.backlog.wake.until(|| self.space_is_stale() || self.has_ended());
            self.runtime.timeout(TICK, stale).await;
            if let Err(error) = self.measure_space().await {
                self.fail(&error);
            }
            // Journal files that have been drained are the quickest space to give back.
            if self.is_full() && !self.backlog.listed.borrow().is_empty() {
                self.backlog.overdue.set(true);
                self.backlog.wake.notify();
            }
            self.room.notify();
        }
        self.journal.wake.notify();
    }

    pub(super) async fn run_upkeep(self: Rc<Self>) {
        let interval = self.limits.checkpoint_interval;
        let mut round_at = self.runtime.now() + interval;
        loop {
            let due = || self.round_is_due() || self.checkpoint_is_due() || self.has_ended();
            let wait = round_at.saturating_sub(self.runtime.now());
            if self.runtime.timeout(wait, self.backlog.wake.until(due)).await.is_none() {
                round_at = self.runtime.now() + interval;
                self.backlog.overdue.set(!self.backlog.listed.borrow().is_empty());
                continue;
            }
            if self.has_ended() {
                return;
            }
            self.backlog.busy.set(true);
            let result = if self.round_is_due() {
                round_at = self.runtime.now() + interval;
                self.round().await
            } else {
                self.checkpoint(false).await
            };
            self.backlog.busy.set(false);
            self.backlog.wake.notify();
            self.room.notify();
            match result {
                Ok(()) => continue,
                Err(Error::Full) => {}
                Err(error) if error.is_shortage() => self.note_shortage(&error).await,
                Err(error) => return self.fail(&error),
            }
            self.backlog.overdue.set(true);
            self.runtime.sleep(TICK).await;
        }
    }

    async fn round(&self) -> Result<()> {
        let complete = self.drain_listed().await?;
        self.checkpoint(false).await?;
        if !complete {
            return Err(Error::Full);
        }
        self.backlog.freed_bytes.set(self.backlog.began_bytes.get());
        Ok(())
    }

    /// Drains all that has been journalled so far. False means that some must be tried again.
    pub(super) async fn drain_listed(&self) -> Result<bool> {
        let (window, mut logs) = (self.window_bytes(), self.backlog.listed.take());
        logs.iter().for_each(|log| log.live.borrow_mut().listed = false);
        self.backlog.last_round_logs.set(logs.len());
        self.backlog.overdue.set(false);
        let (began, mark) = (self.journal.used_bytes(), self.journal.builder.borrow().address);
        self.backlog.began_bytes.set(began);
        self.flush_journal().await?;

        // Largest first, and neighbours together, because clients send neighbours together.
        logs.sort_by_cached_key(|log| {
            (Reverse((log.state().unwritten_bytes | 1).ilog2() / 2), log.id)
        });
        let (mut rest, mut waves, mut complete) = (&logs[..], FuturesUnordered::new(), true);
        while !rest.is_empty() || !waves.is_empty() {
            let done = (logs.len() - rest.len()) as u64;
            // A round frees nothing until it ends, so producers that outran it would stop dead
            // for the rest of it. The last quarter of a window is for the checkpoint.
            let ahead = window * 5 / 8 * rest.len() as u64 / logs.len() as u64;
            self.backlog.withheld_bytes.set(window / 4 + ahead);
            let grown = self.journal.used_bytes() - began;
            let hurry = grown * logs.len() as u64 > done * (window * 3 / 4)
                || self.totals.get().extents > self.limits.extents * 3 / 4
                || self.drains_are_behind()
                || self.has_ended();
            if !rest.is_empty() && (waves.is_empty() || (hurry && waves.len() < WAVES_IN_FLIGHT)) {
                if !hurry && done > 0 {
                    self.runtime.sleep(GENTLE_REST).await;
                }
                let wave;
                (wave, rest) = rest.split_at(self.wave_len(rest, hurry));
                waves.push(self.drain(wave));
            } else {
                complete &= waves.next().await.unwrap_or(true);
                self.room.notify();
            }
        }
        self.backlog.withheld_bytes.set(0);
        self.room.notify();
        self.cache.borrow_mut().set_drained(mark);
        self.trim_cache();
        Ok(complete)
    }

    fn wave_len(&self, logs: &[Rc<Log>], hurry: bool) -> usize {
        let full = (usize::MAX, (self.limits.write_buffer_bytes / (2 * WAVES_IN_FLIGHT)) as u64);
        let (most, mut room) = if hurry { full } else { GENTLE_WAVE };
        let most = most.min(self.limits.concurrent_writes.div_ceil(WAVES_IN_FLIGHT));
        let fitting = logs.iter().take(most).take_while(|log| {
            room = room.saturating_sub(log.state().unwritten_bytes.min(READ_AHEAD_BYTES));
            room > 0
        });
        fitting.count().max(1)
    }

    /// Writes the logs' durable batches to their segments, without a sync. It takes their locks.
    /// False means that one met a shortage, and has been listed for the next round.
    pub(super) async fn drain(&self, logs: &[Rc<Log>]) -> bool {
        let ahead = |log: &Rc<Log>| log.state().unwritten_bytes.min(READ_AHEAD_BYTES) as usize;
        let _memory = self.write_buffers.reserve(2 * logs.iter().map(ahead).sum::<usize>()).await;
        let mut evicted = Vec::new();
        for log in logs.iter().filter(|log| self.check(log).is_ok()) {
            let (state, cache, mut bytes) = (log.state(), self.cache.borrow(), 0);
            evicted.extend(state.unwritten_extents().take_while(|extent| {
                bytes += u64::from(extent.len);
                let on_disk_alone =
                    extent.address < self.journal.durable.get() && !cache.holds(extent.address);
                on_disk_alone && bytes <= READ_AHEAD_BYTES
            }));
        }
        // Whatever is wrong with a batch comes up again when its own log needs it.
        let (loaded, _) = self.read_back(evicted).await;
        let drained = join_all(logs.iter().map(|log| self.drain_log(log, &loaded))).await;
        drained.into_iter().all(|complete| complete)
    }

    async fn drain_log(&self, log: &Rc<Log>, loaded: &Spans) -> bool {
        let end = log.durable_end();
        if log.state().written_end() >= end {
            return true;
        }
        let _lock = log.lock().await;
        let Err(error) = self.write_out(log, end, loaded).await else { return true };
        self.settle(log, &error);
        if error.is_shortage() {
            self.list_for_drain(log);
            self.note_shortage(&error).await;
        }
        !error.is_shortage()
    }

    /// Writes the durable batches below `end`. The caller holds the log's lock.
    pub(super) async fn write_out(&self, log: &Log, end: Offset, loaded: &Spans) -> Result<()> {
        while log.state().written_end() < end.min(log.durable_end()) {
            self.check(log)?;
            let write = self.write_segment(log, end.min(log.durable_end()), loaded).await?;
            self.finish_write(log, write);
            self.flush_index_if_due(log).await;
        }
        Ok(())
    }

    /// Resolves when every batch appended so far is durable and in its segment.
    pub(super) async fn write_through(&self, log: &Rc<Log>) -> Result<()> {
        let last_commit = log.live.borrow().last_commit.clone();
        if let Some(commit) = last_commit.filter(|commit| !commit.is_finished()) {
            self.flush_journal().await?;
            commit.durable().await?;
        }
        match self.drain(std::slice::from_ref(log)).await {
            true => self.check(log),
            false => Err(Error::Full),
        }
    }
}

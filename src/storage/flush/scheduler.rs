//! The two tasks that keep the journal and the disk from filling.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};

use super::backlog::Backlog;
use super::checkpointer::Checkpointer;
use super::flusher::{Flusher, Urgency};
use super::policy::{GENTLE_REST, Progress, WAVES_IN_FLIGHT};
use crate::storage::dir::{LogDir, SpaceAccount};
use crate::storage::error::{Error, Result};
use crate::storage::local::LogTable;
use crate::storage::recorder::LogJournal;

const TICK: Duration = Duration::from_secs(1);

/// Runs rounds and checkpoints when the [`Backlog`] says that they are due.
pub struct FlushScheduler {
    dir: Rc<LogDir>,
    space: Rc<SpaceAccount>,
    journal: Rc<LogJournal>,
    logs: Rc<LogTable>,
    backlog: Rc<Backlog>,
    flusher: Rc<Flusher>,
    checkpointer: Rc<Checkpointer>,
}

impl FlushScheduler {
    /// It does nothing until it is started.
    pub fn new(
        dir: &Rc<LogDir>,
        space: &Rc<SpaceAccount>,
        journal: &Rc<LogJournal>,
        logs: &Rc<LogTable>,
        backlog: &Rc<Backlog>,
        flusher: &Rc<Flusher>,
        checkpointer: &Rc<Checkpointer>,
    ) -> Rc<Self> {
        Rc::new(Self {
            dir: dir.clone(),
            space: space.clone(),
            journal: journal.clone(),
            logs: logs.clone(),
            backlog: backlog.clone(),
            flusher: flusher.clone(),
            checkpointer: checkpointer.clone(),
        })
    }

    /// Measures the free space, and starts the tasks. They end when the store does.
    pub async fn start(self: &Rc<Self>) -> Result<()> {
        self.space.lay_ballast().await;
        self.measure_space().await?;
        self.dir.spawn(self.clone().watch_space());
        self.dir.spawn(self.clone().run_rounds());
        Ok(())
    }

    /// For a store that is stopping: waits for any round, and then flushes all that is left. That is
    /// not durable in the segments until a checkpoint.
    pub async fn flush_rest(&self) -> Result<()> {
        self.backlog.until_idle().await;
        self.flush_dirty().await.map(drop)
    }

    async fn measure_space(&self) -> Result<()> {
        let totals = || self.logs.totals();
        self.space.measure(|| (totals().unwritten_bytes, totals().unflushed_logs)).await
    }

    /// It also notices a failure that another core has met.
    async fn watch_space(self: Rc<Self>) {
        let status = self.dir.status();
        while !status.has_ended() {
            self.dir.runtime().timeout(TICK, self.space.until_stale()).await;
            if let Err(error) = self.measure_space().await {
                status.fail(&error);
            }
            // Journal files that have been flushed are the quickest space to give back.
            if self.space.is_full() && self.logs.dirty_count() > 0 {
                self.backlog.request_round();
            }
            status.room().notify();
        }
        status.wake_all();
    }

    async fn run_rounds(self: Rc<Self>) {
        let (runtime, interval) = (self.dir.runtime(), self.dir.limits().checkpoint_interval);
        let mut round_at = runtime.now() + interval;
        loop {
            let wait = round_at.saturating_sub(runtime.now());
            if runtime.timeout(wait, self.backlog.until_due()).await.is_none() {
                round_at = runtime.now() + interval;
                self.backlog.note_interval_passed();
                continue;
            }
            if self.dir.status().has_ended() {
                return;
            }
            self.backlog.set_busy(true);
            let result = if self.backlog.is_round_due() {
                round_at = runtime.now() + interval;
                self.round().await
            } else {
                self.checkpointer.checkpoint(false).await
            };
            self.backlog.set_busy(false);
            match result {
                Ok(()) => continue,
                Err(Error::Full) => {}
                Err(error) if error.is_shortage() => self.space.note_shortage(&error).await,
                Err(error) => return self.dir.status().fail(&error),
            }
            self.backlog.request_round();
            runtime.sleep(TICK).await;
        }
    }

    async fn round(&self) -> Result<()> {
        let is_complete = self.flush_dirty().await?;
        self.checkpointer.checkpoint(false).await?;
        if !is_complete {
            return Err(Error::Full);
        }
        self.backlog.note_round_complete();
        Ok(())
    }

    /// Flushes all that has been journalled so far. False means that some must be tried again.
    async fn flush_dirty(&self) -> Result<bool> {
        let (backlog, policy) = (&self.backlog, self.backlog.policy());
        let window_bytes = policy.window_bytes(backlog.busy_logs());
        let (mut logs, (end, _)) = (backlog.begin_round(), self.journal.open_frame());
        self.journal.sync().await?;

        // Largest first, and neighbours together, because clients send neighbours together.
        logs.sort_by_cached_key(|log| {
            (Reverse((log.state().unwritten_bytes | 1).ilog2() / 2), log.id())
        });
        let (mut rest, mut waves, mut is_complete) = (&logs[..], FuturesUnordered::new(), true);
        let mut hurry = false;
        while !rest.is_empty() || !waves.is_empty() {
            let started_logs = (logs.len() - rest.len()) as u64;
            let progress = Progress {
                window_bytes,
                started_logs,
                logs: logs.len() as u64,
                has_hurried: hurry,
            };
            backlog.withhold(policy.withheld_bytes(&progress));
            hurry = policy.must_hurry(&progress, &backlog.lag()) || self.dir.status().has_ended();
            if !rest.is_empty() && (waves.is_empty() || (hurry && waves.len() < WAVES_IN_FLIGHT)) {
                if !hurry && started_logs > 0 {
                    self.dir.runtime().sleep(GENTLE_REST).await;
                }
                let sizes = rest.iter().map(|log| log.state().unwritten_bytes);
                let wave;
                (wave, rest) = rest.split_at(policy.wave_len(sizes, hurry));
                let urgency = if hurry { Urgency::Hurried } else { Urgency::Gentle };
                waves.push(self.flusher.flush(wave, urgency));
            } else {
                is_complete &= waves.next().await.unwrap_or(true);
                self.dir.status().room().notify();
            }
        }
        backlog.note_flushed(end);
        Ok(is_complete)
    }
}

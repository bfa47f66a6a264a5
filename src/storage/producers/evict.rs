//! Moves producers from memory to files.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};

use super::backlog::ProducerBacklog;
use super::policy;
use super::refile::Refiler;
use crate::partition::Recall;
use crate::record::Offset;
use crate::storage::dir::LogDir;
use crate::storage::error::Result;
use crate::storage::local::{LocalLog, LogTable};

/// How often the logs are looked over, and how long a silence makes a producer idle.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// Fewer idle producers than this are cheaper to keep in checkpoints than to sync in a file.
const IDLE_WORTH_FILING: usize = 64;
const LOGS_AT_ONCE: usize = 8;
const STALL_PAUSE: Duration = Duration::from_millis(250);

/// The task that keeps the producers in memory within their limits.
pub struct Evictor {
    dir: Rc<LogDir>,
    logs: Rc<LogTable>,
    backlog: Rc<ProducerBacklog>,
    refiler: Rc<Refiler>,
}

impl Evictor {
    /// It does nothing until it is started.
    pub fn new(
        dir: &Rc<LogDir>,
        logs: &Rc<LogTable>,
        backlog: &Rc<ProducerBacklog>,
        refiler: &Rc<Refiler>,
    ) -> Rc<Self> {
        Rc::new(Self {
            dir: dir.clone(),
            logs: logs.clone(),
            backlog: backlog.clone(),
            refiler: refiler.clone(),
        })
    }

    /// Starts the task, which ends when the store does.
    pub fn start(self: &Rc<Self>) {
        self.dir.spawn(self.clone().run());
    }

    async fn run(self: Rc<Self>) {
        let (runtime, limits) = (self.dir.runtime(), self.dir.limits());
        let mut sweep_at = runtime.now() + SWEEP_INTERVAL;
        loop {
            let wait = sweep_at.saturating_sub(runtime.now());
            runtime.timeout(wait, self.backlog.until_eviction_due()).await;
            if self.dir.status().has_ended() {
                return self.dir.status().room().notify();
            }
            let (mut logs, is_sweep) = (self.backlog.take_overfull(), runtime.now() >= sweep_at);
            let is_crowded = self.backlog.is_crowded();
            if is_sweep {
                sweep_at = runtime.now() + SWEEP_INTERVAL;
            }
            if is_sweep || is_crowded {
                logs = self.survey(is_sweep).await;
            }
            let evict = async |log: Rc<LocalLog>| {
                let is_short = is_crowded && self.logs.totals().producers > limits.producers / 2;
                let evicted = self.evict(&log, self.surplus(&log, is_short, is_sweep)).await;
                evicted.inspect_err(|error| self.refiler.on_error(&log, error)).unwrap_or(false)
            };
            let at_once = LOGS_AT_ONCE.min(limits.concurrent_writes);
            let evictions = stream::iter(logs).map(evict).buffer_unordered(at_once);
            let has_freed = evictions.fold(false, async |any, freed| any | freed).await;
            self.backlog.note_evictions(has_freed);
            if !has_freed {
                runtime.sleep(STALL_PAUSE).await;
            }
        }
    }

    /// The logs that have producers to evict, those with most first.
    async fn survey(&self, is_sweep: bool) -> Vec<Rc<LocalLog>> {
        let (mut logs, mut pacer) = (Vec::new(), self.dir.pacer());
        for log in self.logs.all() {
            if is_sweep && !log.state().producers.files().is_empty() {
                self.backlog.list_for_merge(&log);
            }
            let count = log.state().producers.entries().len();
            if self.surplus(&log, self.backlog.is_crowded(), is_sweep) > 0 {
                logs.push((Reverse(count), log));
            }
            pacer.breathe().await;
        }
        logs.sort_unstable_by_key(|(count, log)| (*count, log.id()));
        logs.into_iter().map(|(_, log)| log).collect()
    }

    /// How many of the log's producers should leave memory.
    fn surplus(&self, log: &LocalLog, is_short: bool, is_sweep: bool) -> usize {
        let (state, limit) = (log.state(), self.dir.limits().producers_per_log);
        let (entries, mut kept) = (state.producers.entries(), usize::MAX);
        if entries.len() > limit {
            kept = limit / 2;
        }
        if is_short {
            kept = kept.min(entries.len() / 2);
        }
        let idle_ms = self.dir.runtime().wall_ms() - SWEEP_INTERVAL.as_millis() as i64;
        let idle =
            if is_sweep { entries.iter().filter(|it| it.active_ms < idle_ms).count() } else { 0 };
        entries.len().saturating_sub(kept).max(if idle >= IDLE_WORTH_FILING { idle } else { 0 })
    }

    /// Whether any of them left.
    async fn evict(&self, log: &Rc<LocalLog>, count: usize) -> Result<bool> {
        if count == 0 {
            return Ok(false);
        }
        let writer = log.lock().await;
        // What may yet be cut stays if it can, since a cut is exact only within one entry.
        let is_urgent = self.backlog.is_over_limit();
        let below = if is_urgent { Offset(i64::MAX) } else { log.high_watermark() };
        let (victims, end) = (policy::victims(&log.state(), count, below), log.state().end);
        if victims.is_empty() || log.state().topic.is_empty() {
            return Ok(false);
        }
        let rewrites = log.rewrites();
        let mut drafts = [self.refiler.begin((log, &writer), victims.len(), end).await?];
        drop(writer);
        let written = async {
            let mut pacer = self.dir.pacer();
            for victim in victims.iter().filter(|victim| victim.recall != Recall::Unknown) {
                drafts[0].push(victim).await?;
                pacer.breathe().await;
            }
            drafts[0].finish().await?;
            let writer = log.lock().await;
            if log.rewrites() != rewrites {
                return Ok(false);
            }
            // One that has been heard from meanwhile stays.
            let unchanged = || {
                let state = log.state();
                let unchanged =
                    victims.iter().filter(|it| state.producers.entry(it.id) == Some(it));
                unchanged.map(|victim| victim.id).collect()
            };
            self.refiler.refile((log, &writer), (&[], &mut drafts), unchanged).await
        };
        let evicted = written.await;
        let [draft] = drafts;
        draft.close().await;
        self.backlog.list_for_merge(log);
        self.backlog.note_growth(log);
        evicted
    }
}

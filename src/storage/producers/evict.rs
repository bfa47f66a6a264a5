//! Moves producers from memory to files.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};

use super::file::Draft;
use super::{is_crowded, policy, refile, settle};
use crate::io::Pacer;
use crate::partition::Recall;
use crate::record::Offset;
use crate::storage::error::Result;
use crate::storage::{Log, Store};

/// How often the logs are looked over, and how long a silence makes a producer idle.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// Fewer idle producers than this are cheaper to keep in checkpoints than to sync in a file.
const IDLE_WORTH_FILING: usize = 64;
const LOGS_AT_ONCE: usize = 8;
const STALL_PAUSE: Duration = Duration::from_millis(250);

pub async fn run(store: Rc<Store>) {
    let (archive, runtime) = (&store.archive, &store.runtime);
    let mut sweep_at = runtime.now() + SWEEP_INTERVAL;
    loop {
        let has_work = || is_crowded(&store) || !archive.overfull.borrow().is_empty();
        let wait = sweep_at.saturating_sub(runtime.now());
        runtime.timeout(wait, archive.wake.until(|| has_work() || store.has_ended())).await;
        if store.has_ended() {
            return store.room.notify();
        }
        let (overfull, is_sweep) = (archive.overfull.take(), runtime.now() >= sweep_at);
        let (is_crowded, mut logs) = (is_crowded(&store), Vec::from_iter(overfull.into_values()));
        if is_sweep {
            sweep_at = runtime.now() + SWEEP_INTERVAL;
        }
        if is_sweep || is_crowded {
            logs = survey(&store, is_sweep).await;
        }
        let evict = async |log: Rc<Log>| {
            let is_short = is_crowded && store.totals.get().producers > store.limits.producers / 2;
            let count = surplus(&store, &log, is_short, is_sweep);
            let evicted = evict(&store, &log, count).await;
            evicted.inspect_err(|error| settle(&store, &log, error)).unwrap_or(false)
        };
        let at_once = LOGS_AT_ONCE.min(store.limits.concurrent_writes);
        let evictions = stream::iter(logs).map(evict).buffer_unordered(at_once);
        let has_freed = evictions.fold(false, async |any, freed| any | freed).await;
        archive.is_stalled.set(!has_freed && has_work());
        store.room.notify();
        if !has_freed {
            runtime.sleep(STALL_PAUSE).await;
        }
    }
}

/// The logs that have producers to evict, those with most first.
async fn survey(store: &Store, is_sweep: bool) -> Vec<Rc<Log>> {
    let (mut logs, mut pacer) = (Vec::new(), Pacer::new(&*store.runtime));
    for log in store.logs() {
        if is_sweep && !log.state().producers.files().is_empty() {
            store.archive.list_for_merge(&log);
        }
        let count = log.state().producers.entries().len();
        if surplus(store, &log, is_crowded(store), is_sweep) > 0 {
            logs.push((Reverse(count), log));
        }
        pacer.breathe().await;
    }
    logs.sort_unstable_by_key(|(count, log)| (*count, log.id));
    logs.into_iter().map(|(_, log)| log).collect()
}

/// How many of the log's producers should leave memory.
fn surplus(store: &Store, log: &Log, is_short: bool, is_sweep: bool) -> usize {
    let (state, limit) = (log.state(), store.limits.producers_per_log);
    let (entries, mut kept) = (state.producers.entries(), usize::MAX);
    if entries.len() > limit {
        kept = limit / 2;
    }
    if is_short {
        kept = kept.min(entries.len() / 2);
    }
    let idle_ms = store.runtime.wall_ms() - SWEEP_INTERVAL.as_millis() as i64;
    let idle =
        if is_sweep { entries.iter().filter(|it| it.active_ms < idle_ms).count() } else { 0 };
    entries.len().saturating_sub(kept).max(if idle >= IDLE_WORTH_FILING { idle } else { 0 })
}

/// Whether any of them left.
async fn evict(store: &Store, log: &Rc<Log>, count: usize) -> Result<bool> {
    if count == 0 {
        return Ok(false);
    }
    let lock = log.lock().await;
    // What may yet be cut stays if it can, since a cut is exact only within one entry.
    let is_urgent = store.totals.get().producers > store.limits.producers;
    let below = if is_urgent { Offset(i64::MAX) } else { log.high_watermark() };
    let (victims, end) = (policy::victims(&log.state(), count, below), log.state().end);
    if victims.is_empty() || log.state().topic.is_empty() {
        return Ok(false);
    }
    let rewrites = log.live.borrow().rewrites;
    let mut drafts = [Draft::begin(store, (log, &lock), victims.len(), end).await?];
    drop(lock);
    let written = async {
        let mut pacer = Pacer::new(&*store.runtime);
        for victim in victims.iter().filter(|victim| victim.recall != Recall::Unknown) {
            drafts[0].push(victim).await?;
            pacer.breathe().await;
        }
        drafts[0].finish().await?;
        let lock = log.lock().await;
        if log.live.borrow().rewrites != rewrites {
            return Ok(false);
        }
        // One that has been heard from meanwhile stays.
        let unchanged = || {
            let state = log.state();
            let unchanged = victims.iter().filter(|it| state.producers.entry(it.id) == Some(it));
            unchanged.map(|victim| victim.id).collect()
        };
        refile(store, (log, &lock), (&[], &mut drafts), unchanged).await
    };
    let evicted = written.await;
    let [draft] = drafts;
    draft.close().await;
    store.archive.list_for_merge(log);
    store.archive.note_growth(store, log);
    evicted
}

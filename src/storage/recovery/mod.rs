//! Starting and stopping a drive's stores.
//!
//! Each start makes a new generation of journals, one for each core, in these steps:
//! 1. [`replay`] each old journal, on any core.
//! 2. [`Store::open`] on each core, with the logs that it owns now. That writes their states to a
//!    first checkpoint, which still points into the old journal files.
//! 3. [`commit_generation`]. A crash before this leaves the old generation in force.
//! 4. [`Store::start`] on each core.

mod frames;
mod replay;
mod tail;

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};

use super::address::FILES_MAX;
use super::error::{Damage, Doing, Error, Result};
use super::layout::Layout;
use super::log::{Log, LogId, LogState};
use super::reshape::Tails;
use super::{Limits, Manifest, SharedDrive, Store, checkpoint, mirror, producers, space};
use crate::config::TopicConfig;
use crate::io::{Disk, Runtime};

pub(super) use replay::replay_with;
pub use replay::{Replayed, replay};

/// A log for its new owner. Without a config, its topic has been deleted.
pub struct Recovered {
    pub id: LogId,
    pub state: LogState,
    pub config: Option<Arc<TopicConfig>>,
    /// Whether it has other replicas, so that its tail may not be committed.
    pub is_replicated: bool,
}

/// On a full disk, gives up the ballast, so that the few files of a start can be written.
pub async fn make_room(disk: &dyn Disk, root: &Path) {
    if disk.space().await.is_ok_and(|space| space.available < 64 << 20) {
        space::drop_ballast(disk, &Layout(root.to_owned())).await;
    }
}

/// The drive's current manifest, if it has ever been started, and the one that will follow it.
/// `used` says whether the metadata knows the drive, so that a loss is never taken for a new one.
pub async fn plan_generation(
    disk: &dyn Disk,
    layout: &Layout,
    (shards, salt): (usize, u64),
    used: bool,
) -> Result<(Option<Manifest>, Manifest)> {
    for directory in [layout.journal(), layout.segments()] {
        disk.create_dir(&directory).await.doing("create", || directory)?;
    }
    disk.sync_dir(layout.root()).await.doing("sync", || layout.0.clone())?;
    let old = Manifest::read(disk, layout).await?;
    if old.is_none()
        && (used
            || !disk.list(&layout.segments()).await.doing("list", || layout.segments())?.is_empty())
    {
        return Err(Damage::new(layout.manifest(), 0, "it is missing, and so is its copy").into());
    }
    let names = disk.list(&layout.journal()).await.doing("list", || layout.journal())?;
    if mirror::copies(&layout.repair()).iter().any(|copy| names.iter().any(|it| copy.ends_with(it)))
    {
        return Err(Damage::new(layout.repair(), 0, "a repair was interrupted").into());
    }
    let newest = names.iter().filter_map(|name| Layout::parse_journal_file(name)).max();
    let first_file = newest.max(old.map(|old| old.first_file)).unwrap_or(0).saturating_add(1);
    if first_file > FILES_MAX {
        let path = layout.journal_file(first_file - 1);
        return Err(Damage::new(path, 0, "no journal file has so high a number").into());
    }
    // Past every checkpoint too: if `old` is the copy, the manifest itself may name a later one.
    let generations = names.iter().filter_map(|name| Layout::parse_checkpoint(name));
    let generation =
        generations.chain(old.map(|old| old.generation)).max().unwrap_or(0).wrapping_add(1);
    let block_bytes = disk.block_size() as u32;
    Ok((old, Manifest { generation, shards: shards as u32, first_file, block_bytes, salt }))
}

/// Puts the new generation in force, durably, and removes what only the old one needed.
pub async fn commit_generation(
    disk: &dyn Disk,
    drive: &SharedDrive,
    manifest: &Manifest,
) -> Result<()> {
    let layout = &drive.layout;
    manifest.commit(disk, layout).await?;
    for name in disk.list(&layout.journal()).await.doing("list", || layout.journal())? {
        let unneeded = |file| file < manifest.first_file && !drive.is_retained(file);
        let outdated = |generation| generation != manifest.generation;
        if Layout::parse_journal_file(&name).is_some_and(unneeded)
            || Layout::parse_checkpoint(&name).is_some_and(outdated)
        {
            let path = layout.journal().join(name);
            disk.remove_file(&path).await.doing("remove", || path)?;
        }
    }
    Ok(())
}

impl Store {
    /// Makes a journal of the new generation, and a checkpoint that holds `logs`.
    pub async fn open(
        runtime: Rc<dyn Runtime>,
        disk: Rc<dyn Disk>,
        drive: Arc<SharedDrive>,
        limits: Limits,
        journal: (Manifest, usize),
        logs: Vec<Recovered>,
    ) -> Result<Rc<Self>> {
        let (store, mut inherited) =
            (Self::new(runtime, disk, drive, limits, journal), BTreeSet::new());
        let unused = Arc::new(TopicConfig::default());
        for Recovered { id, state, config, is_replicated } in logs {
            let committed = state.high_watermark;
            checkpoint::add_needed_files(&state, &mut inherited);
            let log =
                Log::new(id, state.topic.clone(), config.clone().unwrap_or(unused.clone()), state);
            log.live.borrow_mut().deleted = config.is_none();
            // Before the first checkpoint, or the next start would take the tail for committed.
            if is_replicated {
                log.recall_high_watermark(committed);
            }
            if log.state().unwritten > 0 {
                store.list_for_drain(&log);
            }
            store.adopt(log);
        }
        store.backlog.overdue.set(!inherited.is_empty());
        store.create_journal(inherited).await?;
        store.checkpoint(false).await?;
        store.stats.take();
        Ok(store)
    }

    /// Finishes what the last run left undone. The store then serves, and drains meanwhile.
    pub async fn start(self: &Rc<Self>) -> Result<()> {
        self.prepare_next_file();
        self.spawn(self.clone().run_committer());
        let (deleted, logs): (Vec<_>, Vec<_>) =
            self.logs().into_iter().partition(|log| log.live.borrow().deleted);
        self.delete(&deleted).await?;
        let unfinished = logs.into_iter().filter(|log| {
            let state = log.state();
            if let Some(damage) = &state.damage {
                tracing::error!(partition = %log, end = %state.end, "fenced: {}", Error::Damaged(damage.clone()));
            }
            state.damage.is_none() && (state.direct || state.untidy)
        });
        stream::iter(unfinished).for_each_concurrent(8, |log| self.finish_log(log)).await;
        self.flush_journal().await?;
        self.lay_ballast().await;
        self.measure_space().await?;
        self.spawn(self.clone().run_ticker());
        self.spawn(self.clone().run_upkeep());
        producers::start(self);
        if self.drive.has_failed() { Err(Error::Offline) } else { Ok(()) }
    }

    async fn finish_log(self: &Rc<Self>, log: Rc<Log>) {
        let _lock = log.lock().await;
        log.live.borrow_mut().paused = true;
        let direct = log.state().direct;
        let finished = match direct {
            true => self.outlast_shortage(|| self.recover_tail(&log)).await,
            false => self.tidy(&log, Tails::Cut).await,
        };
        if let Err(error) = finished {
            self.settle(&log, &error);
        }
        log.live.borrow_mut().paused = false;
    }

    /// Refuses appends, moves everything into the segments, and leaves them as Kafka would.
    /// After it the next start has nothing to replay. If it fails, nothing is lost.
    pub async fn stop(&self) -> Result<()> {
        self.stopping.set(true);
        self.archive.wake();
        self.backlog.wake.notify();
        for log in self.logs() {
            self.leave_direct_route(&log).await;
        }
        self.flush_journal().await?;
        self.backlog.wake.until(|| !self.backlog.busy.get()).await;
        self.drain_listed().await?;
        let close = |log: Rc<Log>| async move {
            // Waits out any retention or compaction; none can start once the store is stopping.
            let _lock = log.lock().await;
            if log.state().untidy && self.check(&log).is_ok() {
                // An error has been dealt with, and the next start tries again.
                let _ = self.tidy(&log, Tails::Keep).await;
            }
            self.file_aborted(&log, true).await;
            let newest = self.newest_written(&log).filter(|newest| newest.written == newest.size);
            let open_ended = log.live.borrow().open_ended && self.check(&log).is_ok();
            if let Some(segment) = newest.filter(|_| open_ended)
                && let Err(error) = self.close_segment(&log, &segment).await
            {
                self.settle(&log, &error);
            }
            log.live.borrow_mut().unsynced |= open_ended;
        };
        stream::iter(self.logs()).for_each_concurrent(self.limits.concurrent_writes, close).await;
        self.checkpoint(true).await
    }
}

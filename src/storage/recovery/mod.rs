//! Reads what the last run left, and puts a new generation of journals in its place.
//!
//! Each start makes one journal for each core, in these steps:
//! 1. [`replay()`] each old journal, on any core. Offline inspection uses the same code.
//! 2. `Store::open` on each core, with the logs that it owns now. That writes their states to a
//!    first checkpoint, which still points into the old journal files.
//! 3. [`commit_generation`]. A crash before this leaves the old generation in force.
//! 4. `Store::start` on each core.

mod frames;
mod replay;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

pub(super) use self::replay::replay_with;
pub use self::replay::{Replayed, replay};
use super::dir::{SharedDrive, drop_ballast};
use super::error::{Action, Damage, Doing, Result};
use super::format::address::FILES_MAX;
use super::format::layout::{Layout, LogId};
use super::format::manifest::Manifest;
use super::format::mirror;
use super::log::LogState;
use crate::config::TopicConfig;
use crate::io::Disk;

/// A log for its new owner.
pub struct Recovered {
    /// Which partition it is.
    pub id: LogId,
    /// What replay has made of it.
    pub state: LogState,
    /// Its topic's settings, unless the log is to be deleted.
    pub config: Option<Arc<TopicConfig>>,
    /// Whether it has other replicas, so that its tail may not be committed.
    pub is_replicated: bool,
}

/// A crash during a move between cores leaves a log in two journals. This keeps the later state.
pub fn drop_superseded(journals: &mut [Replayed]) {
    let mut latest = BTreeMap::<_, u32>::new();
    for (id, state) in journals.iter().flat_map(|it| &it.logs).filter(|it| it.1.handovers > 0) {
        let most = latest.entry(*id).or_default();
        *most = state.handovers.max(*most);
    }
    let mut kept = BTreeSet::new();
    // A journal that has lost frames may have a piece of a log that has left it since.
    let is_doubted = journals.iter().any(|it| it.lost.is_some());
    // Of two that count alike, the fenced one stays.
    let (doubted, whole): (Vec<_>, Vec<_>) = journals.iter_mut().partition(|it| it.lost.is_some());
    for journal in doubted.into_iter().chain(whole).filter(|_| is_doubted || !latest.is_empty()) {
        journal.logs.retain(|(id, state)| {
            latest.get(id).is_none_or(|most| state.handovers == *most) && kept.insert(*id)
        });
    }
}

/// The names of the partitions' directories on a drive.
pub async fn partition_directories(disk: &dyn Disk, layout: &Layout) -> Result<BTreeSet<String>> {
    let names = disk.list(&layout.segments()).await.doing(Action::List, || layout.segments())?;
    Ok(names.into_iter().collect())
}

/// On a full disk, gives up the ballast, so that the few files of a start can be written.
pub async fn make_room(disk: &dyn Disk, root: &Path) {
    if disk.space().await.is_ok_and(|space| space.available < 64 << 20) {
        drop_ballast(disk, &Layout::new(root.to_owned())).await;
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
        disk.create_dir(&directory).await.doing(Action::Create, || directory)?;
    }
    disk.sync_dir(layout.root()).await.doing(Action::Sync, || layout.root().to_owned())?;
    let old = Manifest::read(disk, layout).await?;
    if old.is_none()
        && (used
            || !disk
                .list(&layout.segments())
                .await
                .doing(Action::List, || layout.segments())?
                .is_empty())
    {
        return Err(Damage::new(layout.manifest(), 0, "it is missing, and so is its copy").into());
    }
    let names = disk.list(&layout.journal()).await.doing(Action::List, || layout.journal())?;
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
    let layout = drive.layout();
    manifest.commit(disk, layout).await?;
    for name in disk.list(&layout.journal()).await.doing(Action::List, || layout.journal())? {
        let unneeded = |file| file < manifest.first_file && !drive.is_retained(file);
        let outdated = |generation| generation != manifest.generation;
        if Layout::parse_journal_file(&name).is_some_and(unneeded)
            || Layout::parse_checkpoint(&name).is_some_and(outdated)
        {
            let path = layout.journal().join(name);
            disk.remove_file(&path).await.doing(Action::Remove, || path)?;
        }
    }
    Ok(())
}

//! Recovers the drives at a start, with every core sharing the work.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures_util::future::join_all;
use rustc_hash::FxHashSet;

use super::Stores;
use crate::metadata::Image;
use crate::shard::context::CoreContext;
use crate::storage::recovery::{self, Recovered, Replayed};
use crate::storage::{self, Limits, LogId, LogState, Manifest, SharedDrive, Store};

/// Why the drives could not be brought into service.
#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error(transparent)]
    Storage(#[from] storage::Error),
    #[error(
        "the journal has records of topic {0}, which is newer than the metadata; start with every \
         data directory, or restore the metadata directory from a backup"
    )]
    MetadataBehind(String),
}

impl Stores {
    /// Leaves every core with its stores. A drive that cannot be recovered stays offline, unless it is
    /// the last.
    pub(in crate::shard) async fn recover(
        self: &Rc<Self>,
        image: &Image,
    ) -> Result<(), RecoveryError> {
        let (drives, mut first_error) = (&self.core.node.storage().drives, None);
        let results =
            join_all((0..drives.len()).map(|drive| self.recover_drive(drive, image))).await;
        for (drive, result) in drives.iter().zip(results) {
            match result {
                Ok(()) => {}
                Err(error @ RecoveryError::MetadataBehind(_)) => return Err(error),
                Err(error) => {
                    drive.fail();
                    tracing::error!(drive = %drive.layout().root().display(), "{error}; the drive is offline");
                    first_error.get_or_insert(error);
                }
            }
        }
        first_error.filter(|_| drives.iter().all(|drive| drive.has_failed())).map_or(Ok(()), Err)
    }

    async fn recover_drive(
        self: &Rc<Self>,
        index: usize,
        image: &Image,
    ) -> Result<(), RecoveryError> {
        let (cores, disk) = (self.core.node.cores(), &*self.core.disks[index]);
        let (calls, drive) = (&self.core.calls, &self.core.node.storage().drives[index]);
        let broker = image.broker(self.core.settings().node_id);
        let used = broker
            .is_some_and(|broker| broker.directories.iter().any(|known| known.id == drive.id()));
        let (old, new) = recovery::plan_generation(
            disk,
            drive.layout(),
            (cores, self.core.runtime.random()),
            used,
        )
        .await?;

        let journals = old
            .into_iter()
            .flat_map(|old| (0..old.shards as usize).map(move |journal| (old, journal)));
        let journals: Vec<_> = journals.collect();
        let mut found = Vec::with_capacity(journals.len());
        for journals in journals.chunks(cores) {
            let replays = journals.iter().enumerate().map(|(core, &journal)| {
                calls.call(self, core, move |stores| stores.clone().replay(index, journal))
            });
            for replayed in join_all(replays).await {
                found.push(replayed?);
            }
        }
        recovery::drop_superseded(&mut found);
        if found.iter().any(|journal| journal.lost.is_some()) {
            let directories = recovery::partition_directories(disk, drive.layout()).await?;
            add_unmet(&self.core, image, (drive, &directories), &mut found);
        }
        let mut by_core: Vec<Vec<_>> = (0..cores).map(|_| Vec::new()).collect();
        for journal in found.into_iter().enumerate() {
            distribute(&self.core, image, drive, journal, &mut by_core)?;
        }
        let opens = by_core.into_iter().enumerate().map(|(core, logs)| {
            calls.call(self, core, move |stores| stores.clone().open(index, new, logs))
        });
        let mut opened = join_all(opens).await.into_iter().collect::<Result<(), _>>();
        if opened.is_ok() {
            opened = recovery::commit_generation(disk, drive, &new).await;
        }
        if let Err(error) = opened {
            // A store that never starts has no committer, and whoever found it would wait for ever.
            calls
                .call_all(self, move |stores| {
                    stores.by_drive.borrow_mut()[index] = None;
                    std::future::ready(())
                })
                .await;
            return Err(error.into());
        }
        let start = move |stores: &Rc<Self>| {
            let store = stores.on_drive(index).expect("it was just opened");
            async move { store.start().await }
        };
        Ok(calls.call_all(self, start).await.into_iter().collect::<Result<(), _>>()?)
    }

    async fn replay(
        self: Rc<Self>,
        index: usize,
        journal: (Manifest, usize),
    ) -> storage::Result<Replayed> {
        let layout = self.core.node.storage().drives[index].layout();
        recovery::replay(&self.core.runtime, &self.core.disks[index], layout, journal).await
    }

    async fn open(
        self: Rc<Self>,
        index: usize,
        manifest: Manifest,
        logs: Vec<Recovered>,
    ) -> storage::Result<()> {
        let (node, disk) = (&self.core.node, self.core.disks[index].clone());
        let (drive, drives) = (node.storage().drives[index].clone(), node.roots.len());
        let path = drive.layout().root().to_owned();
        let space = disk.space().await.map_err(|source| storage::Error::Io {
            action: storage::Action::Measure,
            path,
            source,
        })?;
        let (memory, files) = (self.core.memory.storage_bytes / drives, node.files / drives);
        let limits = Limits::new(&self.core.settings(), space, node.cores(), memory, files);
        let store = Store::open(
            self.core.runtime.clone(),
            disk,
            drive,
            limits,
            (manifest, self.core.index),
            logs,
        )
        .await?;
        let earlier = self.by_drive.borrow_mut()[index].replace(store);
        assert!(earlier.is_none(), "drive {index} was opened twice");
        Ok(())
    }
}

/// Even a partition that replay never met may have had its first records in a lost frame. One that
/// has a directory may have come from another core, so it may have been in any journal.
fn add_unmet(
    core: &CoreContext,
    image: &Image,
    (drive, directories): (&SharedDrive, &BTreeSet<String>),
    journals: &mut [Replayed],
) {
    let met: FxHashSet<_> = journals.iter().flat_map(|it| &it.logs).map(|(id, _)| *id).collect();
    let Some(first_lost) = journals.iter().position(|it| it.lost.is_some()) else { return };
    for topic in image.topics() {
        for (partition, index) in topic.partitions.iter().zip(0..) {
            let id = LogId { topic: topic.id, partition: index };
            if partition.directory_on(core.node_id()) != Some(drive.id()) || met.contains(&id) {
                continue;
            }
            let own = partition.slot as usize % journals.len();
            if journals[own].lost.is_some() {
                journals[own].logs.push((id, LogState::default()));
            } else if directories.contains(&format!("{}-{index}", topic.name)) {
                journals[first_lost].logs.push((id, LogState::default()));
            }
        }
    }
}

/// Gives each of an old journal's logs to the core that owns it now.
fn distribute(
    core: &CoreContext,
    image: &Image,
    drive: &SharedDrive,
    (journal, Replayed { logs, lost, torn, .. }): (usize, Replayed),
    by_core: &mut [Vec<Recovered>],
) -> Result<(), RecoveryError> {
    if torn {
        drive.note_torn_tail();
    }
    for (id, mut state) in logs {
        // Lost frames come first, because a repair must learn that the end is in doubt.
        state.damage = lost.clone().or(state.damage);
        let topic = image.topic_by_id(id.topic);
        match topic.and_then(|topic| Some((topic, topic.partition(id.partition)?))) {
            // A copy is kept too: the switch to it may be in metadata that has yet to arrive.
            Some((topic, partition))
                if partition.copies_on(core.node_id()).any(|it| it == drive.id()) =>
            {
                state.topic = topic.name.clone();
                by_core[core.owner(id, partition)].push(Recovered {
                    id,
                    state,
                    config: Some(topic.config.clone()),
                    is_replicated: partition.is_replicated(),
                });
            }
            // The replica has been moved away.
            Some(_) if state.metadata_version <= image.version() => {
                by_core[journal % by_core.len()].push(unwanted(id, state));
            }
            _ if topic.is_some() || state.metadata_version > image.version() => {
                return Err(RecoveryError::MetadataBehind(state.topic.to_string()));
            }
            // A lost frame may have said that its directory was gone, and its name taken again.
            _ if lost.is_some() && image.topic(&state.topic).is_some() => {}
            _ => by_core[journal % by_core.len()].push(unwanted(id, state)),
        }
    }
    Ok(())
}

fn unwanted(id: LogId, state: LogState) -> Recovered {
    Recovered { id, state, config: None, is_replicated: false }
}

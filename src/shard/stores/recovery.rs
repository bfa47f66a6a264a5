//! Recovers the drives at a start, with every core sharing the work.

use std::rc::Rc;

use futures_util::future::join_all;

use super::Stores;
use crate::metadata::{Image, Partition};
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
        let mut by_core: Vec<Vec<_>> = (0..cores).map(|_| Vec::new()).collect();
        for journals in journals.chunks(cores) {
            let replays = journals.iter().enumerate().map(|(core, &journal)| {
                calls.call(self, core, move |stores| stores.clone().replay(index, journal))
            });
            for (replayed, journal) in join_all(replays).await.into_iter().zip(journals) {
                distribute(&self.core, image, (drive, *journal), replayed?, &mut by_core)?;
            }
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

/// Gives each of an old journal's logs to the core that owns it now.
fn distribute(
    core: &CoreContext,
    image: &Image,
    (drive, (manifest, journal)): (&SharedDrive, (Manifest, usize)),
    Replayed { mut logs, lost, torn, .. }: Replayed,
    by_core: &mut [Vec<Recovered>],
) -> Result<(), RecoveryError> {
    if torn {
        drive.note_torn_tail();
    }
    let is_here =
        |partition: &Partition| partition.directory_on(core.node_id()) == Some(drive.id());
    if lost.is_some() {
        // Even a partition that replay never met may have had its first records in a lost frame.
        let met: rustc_hash::FxHashSet<_> = logs.iter().map(|(id, _)| *id).collect();
        for topic in image.topics() {
            for (index, partition) in topic.partitions.iter().enumerate() {
                let id = LogId { topic: topic.id, partition: index as i32 };
                let served =
                    is_here(partition) && partition.slot % manifest.shards == journal as u32;
                logs.extend((served && !met.contains(&id)).then(|| (id, LogState::default())));
            }
        }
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
                by_core[core.owner(partition)].push(Recovered {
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

//! Recovers the drives at a start, with every core sharing the work.

use std::rc::Rc;

use futures_util::future::join_all;

use super::Shard;
use super::boot::BootError;
use crate::metadata::{Image, Partition};
use crate::storage::recovery::{self, Recovered, Replayed};
use crate::storage::{self, Limits, LogId, LogState, Manifest, SharedDrive, Store};

/// Leaves every core with its stores. A drive that cannot be recovered stays offline, unless it is
/// the last.
pub(super) async fn recover_drives(shard: &Rc<Shard>, image: &Image) -> Result<(), BootError> {
    let (drives, mut first_error) = (&shard.node.storage().drives, None);
    let results = join_all((0..drives.len()).map(|drive| recover_drive(shard, drive, image))).await;
    for (drive, result) in drives.iter().zip(results) {
        match result {
            Ok(()) => {}
            Err(error @ BootError::MetadataBehind(_)) => return Err(error),
            Err(error) => {
                drive.fail();
                tracing::error!(drive = %drive.layout.root().display(), "{error}; the drive is offline");
                first_error.get_or_insert(error);
            }
        }
    }
    first_error.filter(|_| drives.iter().all(|drive| drive.has_failed())).map_or(Ok(()), Err)
}

async fn recover_drive(shard: &Rc<Shard>, index: usize, image: &Image) -> Result<(), BootError> {
    let (cores, disk) = (shard.node.cores(), &*shard.disks[index]);
    let drive = &shard.node.storage().drives[index];
    let broker = image.broker(shard.settings().node_id);
    let used =
        broker.is_some_and(|broker| broker.directories.iter().any(|known| known.id == drive.id));
    let (old, new) =
        recovery::plan_generation(disk, &drive.layout, (cores, shard.runtime.random()), used)
            .await?;

    let journals =
        old.into_iter().flat_map(|old| (0..old.shards as usize).map(move |journal| (old, journal)));
    let journals: Vec<_> = journals.collect();
    let mut by_core: Vec<Vec<_>> = (0..cores).map(|_| Vec::new()).collect();
    for journals in journals.chunks(cores) {
        let replays = journals.iter().enumerate().map(|(core, &journal)| {
            shard.call(core, move |shard| replay(shard.clone(), index, journal))
        });
        for (replayed, journal) in join_all(replays).await.into_iter().zip(journals) {
            distribute(shard, image, (drive, *journal), replayed?, &mut by_core)?;
        }
    }
    let opens = by_core.into_iter().enumerate().map(|(core, logs)| {
        shard.call(core, move |shard| open_store(shard.clone(), index, new, logs))
    });
    let mut opened = join_all(opens).await.into_iter().collect::<Result<(), _>>();
    if opened.is_ok() {
        opened = recovery::commit_generation(disk, drive, &new).await;
    }
    if let Err(error) = opened {
        // A store that never starts has no committer, and whoever found it would wait for ever.
        shard
            .call_all(move |shard| {
                shard.stores.borrow_mut()[index] = None;
                std::future::ready(())
            })
            .await;
        return Err(error.into());
    }
    let start = move |shard: &Rc<Shard>| {
        let store = shard.stores.borrow()[index].clone().expect("it was just opened");
        async move { store.start().await }
    };
    Ok(shard.call_all(start).await.into_iter().collect::<Result<(), _>>()?)
}

async fn replay(
    shard: Rc<Shard>,
    index: usize,
    journal: (Manifest, usize),
) -> storage::Result<Replayed> {
    let layout = &shard.node.storage().drives[index].layout;
    recovery::replay(&shard.runtime, &shard.disks[index], layout, journal).await
}

/// Gives each of an old journal's logs to the core that owns it now.
fn distribute(
    shard: &Shard,
    image: &Image,
    (drive, (manifest, journal)): (&SharedDrive, (Manifest, usize)),
    Replayed { mut logs, lost, torn, .. }: Replayed,
    by_core: &mut [Vec<Recovered>],
) -> Result<(), BootError> {
    if torn {
        drive.note_torn_tail();
    }
    let is_here = |partition: &Partition| partition.directory_on(shard.node_id()) == Some(drive.id);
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
                if partition.copies_on(shard.node_id()).any(|it| it == drive.id) =>
            {
                state.topic = topic.name.clone();
                by_core[shard.owner(partition)].push(Recovered {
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
                return Err(BootError::MetadataBehind(state.topic.to_string()));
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

async fn open_store(
    shard: Rc<Shard>,
    index: usize,
    manifest: Manifest,
    logs: Vec<Recovered>,
) -> storage::Result<()> {
    let (node, disk) = (&shard.node, shard.disks[index].clone());
    let (drive, drives) = (node.storage().drives[index].clone(), node.roots.len());
    let path = drive.layout.root().to_owned();
    let space = disk.space().await.map_err(|source| storage::Error::Io {
        action: "measure",
        path,
        source,
    })?;
    let (memory, files) = (shard.memory.storage_bytes / drives, node.files / drives);
    let limits = Limits::new(&shard.settings(), space, node.cores(), memory, files);
    let store =
        Store::open(shard.runtime.clone(), disk, drive, limits, (manifest, shard.index), logs)
            .await?;
    shard.stores.borrow_mut()[index] = Some(store);
    Ok(())
}

//! Starts and stops the cores together. The first core leads, and the others do as it asks.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

use super::controller::Controller;
use super::{Shard, Storage};
use crate::metadata::{Image, controller};
use crate::storage::identity::{self, IdentityError};
use crate::storage::metadata_log::{MetadataLog, MetadataLogError};
use crate::storage::recovery::{self, Recovered, Replayed};
use crate::storage::{self, Limits, LogId, LogState, Manifest, SharedDrive, Stats, Store};

#[derive(Debug, thiserror::Error)]
pub enum BootError {
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error(transparent)]
    Metadata(#[from] MetadataLogError),
    #[error(transparent)]
    Storage(#[from] storage::Error),
    #[error(
        "the journal has records of topic {0}, which is newer than the metadata; start with every \
         data directory, or restore the metadata directory from a backup"
    )]
    MetadataBehind(String),
}

/// Recovers every drive and leaves every core ready to serve. Call it on the first core.
///
/// A drive that cannot be recovered stays offline, unless it is the last.
pub async fn boot(shard: &Rc<Shard>) -> Result<(), BootError> {
    let (node, settings) = (&shard.node, shard.settings());
    let roots: Vec<_> = shard.disks.iter().cloned().zip(node.roots.iter().cloned()).collect();
    for (disk, root) in &roots {
        recovery::make_room(&**disk, root).await;
    }
    let identity = identity::establish(&roots, settings.node_id, &|| shard.new_id()).await?;
    let (defaults, random) = (settings.topic_defaults.clone(), shard.runtime.random());
    let (mut log, image) = MetadataLog::open(&roots, &identity, defaults, random).await?;
    let drive = |(id, root): (_, &std::path::PathBuf)| Arc::new(SharedDrive::new(id, root.clone()));
    let drives = identity.directories.iter().copied().zip(&node.roots).map(drive).collect();
    let drives =
        &node.storage.get_or_init(|| Storage { cluster_id: identity.cluster_id, drives }).drives;

    let mut first_error = None;
    let results = join_all((0..drives.len()).map(|drive| boot_drive(shard, drive, &image))).await;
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
    if let Some(error) = first_error.filter(|_| drives.iter().all(|drive| drive.has_failed())) {
        return Err(error);
    }

    let online = drives.iter().filter(|drive| !drive.has_failed());
    let online = online.map(|drive| (drive.id, drive.layout.root()));
    let started =
        shard.with_context(|_, context| controller::start_broker(&image, context, online));
    let image = log.append(&[started]).await?;
    let known = image.broker(settings.node_id).into_iter().flat_map(|broker| &broker.directories);
    for absent in known.filter(|known| drives.iter().all(|drive| drive.id != known.id)) {
        let drive = &absent.path;
        tracing::error!(%drive, "a data directory is missing; its partitions are offline until it is back");
    }
    shard.controller.get_or_init(|| Controller::new(log));
    let serve = move |shard: &Rc<Shard>| {
        shard.image.replace(Rc::new(image));
        shard.update_groups(false);
        shard.start_background_work();
        async {}
    };
    shard.call_all(serve).await;
    Ok(())
}

async fn boot_drive(shard: &Rc<Shard>, index: usize, image: &Image) -> Result<(), BootError> {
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
    join_all(opens).await.into_iter().collect::<Result<(), _>>()?;
    recovery::commit_generation(disk, drive, &new).await?;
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
    Replayed { mut logs, lost, .. }: Replayed,
    by_core: &mut [Vec<Recovered>],
) -> Result<(), BootError> {
    if lost.is_some() {
        // Even a partition that replay never met may have had its first records in a lost frame.
        let met: rustc_hash::FxHashSet<_> = logs.iter().map(|(id, _)| *id).collect();
        for topic in image.topics() {
            for (index, partition) in topic.partitions.iter().enumerate() {
                let id = LogId { topic: topic.id, partition: index as i32 };
                let served = partition.directory == drive.id
                    && partition.slot % manifest.shards == journal as u32;
                logs.extend((served && !met.contains(&id)).then(|| (id, LogState::default())));
            }
        }
    }
    for (id, mut state) in logs {
        // Lost frames come first, because a repair must learn that the end is in doubt.
        state.damage = lost.clone().or(state.damage);
        let topic = image.topic_by_id(id.topic);
        match topic.and_then(|topic| Some((topic, topic.partition(id.partition)?))) {
            Some((topic, partition)) => {
                state.topic = topic.name.clone();
                by_core[shard.owner(partition)].push(Recovered {
                    id,
                    state,
                    config: Some(topic.config.clone()),
                });
            }
            None if topic.is_some() || state.metadata_version > image.version() => {
                return Err(BootError::MetadataBehind(state.topic.to_string()));
            }
            // A lost frame may have said that its directory was gone, and its name taken again.
            None if lost.is_some() && image.topic(&state.topic).is_some() => {}
            None => by_core[journal % by_core.len()].push(Recovered { id, state, config: None }),
        }
    }
    Ok(())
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
    let limits = Limits::new(&node.settings, space, node.cores(), memory, files);
    let store =
        Store::open(shard.runtime.clone(), disk, drive, limits, (manifest, shard.index), logs)
            .await?;
    shard.stores.borrow_mut()[index] = Some(store);
    Ok(())
}

/// Stops every store cleanly. Call it on the first core. It gives what each store had done.
pub async fn stop(shard: &Rc<Shard>) -> (Vec<Stats>, storage::Result<()>) {
    shard.close_controller().await;
    let stop_stores = |shard: &Rc<Shard>| {
        join_all(shard.stores().into_iter().map(|store| async move {
            let stopped = store.stop().await;
            (store.stats.borrow().clone(), stopped)
        }))
    };
    let (stats, results): (_, Vec<_>) =
        shard.call_all(stop_stores).await.into_iter().flatten().unzip();
    (stats, results.into_iter().collect())
}

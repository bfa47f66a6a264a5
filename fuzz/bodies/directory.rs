//! A small data directory on a simulated drive, as a killed broker leaves one, and a way to start
//! a store on it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use corelog::config::{Settings, TopicConfig};
use corelog::io::sim::{Drive, Sim};
use corelog::io::{Mode, Space};
use corelog::metadata::{Partition, Record};
use corelog::protocol::Uuid;
use corelog::quorum::log::MetadataLog;
use corelog::record::{BatchBuilder, Compression, LeaderEpoch, Offset};
use corelog::storage::recovery::{self, Recovered};
use corelog::storage::{self, Leader, Limits, LocalLog, LogId, SharedDrive, Store, identity};

pub const ROOT: &str = "/data";
pub const SALT: u64 = 7;
/// The first partition is journalled, the second is on the direct route, and the third is compacted.
pub const PARTITIONS: i32 = 3;
const TOPIC: &str = "topic";
const EPOCH: LeaderEpoch = LeaderEpoch(3);
const ID: Uuid = Uuid([1; 16]);

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

fn config(partition: i32) -> Arc<TopicConfig> {
    Arc::new(TopicConfig {
        segment_bytes: 4096,
        index_interval_bytes: 100,
        cleanup_compact: partition == 2,
        ..TopicConfig::default()
    })
}

pub fn log(store: &Store, partition: i32) -> Rc<LocalLog> {
    store.log(LogId { topic: ID, partition }, &TOPIC.into(), &config(partition))
}

/// Recovers the drive in the steps that a broker of one core takes.
pub async fn start(sim: &Sim, drive: &Drive, used: bool) -> storage::Result<Rc<Store>> {
    let (runtime, disk) = (sim.runtime(), drive.disk());
    let shared = Arc::new(SharedDrive::new(ID, ROOT.into()));
    let (old, new) = recovery::plan_generation(&*disk, shared.layout(), (1, SALT), used).await?;
    let mut logs = Vec::new();
    for journal in old.iter().flat_map(|old| (0..old.shards as usize).map(|shard| (*old, shard))) {
        let replayed = recovery::replay(&runtime, &disk, shared.layout(), journal).await?;
        for (id, mut state) in replayed.logs {
            let exists = id.topic == ID && (0..PARTITIONS).contains(&id.partition);
            state.damage = state.damage.or_else(|| replayed.lost.clone());
            if exists {
                state.topic = TOPIC.into();
            }
            logs.push(Recovered {
                id,
                state,
                config: exists.then(|| config(id.partition)),
                is_replicated: false,
            });
        }
    }
    let space = Space { total: 1 << 30, available: 1 << 30 };
    let limits = Limits {
        direct_bytes: 300,
        reserve_bytes: 4096,
        journal_file_bytes: 256 << 10,
        ..Limits::new(&Settings::default(), space, 1, 8 << 20, 64)
    };
    let store = Store::open(runtime, disk.clone(), shared.clone(), limits, (new, 0), logs).await?;
    recovery::commit_generation(&*disk, &shared, &new).await?;
    store.start().await?;
    Ok(store)
}

/// Appends two records whose values say where they belong, and waits until they are durable.
pub async fn append(sim: &Sim, store: &Store, partition: i32) -> storage::Result<()> {
    let (log, now_ms) = (log(store, partition), sim.runtime().wall_ms());
    let (end, mut batch) = (log.state().end.0, BatchBuilder::new(Compression::None));
    if partition == 0 {
        batch = batch.producer(5, 0, end as i32 & i32::MAX);
    }
    for offset in [end, end.wrapping_add(1)] {
        let value = format!("{offset:0width$}", width = if partition == 1 { 700 } else { 80 });
        batch.push(now_ms, Some(&[offset as u8 % 8]), Some(value.as_bytes()), &[]);
    }
    let leader = Leader { epoch: EPOCH, now_ms, metadata_version: 1, essential: false };
    let batch = batch.finish();
    let send = || store.appender().append(&log, batch.clone(), leader);
    // A log that has lost its producer asks for the batch again.
    send().or_else(|_| send())?.commit.expect("it is not relaxed").durable().await
}

async fn create_topic(drive: &Drive) {
    let drives = [(drive.disk(), PathBuf::from(ROOT))];
    let identity = identity::establish(&drives, 1, &|| ID).await.unwrap();
    let mut log = MetadataLog::open(&drives, &identity, 1).await.unwrap().0;
    let partition = |slot| Partition {
        slot,
        replicas: [1][..].into(),
        directories: vec![ID],
        leader_epoch: EPOCH,
        ..Default::default()
    };
    let mut record = Record::TopicCreated(Default::default());
    if let Record::TopicCreated(topic) = &mut record {
        (topic.id, topic.name) = (ID, TOPIC.into());
        topic.partitions = (0..PARTITIONS as u32).map(partition).collect();
    }
    log.append(&[record]).await.unwrap();
}

/// The files, and the end of each partition.
pub fn original() -> (Files, Vec<Offset>) {
    let sim = Sim::new(1);
    let drive = sim.drive(ROOT);
    let fill = async |store: &Store, counts: [usize; 3]| {
        for (partition, count) in (0..).zip(counts) {
            for _ in 0..count {
                append(&sim, store, partition).await.unwrap();
            }
        }
    };
    sim.block_on(async {
        create_topic(&drive).await;
        let store = start(&sim, &drive, false).await.unwrap();
        fill(&store, [40, 3, 20]).await;
        store.stop().await.unwrap();
    });
    sim.kill();
    let ends = sim.block_on(async {
        let store = start(&sim, &drive, true).await.unwrap();
        store.truncator().advance_start(&log(&store, 0), Offset(40)).await.unwrap();
        store.cleaner().compact().await;
        fill(&store, [3, 4, 2]).await;
        assert!(store.stats().direct_batches > 0);
        assert!(store.stats().compaction_bytes > 0);
        (0..PARTITIONS).map(|partition| log(&store, partition).state().end).collect()
    });
    // Long enough for the frames that vouch for all of it, too short to leave the direct route.
    sim.advance(Duration::from_millis(500));
    sim.kill();
    (files(&drive), ends)
}

pub fn files(drive: &Drive) -> Files {
    let read = |(path, _)| drive.contents(&path).map(|bytes| (path, bytes.to_vec()));
    drive.files().into_iter().filter_map(read).collect()
}

/// A new drive that holds the files.
pub fn restore(sim: &Sim, files: Files) -> Drive {
    let drive = sim.drive(ROOT);
    let disk = drive.disk();
    sim.block_on(async {
        for (path, bytes) in files {
            let parents = path.ancestors().skip(1).take_while(|path| *path != Path::new(ROOT));
            for directory in parents.collect::<Vec<_>>().into_iter().rev() {
                disk.create_dir(directory).await.unwrap();
            }
            let file = disk.create(&path, Mode::Buffered).await.unwrap();
            file.write(0, bytes.into()).await.unwrap();
        }
        disk.sync_all().await.unwrap();
    });
    drive
}

//! Scripted faults, each met by one store on a simulated drive.

mod journal;
mod producers;
mod read_ahead;
mod rot;
mod upkeep;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use corelog::config::{Settings, TopicConfig};
use corelog::io::Space;
use corelog::io::sim::{Drive, Loss, Sim};
use corelog::protocol::Uuid;
use corelog::record::{Batch, BatchBuilder, Compression, LeaderEpoch, Offset};
use corelog::storage::recovery::{self, Recovered};
use corelog::storage::{
    self, Leader, Limits, LocalLog, LogId, Presence, Read, ReadLimit, Reader, SharedDrive, Store,
    Transfer,
};

const ROOT: &str = "/data";
const TOPIC: Uuid = Uuid([1; 16]);
const LENDING: Reader = Reader::Consumer { may_lend: true };

struct Rig {
    sim: Rc<Sim>,
    drive: Drive,
    config: Arc<TopicConfig>,
    limits: Limits,
    store: Rc<Store>,
}

fn limits() -> Limits {
    let space = Space { total: 1 << 30, available: 1 << 30 };
    let limits = Limits::new(&Settings::default(), space, 1, 8 << 20, 64);
    Limits { direct_bytes: usize::MAX, tail_bytes: 0, reserve_bytes: 1 << 20, ..limits }
}

/// Recovers the drive in the steps that a broker of one core takes.
fn start(sim: &Sim, drive: &Drive, config: &Arc<TopicConfig>, limits: &Limits) -> Rc<Store> {
    let (runtime, disk) = (sim.runtime(), drive.disk());
    let shared = Arc::new(SharedDrive::new(TOPIC, ROOT.into()));
    let started = async {
        let journals = (1, runtime.random());
        let (old, new) =
            recovery::plan_generation(&*disk, shared.layout(), journals, false).await?;
        let mut logs = Vec::new();
        if let Some(old) = old {
            let replayed = recovery::replay(&runtime, &disk, shared.layout(), (old, 0)).await?;
            assert_eq!(replayed.lost, None);
            logs.extend(replayed.logs.into_iter().map(|(id, state)| Recovered {
                id,
                state,
                config: Some(config.clone()),
                is_replicated: false,
            }));
        }
        let store =
            Store::open(runtime, disk.clone(), shared.clone(), limits.clone(), (new, 0), logs)
                .await?;
        recovery::commit_generation(&*disk, &shared, &new).await?;
        store.start().await.map(|()| store)
    };
    sim.block_on(started).unwrap()
}

impl Rig {
    fn new(config: TopicConfig, limits: Limits) -> Self {
        Self::within(Rc::new(Sim::new(0)), Arc::new(config), limits)
    }

    fn within(sim: Rc<Sim>, config: Arc<TopicConfig>, limits: Limits) -> Self {
        let drive = sim.drive(ROOT);
        let store = start(&sim, &drive, &config, &limits);
        Self { sim, drive, config, limits, store }
    }

    /// A store on another drive of the same core.
    fn neighbour(&self) -> Self {
        Self::within(self.sim.clone(), self.config.clone(), self.limits.clone())
    }

    fn log(&self, partition: i32) -> Rc<LocalLog> {
        self.store.log(LogId { topic: TOPIC, partition }, &"t".into(), &self.config)
    }

    fn leader(&self) -> Leader {
        let now_ms = self.sim.runtime().wall_ms();
        Leader { epoch: LeaderEpoch(3), now_ms, metadata_version: 1, essential: false }
    }

    /// Gives the batch's offset once it is durable.
    fn append_batch(&self, partition: i32, batch: Batch) -> i64 {
        let appended =
            self.store.appender().append(&self.log(partition), batch, self.leader()).unwrap();
        if let Some(commit) = appended.commit {
            self.sim.block_on(commit.durable()).unwrap();
        }
        self.sim.block_on(self.store.appender().room());
        appended.base_offset.0
    }

    /// Appends batches of one record, all with one key.
    fn append(&self, partition: i32, count: usize, value_bytes: usize) {
        for _ in 0..count {
            let mut batch = BatchBuilder::new(Compression::None);
            batch.push(self.leader().now_ms, Some(b"key"), Some(&vec![7; value_bytes]), &[]);
            self.append_batch(partition, batch.finish());
        }
    }

    fn cut_power(&mut self) {
        self.sim.power_cut_with(Loss::DropAll);
        self.store = start(&self.sim, &self.drive, &self.config, &self.limits);
    }

    /// Leaves every batch in its segment, and nothing in memory.
    fn restart(&mut self) {
        self.sim.block_on(self.store.stop()).unwrap();
        self.cut_power();
    }

    fn files(&self, extension: &str) -> Vec<(PathBuf, u64)> {
        let mut files = self.drive.files();
        files.retain(|(path, _)| path.to_string_lossy().ends_with(extension));
        files
    }

    fn read(&self, offset: i64, reader: Reader) -> storage::Result<Read> {
        let limit = ReadLimit { max_bytes: 1 << 20, at_least_one: true, reader };
        self.sim.block_on(self.store.reader().read(&self.log(0), Offset(offset), limit))
    }

    fn transfer(&self, partition: i32, target: &Self) -> Transfer {
        let (log, copy) = (self.log(partition), target.log(partition));
        log.availability().set_presence(Presence::Leaving);
        copy.availability().set_presence(Presence::Arriving);
        self.store.mover().transfer(log, (target.store.mover(), copy), 1)
    }
}

//! What the unit tests of storage share: a simulated drive, batches, and a log with no files.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::cache::TailCache;
use super::commit::Commit;
use super::dir::{Limits, LogDir, SharedDrive, SpaceAccount};
use super::format::address::Address;
use super::format::layout::LogId;
use super::format::manifest::{FIRST_FILE_BYTES, Geometry, Manifest};
use super::journal::Journal;
use super::log::{Log, LogState, Placement};
use crate::config::TopicConfig;
use crate::io::Space;
use crate::io::sim::{Drive, Sim};
use crate::protocol::Uuid;
use crate::record::{Batch, BatchBuilder, Compression, LeaderEpoch, Offset};

pub const LOG: LogId = LogId { topic: Uuid([7; 16]), partition: 0 };

/// An empty data directory on a simulated drive.
pub struct Fixture {
    pub sim: Sim,
    pub drive: Drive,
    pub dir: Rc<LogDir>,
    pub manifest: Manifest,
}

impl Fixture {
    pub fn new() -> Self {
        let (sim, space) = (Sim::new(0), Space { total: 1 << 30, available: 1 << 30 });
        let limits = Limits::new(&Default::default(), space, 1, 8 << 20, 64);
        let shared = Arc::new(SharedDrive::new(Uuid([1; 16]), "/data".into()));
        let drive = sim.drive("/data");
        let dir = LogDir::new(sim.runtime(), drive.disk(), shared, limits);
        sim.block_on(dir.disk().create_dir(&dir.layout().journal())).unwrap();
        sim.block_on(dir.disk().sync_dir(dir.layout().root())).unwrap();
        let block_bytes = dir.disk().block_size() as u32;
        let manifest = Manifest { generation: 1, shards: 1, first_file: 1, block_bytes, salt: 9 };
        Self { sim, drive, dir, manifest }
    }

    /// A journal of the smallest files, whose commits the test makes.
    pub fn journal<N: Default>(&self) -> Rc<Journal<N>> {
        let geometry =
            Geometry { manifest: self.manifest, shard: 0, file_max_bytes: FIRST_FILE_BYTES };
        let cache = Rc::new(RefCell::new(TailCache::new(0, 0)));
        let journal =
            Journal::new(&self.dir, &SpaceAccount::new(&self.dir, 0, 1), &cache, geometry);
        self.sim.block_on(journal.files().create(Default::default())).unwrap();
        journal.files().prepare_next();
        journal
    }

    /// Commits what the journal has, and gives the notes of its frames.
    pub fn commit<N: Default>(&self, journal: &Journal<N>) -> Vec<N> {
        let (commit, mut notes) = (journal.commit_now(), Vec::new());
        while !commit.is_finished() {
            notes.extend(self.sim.block_on(journal.commit_next()).unwrap());
        }
        notes
    }

    pub fn log(&self, config: TopicConfig) -> Log {
        let store = (self.dir.status().clone(), Rc::default());
        Log::new((LOG, "t".into()), Arc::new(config), LogState::default(), store)
    }
}

/// A batch at `offset` with one record for each `key=value`. A key alone is a tombstone.
pub fn batch(offset: i64, records: &[&str]) -> Batch {
    let mut builder = BatchBuilder::new(Compression::None);
    for record in records {
        let (key, value) = record.split_once('=').map_or((*record, None), |(k, v)| (k, Some(v)));
        builder.push(1000, Some(key.as_bytes()), value.map(str::as_bytes), &[]);
    }
    let mut batch = builder.finish();
    (batch.header.base_offset, batch.header.leader_epoch) = (Offset(offset), LeaderEpoch(0));
    batch
}

/// Appends a batch to a log that has no journal.
pub fn append(log: &Log, batch: &Batch, rolls: bool) {
    let placement = Placement { rolls, address: Address::journal(1, 0), commit: Commit::default() };
    log.append((&batch.header, batch.marker()), placement, 1000);
    log.check_invariants();
}

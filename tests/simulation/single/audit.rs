//! Looks behind the broker's answers: at its files, its routes and its counters.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use corelog::io::sim::Drive;
use corelog::storage::{LogId, Stats};

use crate::harness::root;
use crate::single::machine::Machine;
use crate::single::marks::{Mark, count, reach};
use crate::single::plan::JOURNAL_BYTES_PER_CORE;

/// Producers are held back only once their batches are in. The largest takes a file to itself, and
/// leaves the rest of the one before unused.
const OVERSHOOT_BYTES: u64 = 640 << 10;

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

fn journal_files(drive: &Drive) -> impl Iterator<Item = (PathBuf, u64)> + use<> {
    drive.files().into_iter().filter(|(path, _)| has_extension(path, "journal"))
}

/// Watches one life.
pub struct Auditor {
    inherited: BTreeSet<PathBuf>,
    journal_files: BTreeSet<PathBuf>,
    /// Whether each log was direct, the base of its last segment, and its clean end.
    logs: BTreeMap<LogId, (bool, Option<i64>, i64)>,
}

impl Auditor {
    /// Call it before the start.
    pub fn new(drives: &[Drive]) -> Self {
        let inherited = drives.iter().flat_map(journal_files).map(|(path, _)| path).collect();
        Self { inherited, journal_files: BTreeSet::new(), logs: BTreeMap::new() }
    }

    pub fn watch_logs(&mut self, machine: &Machine) {
        for (_, led) in machine.logs().into_iter().filter_map(|id| machine.lead(id)) {
            let (id, state) = (led.log.id(), led.log.state());
            if machine.partition(id).pending.is_none() {
                machine.partition(id).check_start(state.start.0, machine.now_ms());
            }
            let now = (state.direct, state.segments.last().map(|it| it.base.0), state.clean_end.0);
            let Some((was_direct, last_base, clean_end)) = self.logs.insert(id, now) else {
                continue;
            };
            count(Mark::SwitchesToDirect, u64::from(state.direct && !was_direct));
            count(Mark::SwitchesToJournal, u64::from(was_direct && !state.direct));
            count(Mark::SegmentsRolled, u64::from(last_base.is_some() && now.1 > last_base));
            // A pass ends within a segment only when its map has no room for another key.
            let index = state.segment_of(state.clean_end);
            let within = state.segments.get(index).is_some_and(|it| it.base < state.clean_end)
                && state.clean_end < state.segment_end(index);
            count(Mark::KeyMapsFilled, u64::from(within && now.2 > clean_end));
        }
    }

    pub fn watch_journals(&mut self, machine: &Machine) {
        let cap = (JOURNAL_BYTES_PER_CORE + OVERSHOOT_BYTES) * machine.process.shards.len() as u64;
        let mut present = BTreeSet::new();
        for drive in &machine.drives {
            let own = journal_files(drive).filter(|(path, _)| !self.inherited.contains(path));
            let (paths, sizes): (Vec<_>, Vec<_>) = own.unzip();
            // A full disk stops the drains, but not the entries that cut logs and so free space.
            let within = sizes.iter().sum::<u64>() <= cap || machine.given_full_disk.get();
            assert!(within, "the journal is past its cap: {sizes:?}");
            present.extend(paths);
        }
        count(Mark::JournalFilesFreed, self.journal_files.difference(&present).count() as u64);
        self.journal_files = present;
    }

    /// After a clean stop, every file must be one that the broker knows of.
    pub fn check_no_orphans(&self, machine: &Machine) {
        let (image, mut segments) = (machine.process.shards[0].image(), BTreeMap::new());
        for topic in image.topics() {
            for (partition, placed) in (0..).zip(&topic.partitions) {
                let shard = &machine.process.shards
                    [machine.process.shards[0].owner(LogId { topic: topic.id, partition }, placed)];
                let led =
                    shard.partitions().leader_log(LogId { topic: topic.id, partition }).unwrap();
                let drive = shard.node.online_drive(placed.directories[0]).unwrap();
                let directory = root(drive).join(format!("segments/{}", led.log));
                for file in led.log.state().producers.files() {
                    let path = directory.join(format!("{:020}.producers", file.number));
                    segments.insert(path, u64::from(file.pages) * 4096);
                }
                for segment in &led.log.state().segments {
                    let path = directory.join(format!("{:020}.log", segment.base.0));
                    segments.insert(path, u64::from(segment.size));
                }
            }
        }
        let files: BTreeMap<_, _> = machine.drives.iter().flat_map(Drive::files).collect();
        for (path, size) in &segments {
            let found = files.get(path);
            assert!(found.is_some_and(|found| found >= size), "{path:?} has {found:?} of {size}");
        }
        for path in files.keys() {
            let known = match path.iter().nth(2).unwrap().to_str().unwrap() {
                "segments" if has_extension(path, "producers") => segments.contains_key(path),
                "segments" => {
                    !has_extension(path, "cleaned")
                        && segments.contains_key(&path.with_extension("log"))
                }
                _ => !self.inherited.contains(path) && !has_extension(path, "new"),
            };
            assert!(known, "{} is an orphan", path.display());
        }
        let checkpoints = files.keys().filter(|path| path.to_string_lossy().contains("checkpoint"));
        assert_eq!(checkpoints.count(), 2 * machine.process.shards.len() * machine.drives.len());
    }
}

/// At the end of a life.
pub fn check_drives(machine: &Machine) {
    let drives = machine.process.shards[0].node.storage.get().into_iter().flat_map(|it| &it.drives);
    for _ in drives.filter(|drive| drive.has_failed()) {
        let gave_up = machine.given_full_disk.get() && machine.stopping.get();
        assert!(machine.given_io_errors.get() || gave_up, "a sound drive went offline");
        reach(Mark::DrivesFailed);
    }
    for store in machine.process.shards.iter().flat_map(|shard| shard.stores().all()) {
        let stats: &Stats = &store.stats();
        count(Mark::JournalBatches, stats.journal_batches);
        count(Mark::DirectBatches, stats.direct_batches);
        count(Mark::MemoryReads, stats.memory_reads);
        count(Mark::JournalReads, stats.journal_reads);
        count(Mark::SegmentReads, stats.segment_reads);
        count(Mark::PipelinedWrites, stats.pipelined_writes);
        count(Mark::ReadsAhead, stats.reads_ahead);
        count(Mark::Checkpoints, stats.checkpoints);
        count(Mark::ProducersEvicted, stats.producers_evicted);
        count(Mark::ProducerSearches, stats.producer_searches);
        count(Mark::JournalWraps, stats.journal_wraps);
    }
}

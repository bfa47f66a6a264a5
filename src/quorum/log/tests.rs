//! A log on simulated drives is appended to, crashed, damaged and reopened. Each entry creates
//! topics, so the names in the image show which entries survived.

use std::cell::Cell;
use std::path::Path;

use super::*;
use crate::io::Mode;
use crate::io::sim::{Drive, Health, Loss, OpKind, Sim};
use crate::metadata::Partition;
use crate::metadata::record::{TopicCreated, TopicDeleted};
use crate::protocol::Uuid;
use crate::record::crc_append;

const ROOTS: [&str; 2] = ["/a", "/b"];
const COPIES: [&str; 2] = ["/a/metadata/copy-0", "/a/metadata/copy-1"];

/// Enough partitions that three such topics bring on a compaction.
const LARGE: usize = 2000;

struct Machine {
    sim: Sim,
    drives: [Drive; 2],
    starts: Cell<u64>,
}

fn id(number: u32) -> Uuid {
    Uuid(u128::from(number + 1).to_be_bytes())
}

fn topic(number: u32, partitions: usize) -> Record {
    let (name, partitions) = (number.to_string().into(), vec![Partition::default(); partitions]);
    Record::TopicCreated(TopicCreated { id: id(number), name, partitions, ..Default::default() })
}

fn numbers(image: &Image) -> Vec<u32> {
    let mut numbers: Vec<_> = image.topics().map(|topic| topic.name.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

impl Machine {
    fn new(seed: u64) -> Self {
        let sim = Sim::new(seed);
        Self { drives: ROOTS.map(|root| sim.drive(root)), sim, starts: Cell::new(0) }
    }

    async fn open(&self, drives: &[usize]) -> Result<(MetadataLog, Image), MetadataLogError> {
        let drives: Vec<_> =
            drives.iter().map(|&drive| (self.drives[drive].disk(), ROOTS[drive].into())).collect();
        let identity = Identity { cluster_id: id(0), node_id: 1, directories: Vec::new() };
        let run = self.starts.replace(self.starts.get() + 1000);
        MetadataLog::open(&drives, &identity, run).await
    }

    /// Starts on some drives and adds topics, an entry each.
    fn run(&self, drives: &[usize], topics: impl IntoIterator<Item = u32>) -> MetadataLog {
        let (mut log, _) = self.sim.block_on(self.open(drives)).unwrap();
        topics.into_iter().for_each(|number| drop(self.add(&mut log, number, 1).unwrap()));
        log
    }

    fn add(&self, log: &mut MetadataLog, number: u32, size: usize) -> Result<Image, String> {
        self.sim.block_on(log.append(&[topic(number, size)])).map_err(|error| error.to_string())
    }

    fn topics(&self, drives: &[usize]) -> Result<Vec<u32>, String> {
        let opened = self.sim.block_on(self.open(drives));
        opened.map(|(_, image)| numbers(&image)).map_err(|error| error.to_string())
    }

    fn overwrite(&self, path: &str, bytes: &[u8]) {
        self.sim.block_on(async {
            let file = self.drives[0].disk().create(Path::new(path), Mode::Buffered).await.unwrap();
            file.set_size(0).await.unwrap();
            file.write(0, bytes.to_vec().into()).await.unwrap();
        });
    }

    #[track_caller]
    fn assert_refused(&self, drives: &[usize], expected: &str) {
        let contents = || COPIES.map(|path| self.drives[0].contents(path));
        let before = contents();
        let message = self.topics(drives).unwrap_err();
        assert!(message.contains(expected), "{message}");
        assert_eq!(contents(), before);
    }
}

/// Crashes at random operations of opening, appending and compacting. An entry creates a pair of
/// topics, to show that it is atomic. Whatever was acknowledged, or seen at a start, must stay.
fn survives_crashes(seed: u64, sabotage: impl Fn(&Drive)) -> Result<(), String> {
    let machine = Machine::new(seed);
    let mut rng = fastrand::Rng::with_seed(seed);
    let drives = &[0, 1][..rng.usize(1..=2)];
    machine.drives.iter().for_each(sabotage);
    let promised = Cell::new(0);
    for _ in 0..6 {
        machine.sim.halt_after(rng.u64(1..70 * drives.len() as u64));
        let work = async {
            let (mut log, image) = machine.open(drives).await.map_err(|error| error.to_string())?;
            let found = numbers(&image);
            let count = found.len() as u32;
            let expected = [promised.get(), promised.get() + 2];
            if !expected.contains(&count) || !found.into_iter().eq(0..count) {
                return Err(format!("{count} topics are left of {}", promised.get()));
            }
            promised.set(count);
            for next in (count..).step_by(2).take(5) {
                let mut entry = vec![topic(next, rng.usize(..30)), topic(next + 1, 1)];
                if seed.is_multiple_of(4) {
                    let topic_id = id(u32::MAX - 1);
                    let bulk = [
                        topic(u32::MAX - 1, LARGE),
                        Record::TopicDeleted(TopicDeleted { topic_id }),
                    ];
                    entry.extend(bulk);
                }
                log.append(&entry).await.map_err(|error| error.to_string())?;
                promised.set(next + 2);
            }
            Ok(())
        };
        machine.sim.run(work).unwrap_or(Ok(()))?;
        if rng.u8(..3) == 0 {
            machine.sim.kill();
        } else {
            machine.sim.power_cut();
        }
    }
    Ok(())
}

#[test]
fn no_crash_loses_or_splits_an_entry() {
    for seed in 0..120 {
        assert_eq!(survives_crashes(seed, |_| ()), Ok(()), "seed {seed}");
    }
}

#[test]
fn the_crash_test_fails_without_any_one_of_the_syncs() {
    let syncs: [fn(OpKind, &Path) -> bool; 3] = [
        |kind, _| kind == OpKind::Sync,
        |kind, path| kind == OpKind::SyncDir && path.ends_with("metadata"),
        |kind, path| kind == OpKind::SyncDir && !path.ends_with("metadata"),
    ];
    for skipped in syncs {
        let fails = |seed| survives_crashes(seed, |drive| drive.skip_syncs_when(skipped)).is_err();
        assert!((0..120).any(fails));
    }
}

#[test]
fn the_stored_form_is_stable() {
    let machine = Machine::new(1);
    machine.starts.set(0xab);
    machine.run(&[0], [0]);
    let mut log = machine.run(&[0], []);
    let deleted = [Record::TopicDeleted(TopicDeleted { topic_id: id(0) })];
    machine.sim.block_on(log.append(&deleted)).unwrap();
    let stored = machine.drives[0].contents(COPIES[0]).unwrap();
    let expected = "\
        636c6f676d657461 00000001 0000000000000493 0000000000000002 11dc0d27 \
        c8ce52f6 00000000000000b1 00000000000000ab 0000000000000001 \
        00000001 00000000000000ab 0000000000000001 \
        00000000000000ab 0000000000000001 0000000000000000 0000000000000001 ffffffffffffffff 00 \
        01 0000000000000001 0000000000000001 01 01 5e \
        00000006 000b 0000 01 00 \
        00000032 0001 0000 00000000000000000000000000000001 0230 00 01 02 \
        01 01 01 00000000 00000000 00000000 00000000 00000001 00 00 \
        00000019 0007 0000 0000000000000001 00000001 0000000000000000 00 \
        00 01 00 \
        c9c80b63 0000000000000058 0000000000000493 0000000000000002 \
        00000000000000ab 0000000000000001 0000000000000000 0000000000000002 ffffffffffffffff 00 \
        ff 02 0000000000000001 0000000000000002 00 1a \
        00000015 0003 0000 00000000000000000000000000000001 00 00 00";
    assert_eq!(format!("{stored:x}"), expected.replace(' ', ""));
}

#[test]
fn compaction_bounds_the_files_and_keeps_the_version() {
    let machine = Machine::new(2);
    let mut log = machine.run(&[0], [0]);
    for _ in 0..12 {
        machine.add(&mut log, 1, LARGE).unwrap();
        let deleted = [Record::TopicDeleted(TopicDeleted { topic_id: id(1) })];
        machine.sim.block_on(log.append(&deleted)).unwrap();
    }
    let files = machine.drives[0].files();
    assert_eq!(files.len(), 2);
    assert!(files.iter().all(|(_, size)| *size < 2 * replica::ENTRY_BYTES_MIN), "{files:?}");
    let (_, image) = machine.sim.block_on(machine.open(&[0])).unwrap();
    assert_eq!((numbers(&image), image.version()), (vec![0], 25));
}

#[test]
fn an_entry_that_could_not_be_replayed_is_never_written() {
    let machine = Machine::new(3);
    let mut log = machine.run(&[0], [0]);
    let outcome = machine.sim.block_on(log.append(&[topic(1, 1), topic(0, 1)]));
    assert!(matches!(outcome, Err(MetadataLogError::Misfit(_))));
    assert_eq!(numbers(&machine.add(&mut log, 2, 1).unwrap()), [0, 2]);
    assert_eq!(machine.topics(&[0]), Ok(vec![0, 2]));
}

#[test]
fn damage_anywhere_is_mended_from_the_twin_or_else_refused() {
    let machine = Machine::new(4);
    machine.run(&[0], [0]);
    machine.run(&[0], [1, 2]);
    let whole = machine.drives[0].contents(COPIES[0]).unwrap();
    for position in 0..whole.len() {
        let mut flipped = whole.to_vec();
        flipped[position] ^= 1 << (position % 8);
        for damaged in [&flipped[..], &whole[..position]] {
            COPIES.iter().for_each(|path| machine.overwrite(path, damaged));
            machine.assert_refused(&[0], "/a/metadata/copy-0 is damaged at byte ");
            machine.overwrite(COPIES[position % 2], &whole);
            assert_eq!(machine.topics(&[0]), Ok(vec![0, 1, 2]), "byte {position}");
            let mended = COPIES.map(|path| machine.drives[0].contents(path));
            assert_eq!(mended[0], mended[1]);
        }
    }
}

#[test]
fn an_entry_vouches_for_the_one_before_when_the_header_lags() {
    let machine = Machine::new(5);
    let mut log = machine.run(&[0], [0]);
    let first = machine.drives[0].contents(COPIES[0]).unwrap();
    machine.add(&mut log, 1, 1).unwrap();
    machine.add(&mut log, 2, 1).unwrap();
    let mut bytes = machine.drives[0].contents(COPIES[0]).unwrap().to_vec();
    bytes[..format::HEADER_BYTES].copy_from_slice(&first[..format::HEADER_BYTES]);
    bytes[first.len() + 5] ^= 1;
    COPIES.iter().for_each(|path| machine.overwrite(path, &bytes));
    machine.assert_refused(&[0], &format!("is damaged at byte {}", first.len()));
}

#[test]
fn a_stale_drive_cannot_stand_in_for_a_damaged_newer_one() {
    let machine = Machine::new(6);
    machine.run(&[0, 1], [0]);
    machine.run(&[0], [1]);
    COPIES.iter().for_each(|path| machine.drives[0].flip_bit(path, 70, 0));
    machine.assert_refused(&[1, 0], "/a/metadata/copy-0 is damaged at byte 32");
}

#[test]
fn a_drive_that_was_away_catches_up_across_compactions() {
    let machine = Machine::new(7);
    machine.run(&[0, 1], [0]);
    for number in 1..4 {
        machine.run(&[0], [number]);
    }
    assert_eq!(machine.topics(&[1, 0]), Ok(vec![0, 1, 2, 3]));
    assert_eq!(machine.topics(&[1]), Ok(vec![0, 1, 2, 3]));
}

#[test]
fn drives_that_ran_apart_are_refused_until_one_log_is_moved_away() {
    for apart in [&[2][..], &[2, 3, 4]] {
        let machine = Machine::new(8);
        machine.run(&[0, 1], [0]);
        machine.run(&[0], [1]);
        machine.run(&[1], apart.to_vec());
        machine.assert_refused(&[0, 1], "have diverged");
        machine.sim.block_on(machine.drives[1].disk().discard("/b/metadata".as_ref())).unwrap();
        assert_eq!(machine.topics(&[0, 1]), Ok(vec![0, 1]));
    }
}

#[test]
fn a_failing_drive_is_dropped_and_the_last_one_is_an_error() {
    let machine = Machine::new(9);
    let mut log = machine.run(&[0, 1], [0]);
    machine.drives[0].fail_when(|kind, _| kind == OpKind::Sync);
    machine.add(&mut log, 1, 1).unwrap();
    machine.drives[0].fail_when(|_, path| panic!("{path:?} was used after it failed"));
    machine.add(&mut log, 2, 1).unwrap();
    machine.drives[1].set_health(Health::Failed);
    assert!(machine.add(&mut log, 3, 1).unwrap_err().contains("/b/metadata"));
    machine.drives[1].heal();
    assert!(machine.add(&mut log, 3, 1).unwrap_err().contains("every drive"));
    machine.drives[0].heal();
    machine.sim.power_cut_with(Loss::DropAll);
    assert_eq!(machine.topics(&[0, 1]), Ok(vec![0, 1, 2]));
}

#[test]
fn a_start_needs_one_readable_drive() {
    let machine = Machine::new(10);
    machine.run(&[0], [0]);
    machine.drives[0].set_health(Health::Failed);
    machine.assert_refused(&[0, 1], "could not read the metadata log at /a/metadata/copy-0");
    machine.drives[0].heal();
    machine.run(&[0, 1], []);
    machine.drives[0].set_health(Health::Failed);
    assert_eq!(machine.topics(&[0, 1]), Ok(vec![0]));
}

#[test]
fn a_full_drive_refuses_entries_only_until_it_has_room() {
    let machine = Machine::new(11);
    let mut log = machine.run(&[0], [0]);
    machine.drives[0].set_capacity(16 << 10);
    assert!(machine.add(&mut log, 1, LARGE).unwrap_err().contains("free space"));
    machine.drives[0].set_capacity(1 << 30);
    machine.add(&mut log, 2, 10 * LARGE).unwrap();
    // There is no room for the snapshot that is now due, but there is for a small entry.
    let used: u64 = machine.drives[0].files().iter().map(|(_, size)| size).sum();
    machine.drives[0].set_capacity(used + (64 << 10));
    assert!(log.replicas[0].wants_snapshot());
    machine.add(&mut log, 3, 1).unwrap();
    machine.drives[0].set_capacity(1 << 30);
    machine.sim.power_cut_with(Loss::DropAll);
    assert_eq!(machine.topics(&[0]), Ok(vec![0, 2, 3]));
}

#[test]
fn records_without_a_log_are_not_taken_for_a_new_broker() {
    let machine = Machine::new(12);
    machine.sim.block_on(machine.drives[0].disk().create_dir("/a/segments".as_ref())).unwrap();
    machine.assert_refused(&[1, 0], "/a holds records, but no data directory has the metadata log");
}

#[test]
fn a_newer_format_is_refused_even_beside_a_good_copy() {
    let machine = Machine::new(13);
    machine.run(&[0], [0]);
    let mut header = format::header(Mark::default())[..28].to_vec();
    header[11] = 2;
    header.extend(crc_append(0, &header).to_be_bytes());
    machine.overwrite(COPIES[1], &header);
    machine.assert_refused(&[0], "copy-1 cannot be replayed at byte 0: it is in format 2");
}

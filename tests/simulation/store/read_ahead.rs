//! Consumers of a segment that the page cache does not have.

use std::time::Duration;

use corelog::config::TopicConfig;
use corelog::record::{BatchHeader, Offset};
use corelog::storage::{self, Limits, ReadLimit};

use super::{LENDING, Rig, limits};
use crate::harness::bytes_of;

const BATCHES: i64 = 60;

fn backlog() -> Rig {
    let mut rig =
        Rig::new(TopicConfig::default(), Limits { read_ahead_bytes: 1 << 20, ..limits() });
    rig.append(0, BATCHES as usize, 10_000);
    rig.restart();
    rig
}

/// Checks that it gets the file's own bytes, and gives the offset after the last whole batch.
fn fetch(rig: &Rig, offset: i64) -> storage::Result<i64> {
    let limit = ReadLimit { max_bytes: 45_000, at_least_one: true, reader: LENDING };
    let bytes =
        bytes_of(&rig.sim.block_on(rig.store.reader().read(&rig.log(0), Offset(offset), limit))?);
    let size = BatchHeader::parse(&bytes).unwrap().size();
    let file = rig.drive.contents(&rig.files(".log")[0].0).unwrap();
    assert!(file[offset as usize * size..].starts_with(&bytes), "at {offset}");
    rig.sim.advance(Duration::from_millis(20));
    Ok(offset + (bytes.len() / size) as i64)
}

fn read_ahead_bytes(rig: &Rig) -> usize {
    rig.store.levels().memory.iter().find(|it| it.name == "read_ahead").unwrap().used_bytes
}

#[test]
fn a_lone_reader_is_read_ahead_of_and_leaves_no_memory_behind() {
    let (rig, mut offset) = (backlog(), 0);
    while offset < BATCHES - 10 {
        offset = fetch(&rig, offset).unwrap();
    }
    assert!(rig.store.stats().reads_ahead >= 8 && read_ahead_bytes(&rig) > 0);
    rig.sim.advance(Duration::from_secs(2));
    assert_eq!(read_ahead_bytes(&rig), 0);
}

#[test]
fn two_readers_of_one_segment_share_the_page_cache() {
    let (rig, mut offsets) = (backlog(), [12, 0]);
    while offsets[0] < BATCHES {
        offsets = offsets.map(|offset| fetch(&rig, offset).unwrap());
    }
    assert!(rig.store.stats().reads_ahead <= 1);
}

#[test]
fn rot_that_was_read_ahead_is_not_served() {
    let (rig, mut offset) = (backlog(), 0);
    let (file, size) = rig.files(".log").remove(0);
    rig.drive.flip_bit(file, size / BATCHES as u64 * 41 + 5000, 0);
    while let Ok(next) = fetch(&rig, offset) {
        offset = next;
    }
    assert!(offset == 41 && rig.store.stats().reads_ahead > 0, "it stopped at {offset}");
}

#[test]
fn what_was_read_ahead_of_a_cut_is_dropped() {
    let (mut offset, rig) = (0, backlog());
    while rig.store.stats().reads_ahead == 0 {
        offset = fetch(&rig, offset).unwrap();
    }
    rig.sim.block_on(rig.store.truncator().cut(&rig.log(0), Offset(offset + 1))).unwrap();
    assert_eq!(fetch(&rig, offset).unwrap(), offset + 1);
}

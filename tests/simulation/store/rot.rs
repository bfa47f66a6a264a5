//! Bits that flip in a sealed segment, and a page cache that is wrong about a sound one.

use std::path::PathBuf;

use corelog::config::TopicConfig;
use corelog::protocol::{ApiError, ErrorCode};
use corelog::record::Offset;
use corelog::storage::Reader;

use super::{LENDING, Rig, limits};
use crate::harness::bytes_of;

const BATCHES: u64 = 8;
/// In a batch: two bytes of its offset, and one each of its length, epoch, CRC and records.
const PLACES: [u64; 6] = [7, 3, 10, 15, 18, 5000];

/// A log whose first segment is sealed, with that file and the size of each of its batches.
fn sealed(cleanup_compact: bool) -> (Rig, PathBuf, u64) {
    let config = TopicConfig { segment_bytes: 85_000, cleanup_compact, ..TopicConfig::default() };
    let mut rig = Rig::new(config, limits());
    rig.append(0, BATCHES as usize + 1, 10_000);
    rig.restart();
    let (file, size) = rig.files(".log").remove(0);
    assert_eq!(rig.log(0).state().segments[1].base, Offset(BATCHES as i64));
    (rig, file, size / BATCHES)
}

fn fence(rig: &Rig) -> Option<u64> {
    rig.log(0).state().segments[0].damaged_from.map(u64::from)
}

#[test]
fn no_reader_is_given_a_flipped_bit() {
    for reader in [LENDING, Reader::Consumer { may_lend: false }, Reader::Follower] {
        for (batch, place) in
            [0, 5, BATCHES - 1].into_iter().flat_map(|it| PLACES.map(|at| (it, at)))
        {
            let (rig, file, size) = sealed(false);
            let sound = rig.drive.contents(&file).unwrap();
            rig.drive.flip_bit(&file, batch * size + place, 1);
            let served = rig.read(0, reader).map(|read| bytes_of(&read)).unwrap_or_default();
            assert!(served == sound[..(batch * size) as usize], "batch {batch}, byte {place}");
            assert_eq!(fence(&rig), Some(batch * size));
            let refusal = ApiError::from(rig.read(batch as i64, reader).unwrap_err());
            assert_eq!(refusal.code, ErrorCode::CORRUPT_MESSAGE);
            assert!(rig.read(BATCHES as i64, reader).unwrap().bytes > 0);
        }
    }
}

#[test]
fn a_range_is_verified_once_and_again_when_it_has_left_the_page_cache() {
    let (rig, file, size) = sealed(false);
    let reads = std::rc::Rc::new(std::cell::Cell::new(0));
    let counter = reads.clone();
    rig.drive.fail_when(move |kind, _| {
        counter.update(|count| count + u32::from(kind == corelog::io::sim::OpKind::Read));
        false
    });
    let reads_for_all = || {
        assert_eq!(rig.read(0, LENDING).unwrap().bytes as u64, BATCHES * size);
        reads.take()
    };
    assert!(reads_for_all() > reads_for_all(), "the range was verified twice");
    rig.drive.flip_bit(&file, 6 * size + 5000, 0);
    assert_eq!(rig.read(0, LENDING).unwrap().bytes as u64, 6 * size);
}

#[test]
fn compaction_does_not_act_on_a_flipped_bit() {
    for place in PLACES {
        let (rig, file, size) = sealed(true);
        rig.drive.flip_bit(&file, 5 * size + place, 1);
        rig.sim.block_on(rig.store.cleaner().compact());
        assert_eq!(fence(&rig), Some(5 * size), "byte {place}");
    }
}

#[test]
fn a_move_carries_a_flipped_bit_only_behind_a_fence() {
    for place in PLACES {
        let (rig, file, size) = sealed(false);
        rig.drive.flip_bit(&file, 5 * size + place, 1);
        let target = rig.neighbour();
        rig.sim.block_on(rig.transfer(0, &target).catch_up(&())).unwrap();
        assert_eq!([fence(&rig), fence(&target)], [Some(5 * size); 2], "byte {place}");
    }
}

#[test]
fn a_cut_does_not_go_by_a_flipped_offset() {
    let (rig, file, size) = sealed(false);
    // Batch 4 now claims offset 6.
    rig.drive.flip_bit(&file, 4 * size + 7, 1);
    assert!(rig.sim.block_on(rig.store.truncator().cut(&rig.log(0), Offset(6))).is_err());
    assert!(rig.log(0).state().has_damage());
}

#[test]
fn a_stale_page_fences_nothing() {
    for reader in [LENDING, Reader::Follower] {
        for (offset, stale_from) in [(5, 0), (0, 0), (0, 3000)] {
            let (rig, file, size) = sealed(false);
            let sound = rig.drive.contents(&file).unwrap();
            rig.drive.make_cache_stale(&file, 5 * size + stale_from);
            let served = bytes_of(&rig.read(offset, reader).unwrap());
            assert!(served == sound[(offset as u64 * size) as usize..]);
            assert_eq!(fence(&rig), None);
        }
    }
}

#[test]
fn a_lookup_by_time_does_not_pass_a_batch_for_its_flipped_timestamp() {
    let (rig, file, _) = sealed(false);
    // The sign of the first batch's largest timestamp.
    rig.drive.flip_bit(&file, 35, 7);
    assert!(rig.sim.block_on(rig.store.find_time(&rig.log(0), 0)).is_err());
    assert_eq!(fence(&rig), Some(0));
}

#[test]
fn an_epoch_that_flips_in_the_journal_is_not_served_from_it() {
    let mut rig = Rig::new(TopicConfig::default(), limits());
    rig.append(0, 1, 100);
    let batch = bytes_of(&rig.read(0, LENDING).unwrap());
    rig.cut_power();
    let (file, _) = rig.files(".journal").remove(0);
    let journal = rig.drive.contents(&file).unwrap();
    let position = journal.windows(batch.len()).position(|it| it == batch).unwrap();
    rig.drive.flip_bit(&file, position as u64 + 15, 1);
    assert!(rig.read(0, Reader::Follower).is_err() && rig.log(0).state().has_damage());
}

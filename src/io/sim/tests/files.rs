//! Files and faults while the power stays on.

use super::*;
use crate::io::buffer::{PAGE, aligned};
use crate::io::{Chunk, Space};

/// Random operations on a file and on a vector, which must agree before and after a power cut.
#[test]
fn a_file_behaves_as_a_vector_of_bytes() {
    for seed in 0..50 {
        let (rig, mut rng) = (Rig::new(seed), fastrand::Rng::with_seed(seed));
        let (mut model, mut synced) = (Vec::new(), Vec::new());
        for step in 1..60 {
            let (start, len) = (rng.usize(..3000), rng.usize(1..1500));
            match rng.u8(..6) {
                0 => {
                    rig.ok(rig.file.set_size(start as u64));
                    model.resize(start, 0);
                }
                1 => {
                    rig.ok(rig.file.allocate(start as u64, len as u64));
                    model.resize(model.len().max(start + len), 0);
                }
                2 => {
                    rig.ok(rig.file.sync());
                    synced.clone_from(&model);
                }
                _ => {
                    rig.ok(rig.file.write(start as u64, vec![step; len].into()));
                    model.resize(model.len().max(start + len), 0);
                    model[start..start + len].fill(step);
                }
            }
            let (start, len) = (rng.usize(..5000), rng.usize(..2000));
            let expected = &model[start.min(model.len())..model.len().min(start + len)];
            assert_eq!(rig.ok(rig.file.read(start as u64, len)), expected);
        }
        let (loss, expected) =
            if rng.bool() { (Loss::KeepAll, model) } else { (Loss::DropAll, synced) };
        rig.sim.power_cut_with(loss);
        assert_eq!(rig.drive.contents(FILE).unwrap(), expected);
    }
}

#[test]
fn names_follow_the_contract_of_the_disk_trait() {
    let rig = Rig::new(1);
    let disk = rig.drive.disk();
    rig.ok(rig.write("a"));
    assert_eq!(rig.ok(rig.ok(disk.create(path(FILE), Mode::Direct)).size()), SECTOR as u64);
    rig.ok(disk.create_dir(path("/data")));
    rig.ok(disk.remove_file(path("/data/none/file")));
    rig.ok(disk.discard(path("/data/none")));
    assert_eq!(rig.error(disk.create_dir(path("/data/none/child"))), Some(libc::ENOENT));
    assert_eq!(rig.error(disk.open(path("/data"), Mode::Direct)), Some(libc::EISDIR));
    assert_eq!(rig.drive.files(), [(FILE.into(), SECTOR as u64)]);
    assert_eq!(rig.sim.drive("/data").files(), [], "drives share nothing");

    rig.ok(disk.remove_file(path(FILE)));
    assert_eq!(rig.error(disk.open(path(FILE), Mode::Direct)), Some(libc::ENOENT));
    assert_eq!(rig.file.lend(1, 2, Box::new(|_, _| true)), Chunk::Memory(Bytes::from("aa")));
}

#[test]
fn direct_io_must_be_aligned_in_position_length_and_memory() {
    let accepts = |position, range: std::ops::Range<usize>| {
        let write = || {
            let rig = Rig::new(1);
            let mut buffer = aligned(2 * PAGE);
            buffer.resize(2 * PAGE, 1);
            let file = rig.ok(rig.drive.open(path(FILE), Mode::Direct));
            rig.ok(file.write(position, buffer.freeze().slice(range)));
        };
        std::panic::catch_unwind(write).is_ok()
    };
    assert!(accepts(PAGE as u64, 0..PAGE));
    assert!(!accepts(SECTOR as u64, 0..PAGE));
    assert!(!accepts(0, 0..SECTOR));
    assert!(!accepts(0, 1..PAGE + 1));
}

#[test]
fn allocated_zeros_take_no_memory() {
    let rig = Rig::new(1);
    rig.ok(rig.file.allocate(0, 1 << 39));
    rig.sim.power_cut_with(Loss::KeepAll);
    let file = rig.ok(rig.drive.open(path(FILE), Mode::Buffered));
    assert_eq!(rig.ok(file.read((1 << 39) - 2, 10)), [0, 0][..]);
}

#[test]
fn a_started_operation_outlives_its_future() {
    assert_outcomes(&["a"], |rig| {
        let (core, latency) = (rig.sim.runtime(), Duration::from_secs(1));
        rig.drive.set_latency(latency);
        assert!(rig.sim.block_on(core.timeout(latency / 10, rig.write("a"))).is_none());
        rig.sim.advance(latency * 20);
        rig.letters(FILE)
    });
}

#[test]
fn a_failed_write_may_be_partly_applied() {
    assert_outcomes(&["aa", "ab", "ba", "bb"], |rig| {
        rig.write_and_sync("aa");
        rig.drive.fail_when(|kind, name| kind == OpKind::Write && name == path(FILE));
        assert_eq!(rig.error(rig.write("bb")), Some(libc::EIO));
        rig.letters(FILE)
    });
}

#[test]
fn operations_fail_at_the_chosen_rate() {
    let rig = Rig::new(1);
    rig.drive.fail_at_rate(0.25);
    let failures = (0..1000).filter_map(|_| rig.error(rig.file.size())).count();
    assert!((200..300).contains(&failures), "{failures} failures");
}

#[test]
fn a_full_drive_refuses_growth_until_space_is_freed() {
    let (rig, block) = (Rig::new(1), PAGE as u64);
    rig.drive.set_capacity(3 * block);
    let other = rig.ok(rig.drive.create(path("/data/other"), Mode::Buffered));
    rig.ok(other.allocate(0, block + 1));
    assert_eq!(rig.ok(rig.drive.space()), Space { total: 3 * block, available: block });

    assert_eq!(rig.error(rig.write("abcdefghi")), Some(libc::ENOSPC));
    assert_eq!(rig.letters(FILE), "abcdefgh");
    assert_eq!(rig.error(other.allocate(0, 3 * block)), Some(libc::ENOSPC));
    rig.ok(rig.write("overwrit"));
    rig.ok(rig.drive.remove_file(path("/data/other")));
    rig.ok(rig.write("abcdefghi"));
}

#[test]
fn a_drive_can_fail_or_go_missing_and_come_back() {
    for (health, on_open) in [(Health::Failed, libc::EIO), (Health::Missing, libc::ENOENT)] {
        let rig = Rig::new(1);
        rig.write_and_sync("a");
        rig.drive.set_health(health);
        assert_eq!(rig.error(rig.drive.open(path(FILE), Mode::Direct)), Some(on_open));
        assert_eq!(rig.error(rig.write("b")), Some(libc::EIO));
        rig.drive.heal();
        assert_eq!(rig.ok(rig.file.read(0, 1)), "a");
    }
}

#[test]
fn damage_is_durable() {
    let rig = Rig::new(1);
    rig.write_and_sync("aa");
    rig.drive.flip_bit(FILE, 1, 1);
    rig.drive.truncate(FILE, 3);
    rig.sim.power_cut_with(Loss::DropAll);
    assert_eq!(rig.drive.contents(FILE).unwrap(), "aca");
}
